"""Steering, on models for which it is known whether they use what they hold."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

import interp
import probes
from probes.core import OutOfScope
from probes.models import hidden_states_for
from probes.readouts.count_tables import running_counts, smoothed
from probes.readouts.steering_pairs import find_pairs
from probes.readouts.steering_targets import belief_target
from tests import networks
from tests.known import stock_model
from tests.networks import BeliefBesideWindow, Counter, Filter, SideChannel, seeded

MESS3 = interp.source("mess3")
RRXOR = interp.source("rrxor")
EVEN = interp.source("even")


def sampled(source, count=512, length=12):
    return source.sample(count, length, seed=1)


def exactly(share, value):
    return (share.low, share.high) == pytest.approx((value, value), abs=2e-3)


@pytest.mark.parametrize("source", [MESS3, RRXOR, EVEN], ids=str)
def test_an_exact_filter_follows_and_carries_an_edit_all_the_way(source):
    found = probes.steering(Filter(source), sampled(source))
    (site,) = found.sites
    assert (found.verdict, found.certain) == ("used", True)
    assert exactly(site.moved, 1) and exactly(site.carried, 1)
    assert max(site.control.high, site.carried_control.high) < 0.5


@pytest.mark.parametrize("source", [RRXOR, EVEN], ids=str)
def test_what_follows_an_edit_is_possible_with_it_and_without(source):
    batch = sampled(source)
    pairs = find_pairs(belief_target(batch))
    assert (pairs.horizon, len(pairs.rows.unique())) == (2, len(pairs.rows))
    assert (pairs.rows % 2).all()
    for row, donor, at in zip(pairs.rows, pairs.donors, pairs.positions, strict=True):
        spliced = torch.cat([batch.tokens[donor, : at + 1], batch.tokens[row, at + 1 : at + 3]])
        law = source.bayes_law(spliced)[0]
        assert torch.allclose(law, batch.bayes_law[donor, : at + 3])
        assert (law[:-1].gather(1, spliced[1:, None]) > 0).all()


def test_beliefs_with_one_next_token_law_are_told_apart_only_by_a_model_that_carries_them():
    batch = sampled(RRXOR)
    assert exactly(probes.steering(Filter(RRXOR), batch).best.same_law, 1)
    assert exactly(probes.steering(SideChannel(RRXOR, "same site"), batch).best.same_law, 0)


def test_a_belief_that_is_kept_as_its_logarithm_is_used():
    assert probes.steering(Filter(MESS3, as_logs=True), sampled(MESS3)).verdict == "used"


def test_copies_that_make_up_for_each_other_are_edited_together():
    assert exactly(probes.steering(Filter(MESS3, copies=2), sampled(MESS3)).best.carried, 1)
    found = probes.steering(Filter(MESS3, copies=3), sampled(MESS3))
    assert [each.verdict for each in found.sites] == ["unclear"] * 3 + ["used"]
    assert exactly(found["cells.1"].moved, 0) and exactly(found["all sites"].carried, 1)


@pytest.mark.parametrize("source", [MESS3, RRXOR], ids=str)
@pytest.mark.parametrize(
    ("route", "verdict"), [("bigram", "not used"), ("hidden", "not used"), ("site", "unclear")]
)
def test_a_side_channel_is_readable_and_not_used(source, route, verdict):
    found = probes.steering(seeded(SideChannel, source, route), sampled(source))
    side = found["side"]
    assert (found.verdict, side.verdict) == (verdict, "not used")
    assert side.readable.low > 0.99 and exactly(side.moved, 0)


@pytest.mark.parametrize("source", [MESS3, RRXOR], ids=str)
@pytest.mark.parametrize("sharpness", [1, 1.5])
@pytest.mark.parametrize("is_own_target", [False, True])
def test_a_site_that_also_holds_the_prediction_is_unclear(source, sharpness, is_own_target):
    model = SideChannel(source, "same site")
    model.register_forward_hook(lambda module, args, logits: sharpness * logits)
    targets = {"belief": source.beliefs} if is_own_target else None
    found = probes.steering(model, sampled(source), targets=targets)
    assert (found.verdict, found.certain) == ("unclear", False)
    assert found.best.moved.low > 0.99 and exactly(found.best.carried, 0)


def test_an_edit_that_copies_of_the_recent_tokens_carry_is_no_use_of_the_belief():
    found = probes.steering(BeliefBesideWindow(MESS3), sampled(MESS3))
    assert found.verdict == "unclear"
    assert found.best.carried.low > 0.7 and exactly(found.best.strict, 0)


@pytest.mark.parametrize("seed", range(3))
def test_an_untrained_model_does_not_use_what_can_be_read_from_it(seed):
    found = probes.steering(seeded(networks.recurrent, nn.GRU, 32, seed=seed), sampled(MESS3))
    assert found.verdict == "not used" and found.best.readable.low > 0.5


class Scrambled(SideChannel):
    """It predicts from the belief in `side`, which a sign that flips with each token 0 hides."""

    def forward(self, tokens):
        sign = (-1) ** (tokens == 0).cumsum(1)[..., None]
        beliefs = self.cell.run(tokens, self.cell.forward)
        return self.cell.log_law(self.side(sign * beliefs).abs())


def test_a_belief_in_a_code_that_is_not_linear_is_not_called_unused():
    found = probes.steering(Scrambled(MESS3, "hidden"), sampled(MESS3, 1024, 40))
    assert found.best.moved.high < 0.1
    assert found.verdict == "unclear" and "another form" in found.notes[0].text


def test_edits_that_break_the_model_do_not_count_as_ignored():
    class Strict(SideChannel):
        def forward(self, tokens):
            beliefs = self.cell.run(tokens, self.cell.forward)
            is_edited = (self.side(beliefs.clone()) != beliefs).any(-1, keepdim=True)
            return self.cell.log_law(beliefs).masked_fill(is_edited, torch.nan)

    found = probes.steering(Strict(MESS3, "hidden"), sampled(MESS3))
    assert found.verdict == "unclear" and "NaN after 100%" in found.notes[0].text


@pytest.mark.parametrize("lags", [(1,), (1, 2), (2,)])
def test_a_counter_uses_its_counts(lags):
    batch = sampled(interp.source("dirichlet:states=3"), length=24)
    found = probes.steering(Counter(lags=lags), batch, counts=lags)
    assert found.verdict == "used"
    assert exactly(found.best.moved, 1) and exactly(found.best.carried, 1)


def test_a_counter_that_shows_only_its_prediction_is_unclear():
    batch = sampled(interp.source("dirichlet:states=3"), length=24)
    found = probes.steering(seeded(networks.showing_its_prediction), batch, counts=True)
    assert found.verdict == "unclear" and exactly(found.best.carried, 0)


def test_a_counter_uses_the_posterior_mean_of_the_kernel():
    def posterior_mean(tokens):
        return smoothed(running_counts(tokens, 3, (1,)), 1.0).flatten(2)

    batch = sampled(interp.source("dirichlet:states=3"), length=24)
    found = probes.steering(Counter(), replace(batch, belief_function=posterior_mean))
    assert found.verdict == "used" and found.best.carried.low > 0.8


class SumOfTwo(nn.Module):
    """It expects the sum of the last two tokens. Its site also has the token before those."""

    def __init__(self):
        super().__init__()
        self.site = nn.Identity()

    def forward(self, tokens):
        lagged = [functional.one_hot(functional.pad(tokens, (n, -n)), 3) for n in range(3)]
        now, before, _ = self.site(torch.cat(lagged, -1).float()).split(3, -1)
        total = sum(now[..., n, None] * before.roll(n, -1) for n in range(3))
        return (total + 0.1).log()


def test_an_earlier_token_is_used_if_the_model_computes_from_it():
    batch = probes.Batch(sampled(MESS3).tokens, 3)
    found = probes.steering(SumOfTwo(), batch, lag=1)
    assert (found.verdict, found.best.carried) == ("used", None)
    assert exactly(found.best.moved, 1)
    # On these sticky tokens it goes with the one that is used.
    idle = probes.steering(SumOfTwo(), batch, lag=2)
    assert idle.verdict != "used" and abs(idle.best.moved.value) < 0.05


def test_a_target_that_the_law_does_not_depend_on_is_unclear():
    noise = torch.randn(512, 12, generator=torch.Generator().manual_seed(0))
    found = probes.steering(Filter(MESS3), sampled(MESS3), targets={"noise": noise})
    assert found.verdict == "unclear" and "hardly depends on noise" in found.notes[0].text


@pytest.mark.parametrize(
    "make",
    [
        lambda: networks.recurrent(nn.LSTM, num_layers=2, batch_first=False),
        networks.by_cell,
        networks.streaming,
        networks.convolutional,
        pytest.param(lambda: stock_model(d_vocab=3), marks=pytest.mark.slow),
    ],
)
def test_setting_every_site_to_another_sequences_gives_its_prediction_there(make, monkeypatch):
    monkeypatch.setattr("probes.models.callables.CHUNK_CELLS", 1)
    model = probes.Adapter(seeded(make), token_ids=[0, 1], bos=2)
    batch = sampled(EVEN, 100)
    hidden = hidden_states_for(model, batch)
    rows = torch.arange(100)
    at = rows % 12
    donors = batch.tokens.flip(0)
    values = {
        name: each[rows, at] for name, each in hidden.read(donors, hidden.sites.names).items()
    }
    edited = hidden.log_probs_with(batch.tokens, at, values)
    intact = model.log_probs(batch.tokens)
    is_before = torch.arange(12) < at[:, None]
    assert torch.allclose(edited[is_before], intact[is_before], atol=1e-5)
    assert torch.allclose(edited[rows, at], model.log_probs(donors)[rows, at], atol=1e-5)
    assert not torch.allclose(edited[rows, at], intact[rows, at], atol=1e-4)


@pytest.mark.slow
def test_the_bundled_transformer_follows_an_edit_and_does_not_carry_it():
    found = probes.steering(interp.load("bundled:mess3").model(), sampled(MESS3, length=16))
    together = found["all sites"]
    assert found.verdict == "unclear"
    assert together.moved.low > 0.9 and together.carried.high < 0.1 < found.carried_ceiling.low


@pytest.mark.parametrize(
    ("batch", "options", "error", "message"),
    [
        (probes.Batch(sampled(MESS3).tokens, 3), {}, OutOfScope, "no beliefs to steer"),
        (sampled(MESS3, 8), {}, OutOfScope, "use more sequences"),
        (sampled(MESS3, length=4), {}, OutOfScope, "at least 5 tokens"),
        (sampled(MESS3), {"counts": 6}, OutOfScope, "the limit is 512"),
        (sampled(MESS3), {"lag": 7}, probes.InputError, "from 0 to 6"),
        (sampled(MESS3), {"lag": 1, "counts": 1}, probes.InputError, "only one of"),
        (sampled(MESS3), {"targets": {"a": 0, "b": 0}}, probes.InputError, "one target"),
        (sampled(MESS3), {"targets": {"a": [1, 2]}}, probes.InputError, "has shape"),
        (sampled(MESS3), {"targets": {"a": torch.ones(512, 12)}}, OutOfScope, "varies"),
    ],
)
def test_what_cannot_be_steered_is_refused(batch, options, error, message):
    with pytest.raises(error, match=message):
        probes.steering(Filter(MESS3), batch, **options)
