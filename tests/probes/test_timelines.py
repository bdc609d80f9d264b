import numpy as np
import pytest

import interp
import probes
from interp.constructions import assemble
from probes.behaviour.phases import find_phases
from probes.heads import HeadPattern, HeadTrace, find_formation
from probes.heads.lag_profiles import lag_profile

STEPS = np.arange(0, 1001, 20)


def phases_of(steps, noise=0.001, **curves):
    rng = np.random.default_rng(0)
    kl = [
        {name: rng.normal(curve[index], noise, 64) for name, curve in curves.items()}
        for index in range(len(steps))
    ]
    return find_phases([int(step) for step in steps], kl)


def switch(at, scale, **options):
    moved = 0.2 / (1 + np.exp(-(STEPS - at) / scale))
    return phases_of(STEPS, unigram=moved, bigram=0.2 - moved, **options)[1]


@pytest.mark.parametrize("scale", [20, 80])
def test_a_planted_transition_has_its_step_and_width(scale):
    (found,) = switch(505, scale)
    assert (found.before, found.after, found.low, found.high) == ("unigram", "bigram", 500, 520)
    assert found.step == pytest.approx(505, abs=2)
    assert found.width == pytest.approx(2 * np.log(3) * scale, rel=0.1)


def test_noise_widens_the_interval_and_adds_no_transitions():
    (found,) = switch(505, 80, noise=0.15)
    assert found.low < 500 and found.high > 520


def test_two_strategies_within_noise_of_each_other_have_no_transition():
    level = np.full(8, 0.1)
    assert phases_of(STEPS[:8], noise=0.05, unigram=level, bigram=level)[1] == ()


@pytest.mark.parametrize(
    ("leaders", "expected"),
    [
        ("aaaabaaaa", "a"),
        ("aaaaaaaaabccc", "ac"),
        ("aaababbbb", "ab"),
        ("aaabbbaaa", "aba"),
        ("abc", "abc"),
        ("a", "a"),
    ],
)
def test_a_flicker_is_not_a_phase(leaders, expected):
    curves = {name: [0.1 * (name != leader) for leader in leaders] for name in "abc"}
    phases, transitions = phases_of(STEPS[: len(leaders)], **curves)
    assert "".join(phase.strategy for phase in phases) == expected
    assert all(each.low <= each.step <= each.high for each in transitions)


@pytest.mark.slow
def test_the_trained_run_has_its_phases_and_its_heads_form_at_the_drop(bundled, batch):
    timeline = probes.transitions(((s, bundled.model(s)) for s in bundled.steps[::2]), batch[:64])
    assert [phase.strategy for phase in timeline.phases] == ["uniform", "unigram", "bigram"]
    assert {each.role for each in timeline.formations} == {"lag-1", "order-1 induction"}
    assert all(abs(each.step - timeline.transitions[1].step) < 60 for each in timeline.formations)


def spread_over(lags):
    attention = np.isin(np.arange(64), lags) / len(lags)
    profile = lag_profile(np.tile(attention, (8, 1)), null=1 / 64)
    return HeadPattern(0, 0, gains=(None,), lags=profile, notes=())


@pytest.mark.parametrize(
    ("early", "final", "role"),
    [
        ([1, 2], range(1, 7), "lags 1 to 6"),
        ([0, *range(3, 16)], [0, *range(4, 16)], "skips lags 1 to 3"),
    ],
)
def test_a_head_forms_when_the_last_of_its_lags_does(early, final, role):
    heads = [spread_over(lags) for lags in (range(64), early, early, final)]
    found = find_formation([0, 100, 200, 300], heads[-1], list(map(HeadTrace.of, heads)), None)
    assert (found.role, found.low, found.high) == (role, 200, 300)


def test_a_model_that_never_changes_has_no_transition(bundled, batch):
    timeline = probes.transitions([(step, bundled.model()) for step in (0, 5, 9)], batch[:32])
    assert (timeline.transitions, timeline.formations) == ((), ())


def test_checkpoints_out_of_order_are_refused(bundled, batch):
    with pytest.raises(probes.InputError, match="in order"):
        probes.transitions([(5, bundled.model()), (2, bundled.model())], batch[:4])


def test_a_heads_order_is_not_capped():
    model, source = assemble("counter", order=6, length=32)
    blank = interp.build_model(2, 32, layers=2, heads=[6, 1], width=6)
    unordered = probes.Batch.from_tokens(source.sample(16, 32, 0).tokens, 2)
    timeline = probes.transitions({0: blank, 10: model}, unordered)
    assert "order-6 induction" in {each.role for each in timeline.formations}
