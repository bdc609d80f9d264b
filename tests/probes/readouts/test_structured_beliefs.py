"""`beliefs` on mixtures and Dirichlet chains, and the maps and nulls of the read-outs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import interp
import probes
from probes import InputError
from probes.readouts.count_tables import contexts_of, running_counts, smoothed
from tests import networks
from tests.known import built
from tests.networks import Counter, recurrent, seeded
from tests.probes.readouts.test_beliefs import LENGTH, holding

MIXTURE = interp.source("mixture:parts=[rrxor;even;binary:p=0.4,q=0.5]")
RRXOR = MIXTURE.parts[0]


def parts_read_from(content):
    batch = MIXTURE.sample(800, LENGTH, 1)
    found = probes.beliefs(holding(content, 2), batch)
    return {"joint": found, **found.parts}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "exact", "also_more"),
    [
        (MIXTURE.beliefs, {"joint", "part"}, {"state in part 0"}),  # scaled by the part's
        (MIXTURE.part_beliefs, {"part"}, set()),
        (RRXOR.beliefs, {"state in part 0"}, set()),
        (MIXTURE.bayes_law, set(), set()),
    ],
    ids=["joint", "part", "own", "law"],
)
def test_each_belief_of_a_mixture_is_found_where_it_was_written(content, exact, also_more):
    found = parts_read_from(content)
    assert list(found) == ["joint", "part", "state in part 0", "state in part 1"]
    assert {name for name, each in found.items() if each.r2.low > 0.999} == exact
    assert {name for name, each in found.items() if each.verdict == "more"} == exact | also_more


@pytest.mark.slow
def test_a_model_need_not_follow_a_part_that_it_has_ruled_out():
    def while_possible(tokens):
        return RRXOR.beliefs(tokens) * (MIXTURE.part_beliefs(tokens)[..., :1] > 1e-9)

    own = parts_read_from(while_possible)["state in part 0"]
    assert (own.verdict, own.certain) == ("more", True)
    assert own.r2.low > 0.999


def test_a_parts_own_r2_is_that_of_weighted_least_squares():
    model, batch = seeded(recurrent, states=2), MIXTURE.sample(400, LENGTH, 1)
    own = probes.beliefs(model, batch).parts["state in part 0"]
    inputs = nn.functional.pad(model.rnn(model.embed(batch.tokens))[0].detach(), (0, 1), value=1)
    roots = MIXTURE.part_beliefs(batch.tokens)[..., :1].sqrt()
    inputs, target = inputs * roots, RRXOR.beliefs(batch.tokens) * roots

    def left(features):
        fitted = torch.linalg.lstsq(features[::2].flatten(0, 1), target[::2].flatten(0, 1))[0]
        return float((features[1::2] @ fitted - target[1::2]).square().sum())

    assert own.r2.value == pytest.approx(1 - left(inputs) / left(roots), abs=0.003)


def test_a_part_that_never_comes_is_not_read():
    source = interp.source("mixture:parts=[mess3;mess3:x=0.2],weights=[1,1e-9]")
    found = probes.beliefs(seeded(recurrent), source.sample(64, 8, 1))
    assert found.parts["state in part 1"] is None
    assert found.parts["state in part 0"].r2.value == pytest.approx(found.r2.value)


def test_a_belief_of_your_own_has_none_of_the_sources_layout():
    batch = replace(MIXTURE.sample(64, 8, 1), belief_function=RRXOR.beliefs)
    assert probes.beliefs(seeded(recurrent, states=2), batch).parts == {}


def on_dirichlet(model, spec):
    return probes.beliefs(model, interp.source(spec).sample(400, 32, 1))


@pytest.mark.parametrize(
    ("spec", "states", "lags"),
    [("dirichlet", 2, (1,)), ("dirichlet:states=3", 3, (1,)), ("sparse:lags=[1,3]", 2, (1, 3))],
)
def test_a_recurrent_counter_holds_the_kernel(spec, states, lags):
    found = on_dirichlet(Counter(states, lags), spec)
    assert (found.verdict, found.certain, len(found.rows)) == ("more", True, states ** len(lags))


@pytest.mark.slow
@pytest.mark.parametrize("states", [2, 3])
def test_a_transformer_counter_and_an_untrained_model_do_not(states):
    spec = f"dirichlet:states={states}"
    assert on_dirichlet(built("counter", states=states)[0], spec).verdict == "weak"
    for make in (partial(recurrent, width=32), networks.slow_lstm):
        found = on_dirichlet(seeded(make, states=states), spec)
        assert found.r2.low > 0.5
        assert found.verdict != "more"


def test_on_independent_tokens_the_belief_is_the_law():
    found = on_dirichlet(seeded(networks.Showing, networks.frequencies), "iid:states=3")
    assert (found.verdict, found.excess, found.counts) == ("nothing more", None, None)


def test_a_kernel_that_is_too_large_is_refused():
    with pytest.raises(InputError, match="2,187 counts; the limit is 512"):
        on_dirichlet(Counter(), "dirichlet:states=3,order=6")


def r_squared(decoded, target):
    target = np.asarray(target)
    total = ((target[1::2] - target[::2].mean((0, 1))) ** 2).sum()
    return 1 - ((decoded[1::2] - target[1::2]) ** 2).sum() / total


def test_the_maps_give_the_decoded_beliefs_from_raw_activations():
    model, batch = interp.build_model(2, LENGTH), RRXOR.sample(200, LENGTH, 1)
    # One dimension never varies, and the others are far from 0 and of unlike sizes.
    width = model.cfg.d_model
    model.add_perma_hook("blocks.1.hook_resid_post", lambda x, hook: x * torch.arange(width) + 5)
    found = probes.beliefs(model, batch)
    cache = model.run_with_cache(batch.tokens)[1]
    streams = [cache["resid_post", layer] for layer in (0, 1)]
    whole = found.maps["all layers"]
    np.testing.assert_allclose(whole(torch.cat(streams, -1))[1::2], found.decoded, atol=1e-4)
    assert not whole.weights[width].any()
    for site, stream, r2 in zip(found.sites, streams, found.layers, strict=True):
        decoded = stream.numpy() @ found.maps[site].weights + found.maps[site].bias
        assert r_squared(decoded, RRXOR.beliefs(batch.tokens)) == pytest.approx(r2.value, abs=1e-5)
    with pytest.raises(InputError, match=f"the {2 * width} dimensions of layer 0 and layer 1"):
        whole(streams[0])


def test_a_map_decodes_new_sequences():
    model = holding(RRXOR.beliefs, 2)
    batch, new = RRXOR.sample(200, LENGTH, 1), RRXOR.sample(3, LENGTH, 2).tokens
    by_decoding = probes.decoding(model, batch, targets={"b": RRXOR.beliefs})["layer 1", "b"].map
    read = probes.beliefs(model, batch).maps["layer 1"]
    np.testing.assert_allclose(read(read.activations(model, new)), RRXOR.beliefs(new), atol=1e-3)
    late = by_decoding(by_decoding.activations(model, new))[:, LENGTH // 2 :]
    np.testing.assert_allclose(late, RRXOR.beliefs(new)[:, LENGTH // 2 :], atol=1e-3)
    with pytest.raises(InputError, match="layer 1"):
        read.activations(seeded(recurrent, states=2), new)


def test_the_maps_of_the_counts_give_the_other_rows():
    model = Counter(3)
    found = probes.decoding(model, interp.source("dirichlet:states=3").sample(400, 32), counts=1)
    tokens = torch.from_numpy(np.random.default_rng(7).integers(3, size=(50, 32)))
    table = smoothed(running_counts(tokens, 3, (1,)), 1.0)[:, 24]
    is_after_1 = contexts_of(tokens, 3, (1,))[:, 25] == 1
    read = found.counts.sites["cell"].maps[1]
    decoded = read(read.activations(model, tokens))[is_after_1, 24]
    assert np.abs(decoded - table[is_after_1][:, [0, 2]].flatten(1).numpy()).mean() < 0.03


def test_shuffled_weights_match_an_untrained_model_where_the_control_does_not():
    source = interp.source("dirichlet:states=3")
    batch, targets = source.sample(400, 32, 1), {"kernel": source.beliefs}
    found = probes.decoding(seeded(recurrent, width=32), batch, targets=targets)
    untrained = found["rnn", "kernel"]
    assert untrained.score.low > untrained.control.high + 0.3
    assert untrained.shuffled.value == pytest.approx(untrained.score.value, abs=0.05)
    assert found.to_frame()["shuffled_low"].iloc[-1] == untrained.shuffled.low
    assert probes.decoding(Counter(), batch, targets=targets)["cell", "kernel"].shuffled is None


def test_shuffled_weights_lose_what_was_written_by_hand():
    written = probes.decoding(*built("counter", states=3))["layer 0", "lag 1"]
    assert written.score.low > 0.999 > 0.5 > written.shuffled.high
