"""The exact predictors are what their labels say, by checks that use no probe."""

import numpy as np
import pytest
import torch
from scipy.special import gammaln

from interp.studies.calibration import predictors as exact
from interp.studies.calibration.black_boxes import basic_boxes, black_boxes
from interp.studies.calibration.varied_boxes import varied_boxes
from probes.core import add_alpha, iid_tokens

TOKENS = np.random.default_rng(0).integers(3, size=(4, 40))


def last(predict, tokens):
    return predict(np.array([tokens]))[0, -1]


@pytest.mark.parametrize("lags", [(), (1,), (1, 2), (2, 10)])
def test_the_plain_counter_is_add_alpha(lags):
    expected = add_alpha(TOKENS, 3, lags, 0.5)[:, 1:]
    np.testing.assert_allclose(exact.counter(3, lags, 0.5)(TOKENS), expected)


@pytest.mark.parametrize(
    ("predict", "weights"),
    [
        (exact.counter(3, (1,), 1, exact.discount(0.5)), [1, 1 + 0.5**5, 1 + 0.5**3 + 0.5]),
        (exact.counter(3, (1,), 1, exact.window(3)), [1, 1, 2]),
        (exact.counter(3, (1,), 1, exact.starting_at(2)), [1, 1, 3]),
        (exact.witten_bell(3, 1), [1.0, 1 + 0.4, 2 + 0.6]),
        (exact.longest_suffix(3, 2, 1), [1, 1, 2]),
        (exact.longest_suffix(3, 2, 1, least=2), [1, 2, 3]),
        (exact.match_copier(3, (1,), 1), [0, 0, 1]),
        (exact.match_copier(3, (1,), 1, is_first=True), [0, 1, 0]),
        (exact.position_copier(3, 6, 1), [0, 1, 0]),
        (exact.modular_sum(3, (2, 4), 1), [0, 1, 0]),
    ],
)
def test_a_worked_example(predict, weights):
    np.testing.assert_allclose(
        last(predict, [0, 1, 0, 2, 0, 2, 0]), np.divide(weights, sum(weights))
    )


def test_context_tree_weighting_is_the_ratio_of_its_block_probabilities():
    def weighted(tokens, context=()):
        places = [
            i
            for i in range(len(context), len(tokens))
            if tuple(tokens[i - len(context) : i]) == context
        ]
        seen = np.bincount(tokens[places], minlength=3)
        own = np.exp(
            (gammaln(seen + 0.5) - gammaln(0.5)).sum() + gammaln(1.5) - gammaln(seen.sum() + 1.5)
        )
        if len(context) == 2:
            return own
        # The first tokens have no longer context, and are a guess.
        guess = 1 / 3 if len(context) in places else 1
        return (own + guess * np.prod([weighted(tokens, (s, *context)) for s in range(3)])) / 2

    tokens = np.array([0, 1, 2, 0, 1, 1, 0, 1, 2, 0, 1, 2, 2, 0, 1])
    expected = [weighted(np.append(tokens, state)) / weighted(tokens) for state in range(3)]
    np.testing.assert_allclose(last(exact.context_tree(3, 2), tokens), expected)


def test_choosing_a_lag_by_the_evidence_is_the_bayes_law_of_mixed_lags():
    box = next(box for box in black_boxes("tuning") if box.name == "picks a lag, as Bayes")
    batch = box.source.sample(4, 40, 0)
    torch.testing.assert_close(box.law(batch.tokens), batch.bayes_law)


def test_the_switches_fire_where_they_say():
    tokens = np.array([[2, 0, 1, 0, 1, 0, 2]])
    assert exact.once_seen([1, 0])(tokens).tolist() == [[0, 0, 0, 1, 1, 1, 1]]
    assert exact.repeating([1, 2], 2)(tokens).tolist() == [[0, 0, 0, 0, 1, 1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("which", ["tuning", "judging"])
def test_every_box_is_a_causal_law_and_a_table_reads_just_its_lags(which):
    for box in black_boxes(which):
        states = box.source.states
        tokens = iid_tokens(states, 16, 24, 0)
        law = box(tokens).exp()
        np.testing.assert_allclose(law.sum(-1), 1, rtol=1e-6, err_msg=box.name)
        np.testing.assert_allclose(box(tokens[:, :5]).exp(), law[:, :5], err_msg=box.name)
        if box.label.kind == "table":
            flips = torch.eye(24, dtype=torch.long).flip(0)
            moves = [
                (box((tokens + flip) % states).exp() - law)[:, -1].abs().max() for flip in flips
            ]
            read = tuple(lag for lag, move in enumerate(moves, 1) if move > 1e-9)
            assert (read,) == box.label.lags, box.name


def test_each_set_has_other_numbers_and_judging_has_more_kinds():
    sets = [varied_boxes(*each) for each in (("tuning", 1), ("judging", 1), ("judging", 2))]
    assert len({tuple(box.name for box in boxes) for boxes in sets}) == 1
    for name in ("discount", "table, order 3", "sharpened"):
        boxes = [next(box for box in boxes if box.name == name) for boxes in sets]
        assert len({float(box(torch.arange(12)[None] % 2)[0, -1, 0]) for box in boxes}) == 3
    tuning, judging = ({box.name for box in black_boxes(which)} for which in ("tuning", "judging"))
    assert len(tuning) == len(basic_boxes("tuning")) + len(sets[0])
    assert len(judging) == len(tuning) + 10
