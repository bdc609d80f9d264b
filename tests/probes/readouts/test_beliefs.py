"""`beliefs` and `decoding` with targets, on streams whose content is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import interp
import probes
from probes import InputError
from tests.known import built, stock_model, transformers_model

LENGTH = 12


def holding(content, states, width=8):
    """Its last stream is `content(tokens)`, until its weights are disturbed."""
    model, seen = interp.build_model(states, LENGTH, width=width), {}
    intact = model.W_pos.detach().clone()
    model.embed.register_forward_pre_hook(lambda _, inputs: seen.update(tokens=inputs[0]))

    def write(stream, hook):
        if not torch.equal(model.W_pos, intact):
            return stream
        values = content(seen["tokens"]).to(stream.dtype)
        return torch.nn.functional.pad(values, (0, width - values.shape[-1]))

    model.add_perma_hook("blocks.1.hook_resid_post", write)
    return model


def probed(spec, content=None, count=1000, **options):
    source = interp.source(spec)
    model = holding(getattr(source, content), source.states) if content else None
    model = model or interp.build_model(source.states, LENGTH, **options)
    return probes.beliefs(model, source.sample(count, LENGTH, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        "rrxor",
        "pool:size=6,seed=1",
        "mixture:parts=[binary:p=0.1,q=0.5;binary:p=0.5,q=0.1;binary:p=0.9,q=0.5;even]",
    ],
)
def test_a_stream_that_holds_the_belief_shows_more_and_one_with_the_law_alone_does_not(spec):
    held = probed(spec, "beliefs")
    assert (held.verdict, held.certain) == ("more", True)
    assert held.layers[1].low > 0.999 > held.layers[0].high
    assert probed(spec, "bayes_law").verdict != "more"


@pytest.mark.parametrize("spec", ["mess3", "even", "pool:size=2"])
def test_a_perfect_read_out_shows_nothing_more_where_the_law_fixes_the_belief(spec):
    found = probed(spec, "beliefs")
    assert found.r2.low > 0.999
    assert (found.verdict, found.excess) == ("nothing more", None)


def test_an_untrained_model_that_beats_both_plain_nulls_shows_nothing_more():
    model = stock_model(n_layers=4, d_model=96, d_head=24)
    found = probes.beliefs(model, interp.source("rrxor").sample(800, 8, 1))
    assert found.r2.low > max(2 * found.null.high, 0.5)
    assert (found.verdict, found.certain) == ("nothing more", True)


def test_the_nulls_have_their_known_values():
    """As in an independent regression on the ten positions that Shai et al. use."""
    for spec, expected in (("mess3", [1, 0.965]), ("rrxor", [0.25, 0.15])):
        batch = interp.source(spec).sample(2000, 10, 1)
        found = probes.beliefs(interp.build_model(batch.states, 10, width=4), batch)
        nulls = [found.nulls[name].value for name in ("next-token law", "past tokens")]
        assert nulls == pytest.approx(expected, abs=0.006)
        assert found.null.value == max(nulls)


def test_too_few_tokens_make_the_verdict_uncertain():
    found = probed("mess3", count=16, width=32)
    assert not found.certain
    assert "It takes about 1,024" in found.notes[-1].text


@pytest.mark.parametrize("make", [stock_model, transformers_model])
@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_the_model_is_left_as_it_was(make, in_inference_mode):
    with torch.inference_mode(in_inference_mode):
        model = make()
    before = {name: (each.data_ptr(), each.clone()) for name, each in model.state_dict().items()}
    batch = interp.source("rrxor").sample(64, LENGTH, 1)
    found = probes.beliefs(probes.Adapter(model, token_ids=[0, 1]), batch)
    assert found.nulls["shuffled weights"] != found.r2
    for name, each in model.state_dict().items():
        assert each.data_ptr() == before[name][0]
        assert torch.equal(each, before[name][1])


def test_a_users_own_beliefs_are_decoded():
    source = interp.source("rrxor")
    tokens = source.sample(500, LENGTH, 1).tokens
    batch = probes.Batch(
        tokens,
        2,
        bayes_law=source.bayes_law(tokens),
        belief_function=lambda tokens: source.beliefs(tokens).numpy(),
    )
    assert probes.beliefs(holding(source.beliefs, 2), batch).verdict == "more"
    with pytest.raises(InputError, match="The belief has shape"):
        probes.beliefs(stock_model(), replace(batch, belief_function=lambda _: np.ones(3)))


@pytest.mark.parametrize(
    ("spec", "count", "message"),
    [("switching", 32, "no beliefs"), ("pool:size=1", 32, "nothing to decode"), ("even", 8, "16")],
)
def test_what_cannot_be_decoded_is_refused(spec, count, message):
    with pytest.raises(InputError, match=message):
        probed(spec, count=count)


def test_decoding_takes_targets_as_values_or_functions():
    model, batch = built("counter")
    targets = {"previous": batch.tokens.roll(1, 1).numpy(), "parity": lambda t: t.cumsum(1) % 2}
    found = probes.decoding(model, batch, targets=targets)
    assert found["layer 1", "previous"].score.low > 0.999
    assert found["layer 1", "parity"].score.high < 0.1
    assert set(found.to_frame()["target"]) == {"previous", "parity"}


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (np.ones((64, 48)), "by name"),
        ({"x": np.ones((64, 47))}, r"'x' has shape \(64, 47\)"),
        ({"x": np.ones((64, 48))}, "constant"),
        ({"x": np.full((64, 48), np.nan)}, "NaN"),
        ({"x": "parity"}, "array of numbers"),
    ],
)
def test_a_bad_target_is_named(targets, message):
    with pytest.raises(InputError, match=message):
        probes.decoding(*built("counter"), targets=targets)
