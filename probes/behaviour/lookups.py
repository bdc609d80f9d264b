"""The fixed table of the last few tokens that is most like the model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Int

from probes.behaviour.trials import ByState, Scored, Trial, group_sums
from probes.behaviour.unseen_chains import first_lags
from probes.core import MAX_LOOKUP_CELLS, MAX_LOOKUP_ORDER, Estimate

Table = Mapping[tuple[str, ...], tuple[float, ...]]

ORDER_TOLERANCE = 0.02
"""A table's order is the lowest that leaves within this share of what the best order leaves."""

_SINGLE_ROUNDING = 1e-6
_REPEATS = 16


@dataclass(frozen=True)
class Lookup:
    """A fitted table. `explained` is held out, and is that of the trial on which it does worst.

    It `fades` if the lag after its last still matters, by a tenth as much as the last.
    """

    order: int
    explained: Estimate | None
    fades: bool


def fit_lookup(trials: Sequence[Trial]) -> Lookup:
    """Fit the shortest table that will do, scoring each half of the sequences by the other's."""
    pooled = _pooled(trials)
    tables = list(_held_out_tables(pooled))
    distances = np.array([pooled.distance(table).mean() for table in tables])
    is_near_best = distances <= distances.min() + ORDER_TOLERANCE * distances[0]
    order = max(1, int(np.argmax(is_near_best)))
    parts = np.split(tables[order], np.cumsum([len(each.tokens) for each in trials])[:-1])
    shares = [trial.explained(part) for trial, part in zip(trials, parts, strict=True)]
    gains = -np.diff(distances[: order + 2])
    fades = 1 < order < len(gains) and gains[-1] > gains[-2] / 10
    return Lookup(order, min(filter(None, shares), key=float, default=None), bool(fades))


def is_table(trial: Trial, law: Scored, known_order: int | None) -> bool:
    """Whether `law` is a function of the last few tokens.

    Only orders whose contexts come up often can show that: with rare ones, any law seems to be.
    """
    most_contexts = trial.law[..., 0].size / _REPEATS
    frequent = [order for order in _orders(trial) if trial.states**order <= most_contexts]
    known = [order for order in _orders(trial) if order == known_order]
    orders = [*known, max(frequent, default=1)]
    residuals = (trial.beyond_table(law, first_lags(order)) for order in orders)
    return any(np.abs(each).max() < _SINGLE_ROUNDING for each in residuals)


def _orders(trial: Trial) -> range:
    return range(min(trial.tokens.shape[1] // 2 + 1, MAX_LOOKUP_ORDER) + 1)


def labelled_table(trials: Sequence[Trial], labels: Sequence[str], order: int) -> Table | None:
    """The model's mean law after each context, or else after its ending. None if too large."""
    if len(labels) ** (order + 1) > MAX_LOOKUP_CELLS:
        return None
    pooled = _pooled(trials)
    table = pooled.law.mean((0, 1))[None]
    for reach in range(1, order + 1):
        shorter = np.tile(table, (pooled.states, 1))
        sums = group_sums(pooled.contexts(first_lags(reach)), pooled.law, len(shorter))
        table = _normalised(sums, if_unseen=shorter)
    return dict(zip(product(labels, repeat=order), map(tuple, table.tolist()), strict=True))


def _pooled(trials: Sequence[Trial]) -> Trial:
    tokens = np.concatenate([each.tokens for each in trials])
    return Trial(tokens, np.concatenate([each.log_probs for each in trials]))


def _held_out_tables(trial: Trial) -> Iterator[Scored]:
    """Each table's predictions, from order 0 up, while most contexts come up in both halves."""
    table = np.full_like(trial.law, 1 / trial.states)
    half: Int[np.ndarray, "sequence 1"] = np.arange(len(table))[:, None] % 2
    for order in _orders(trial):
        seen, groups = np.unique(trial.contexts(first_lags(order)), return_inverse=True)
        groups = 2 * groups.reshape(table.shape[:2])
        sums = group_sums(groups + half, trial.law, 2 * len(seen))[groups + 1 - half]
        if order > 1 and (sums.sum(-1) > 0).mean() < 0.5:
            return
        table = _normalised(sums, if_unseen=table)
        yield table


def _normalised(sums: ByState, if_unseen: ByState) -> ByState:
    totals = sums.sum(-1, keepdims=True)
    return np.divide(sums, totals, out=if_unseen.copy(), where=totals > 0)
