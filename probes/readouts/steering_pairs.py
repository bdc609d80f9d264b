"""Pairs of sequences to steer between, and the change in a site that goes with each."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.core import ROUNDING, OutOfScope
from probes.readouts.linear_maps import FITTED, HELD_OUT, Rows, Table
from probes.readouts.steering_targets import HORIZON, Target

Trials = Int[Tensor, " trial"]
Changes = Float[Tensor, "trial column"]

FEWEST_PAIRS = 8
_ENOUGH_PAIRS = 32
_MOST_PAIRS = 128
_TOKENS_A_PASS = 8192
_LEAST_GAP = 0.01
"""Two targets differ if their squared distance is this share of the target's variance."""

_SHRINKAGE = 1e-3
_NO_FREEDOM = 1e-8


@dataclass(frozen=True)
class Pairs:
    """Held-out sequences in twos. Each is steered to the other, in two trials that are adjacent.

    Attributes:
        rows: The sequence that each trial runs.
        positions: Where it is edited.
        horizon: How many of the next tokens the two have in common.
    """

    rows: Trials
    positions: Trials
    horizon: int

    @property
    def donors(self) -> Trials:
        return self.rows.view(-1, 2).flip(1).flatten()

    def gaps(self, table: Table, first_position: int) -> Changes:
        """The donor's value less the sequence's own, where it is edited."""
        at = self.positions - first_position
        return table[self.donors, at] - table[self.rows, at]


def find_pairs(target: Target) -> Pairs:
    """Pairs that differ in the target, and have the same tokens at the edit and just after it.

    Both are real sequences, so what follows an edit is possible before it and after it, and the
    donor's own law is the counterfactual. A splice of two sequences may be impossible.
    """
    # If the current token fixes the target, that token has to differ.
    for shared_lags in (target.shared_lags, 0):
        if len(_matched(target, shared_lags, 0).rows):
            break
    enough = max(FEWEST_PAIRS, min(_ENOUGH_PAIRS, len(target.tokens) // 8))
    tried = []
    for horizon in range(HORIZON, -1, -1):
        tried.append(_matched(target, shared_lags, horizon))
        if len(tried[-1].rows) >= 2 * enough:
            return tried[-1]
    for pairs in tried:
        if len(pairs.rows) >= 2 * FEWEST_PAIRS:
            return pairs
    raise OutOfScope(
        f"Steering needs {FEWEST_PAIRS} pairs of held-out sequences that differ in {target.name} "
        f"in their second half, and this batch has {len(tried[-1].rows) // 2}. If it varies there "
        "at all, use more sequences."
    )


def _matched(target: Target, shared_lags: int, horizon: int) -> Pairs:
    """No sequence is in two pairs, so that the pairs are independent."""
    least_gap = max(_LEAST_GAP * float(target.values.flatten(0, 1).var(0).sum()), ROUNDING)
    values = target.values.numpy()
    free = list(range(len(target.tokens))[HELD_OUT])
    window = range(target.window.start, target.window.stop)
    rows: list[int] = []
    positions: list[int] = []
    affordable = _TOKENS_A_PASS // (2 * target.tokens.shape[1])
    wanted = min(max(affordable, _ENOUGH_PAIRS), _MOST_PAIRS, len(free) // 2)
    # The first round spreads the pairs over the positions, and the second makes up any shortfall.
    for most in (ceil(wanted / len(window)), wanted):
        for slot, position in enumerate(window):
            stop = min(len(rows) + 2 * most, 2 * wanted)
            shared = target.tokens[:, position + 1 - shared_lags : position + 1 + horizon].tolist()
            waiting: dict[tuple[int, ...], int] = {}
            for row in free:
                if len(rows) == stop:
                    break
                key = tuple(shared[row])
                other = waiting.setdefault(key, row)
                if ((values[row, slot] - values[other, slot]) ** 2).sum() > least_gap:
                    rows += [waiting.pop(key), row]
                    positions += [position, position]
            free = sorted({*free} - {*rows})
    return Pairs(torch.tensor(rows).long(), torch.tensor(positions).long(), horizon)


@dataclass(frozen=True)
class Regression:
    """Regression on the target within each context, at a fixed position and with some tokens fixed.

    Each map takes any quantity on the fitted rows to its change with each trial's target. The
    pseudo-inverse of a read-out would not do: it finds directions that the model hardly reads.

    Attributes:
        partial: It leaves alone whatever is linear in the fixed tokens.
        whole: The same, but where those tokens leave the target no freedom, the plain slope.
        has_freedom: False if the target itself is linear in those tokens.
    """

    partial: Float[Tensor, "trial fitted_row"]
    whole: Float[Tensor, "trial fitted_row"]
    has_freedom: bool

    @classmethod
    def of(
        cls,
        target: Target,
        pairs: Pairs,
        contexts: Int[Tensor, "sequence position"],
        fixed_lags: Sequence[int],
    ) -> "Regression":
        values = target.values[FITTED].flatten(0, 1)
        values = values - values.mean(0)
        variances, axes = torch.linalg.eigh(values.T @ values / len(values))
        is_kept = variances > max(1e-9 * float(variances.max()), ROUNDING)
        whitening = axes[:, is_kept] / variances[is_kept].sqrt()
        values = values @ whitening
        gaps = pairs.gaps(target.values, target.window.start) @ whitening

        fixed = _fixed_features(target, fixed_lags)
        fitted_contexts = contexts[FITTED].flatten()
        trial_contexts = contexts[pairs.rows, pairs.positions - target.window.start]
        partial = gaps.new_zeros(len(gaps), len(values))
        freedom = 0.0
        for context in trial_contexts.unique():
            rows = (fitted_contexts == context).nonzero()[:, 0]
            trials = (trial_contexts == context).nonzero()
            free = _residuals(values[rows], fixed[rows])
            freedom += float(free.square().sum()) / len(values)
            penalty = (1 + _SHRINKAGE * len(rows)) * torch.eye(free.shape[1])
            slopes = torch.linalg.solve(free.T @ free + penalty, gaps[trials[:, 0]].T)
            partial[trials, rows] = (free @ slopes).T
        whole = partial + (gaps - partial @ values) @ values.T / len(values)
        # With too few rows for the tokens, anything looks linear in them.
        is_fitted = len(values) > 2 * fixed.shape[1] * len(trial_contexts.unique())
        return cls(partial, whole, has_freedom=freedom > _NO_FREEDOM or not is_fitted)


def _residuals(values: Rows, known: Rows) -> Rows:
    inverse = torch.linalg.pinv(known.T @ known, rtol=1e-9, hermitian=True)
    return values - known @ (inverse @ (known.T @ values))


def _fixed_features(target: Target, lags: Sequence[int]) -> Float[Tensor, "fitted_row column"]:
    tokens = target.tokens[FITTED]
    position = torch.arange(target.values.shape[1]).expand(len(tokens), -1)
    columns = [position, *(tokens.roll(lag, 1)[:, target.window] for lag in lags)]
    ids = (each.flatten().unique(return_inverse=True)[1] for each in columns)
    return torch.cat([torch.nn.functional.one_hot(each) for each in ids], -1).double()
