"""The changes that a search may make to a formula: one more piece, or one less."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from probes.behaviour.formulas.formula import (
    BACKING_OFF,
    EDGES,
    EXACT_MATCH,
    FADING,
    MATCHED_BETA,
    PLAIN_COUNTS,
    TABLES,
    Formula,
    Number,
)
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import MAX_PRIOR_CELLS

MAX_PARTS = 6

_SOFT_MATCH = 2.0
_FAINT_LOGIT = 0.15
_STEEP_DECAY = 0.3
_NEAR_LAGS = 4
_LINK = ("log_weight", "linear_weight", "unigram_weight", "squashing", "table_share")
_KEPT = ("decay", "window", "start", "prior", "bias", "echo", "log_weight", "table", "table_share")
"""What a counter keeps when it is split into several."""

_TRIED = {
    "log_weight": [0.7],
    "linear_weight": [0.5],
    "unigram_weight": [0.3],
    "squashing": [0.2],
    "growth": [0.1],
    "table_share": [0.1],
}
_TRIED_WITH_LAGS = {
    "recency": [0.2, 1.0],
    "primacy": [0.2, 1.0],
    "capacity": [2, 5],
    "interpolation": [0.7],
    "back_off": [1.0],
}


@dataclass(frozen=True)
class Scope:
    """What a formula may be made of.

    Attributes:
        states: How many states there are.
        length: The length of the sequences.
        reach: The last lag at which a counter may match.
        order: The highest order at which to try a plain counter.
        table_lags: The lags that the model's nearest table reads, the strongest first.
    """

    states: int
    length: int
    reach: int
    order: int
    table_lags: Lags


def first_counters(formula: Formula, scope: Scope) -> Iterator[Formula]:
    """A formula that does not count yet, with each counter that it might start from."""
    plain = [first_lags(order) for order in range(scope.order + 1)]
    single = [(lag,) for lag in range(2, scope.reach + 1)]
    for lags in plain + single:
        yield formula.with_counters([lags])
    for lags in plain[:3]:
        counter = formula.with_counters([lags])
        yield counter.with_fitted({Number("decay"): 0.25})
        # With no lags the latest match is the current token, which a table reads.
        for end in ("recency", "primacy") if lags else ("primacy",):
            yield counter.with_fitted({Number(end): 1.0, Number("log_alpha"): -1.0})


def wider_matches(formula: Formula, last_lag: int) -> Iterator[Formula]:
    """The formula with one more lag in its one counter, or with an exact match made soft."""
    (counter,) = formula.counters
    for lag in range(1, last_lag + 1):
        beta = Number("beta", counter, (lag,))
        if beta not in formula.numbers:
            yield formula.with_fitted({beta: _SOFT_MATCH})
        elif beta in formula.exact:
            yield formula.with_fitted({beta: 2 * _SOFT_MATCH})


def refinements(formula: Formula, scope: Scope) -> Iterator[Formula]:
    """A formula that counts, with one more number, at each value that it might start from."""
    edges = np.unique(np.geomspace(2, 0.8 * scope.length, 7).round()).tolist()
    tried = _TRIED | {"decay": [-1 / scope.length, 2 / scope.length, 0.25], "window": edges}
    tried |= {"delay": edges[::2], "start": edges[1::2]}
    if "decay" in formula:
        tried["decay_shape"] = [1.3]
    if "back_off" in formula:
        tried["enough"] = [2, 4]
    if "beta" in formula:
        tried |= _TRIED_WITH_LAGS
    else:
        tried["primacy"] = [1.0]
        del tried["unigram_weight"]
    for name, values in tried.items():
        if name not in formula:
            yield from (formula.with_fitted({Number(name): value}) for value in values)


def echoes(formula: Formula, scope: Scope) -> Iterator[Formula]:
    """The formula with a logit for the token at one more lag."""
    for lag in {*first_lags(min(_NEAR_LAGS, scope.length)), *scope.table_lags[:_NEAR_LAGS]}:
        echo = Number("echo", lags=(lag,))
        if echo not in formula.numbers:
            yield formula.with_fitted({echo: 0.1})


def tables(formula: Formula, scope: Scope) -> Iterator[Formula]:
    """The formula with one more table, of zeros, which changes no prediction yet."""
    single = [(lag,) for lag in scope.table_lags[:_NEAR_LAGS]]
    # A table adds nothing until its context is whole, so with a far lag it could tell the time.
    near = sorted(lag for lag in scope.table_lags if lag <= max(scope.length // 8, _NEAR_LAGS))
    places = [("bias", lags) for lags in [(), (1,), *single, tuple(near)]]
    if formula.counters:
        places += [("prior", (1,)), ("bias", _matched(formula)[0])]
    if formula["table_share"] > 0:
        places.append(("table", (1,)))
    for name, lags in dict.fromkeys(places):
        size = scope.states ** len(lags) * (scope.states - 1)
        if size < MAX_PRIOR_CELLS and lags not in formula.tables(name):
            yield formula.with_table(name, lags, [0.0] * size)


def main_table(formula: Formula, states: int) -> tuple[Lags, list[float]] | None:
    """The lags and cells of the strongest table of a formula that counts, unless all are faint."""
    held = [each for name in TABLES for each in formula.tables(name).items()]
    if states**2 <= MAX_PRIOR_CELLS:
        favours_same = (np.eye(states)[:, :-1] - np.eye(states)[:, -1:]).ravel()
        held += [
            (n.lags, (echo * favours_same).tolist()) for n, echo in formula.named("echo").items()
        ]
    strong = [(lags, cells) for lags, cells in held if np.abs(cells).max() > _FAINT_LOGIT]
    if not (strong and formula.counters):
        return None
    return max(strong, key=lambda each: (bool(each[0]), np.abs(each[1]).mean()))


def moved_tables(formula: Formula, states: int) -> Iterator[Formula]:
    """A formula that counts, bare but for its main table, in each place where that can enter."""
    table = main_table(formula, states)
    if table is None:
        return
    kept = {Number(name): formula[name] for name in ("decay", "window") if name in formula}
    bare = _bare(formula).with_fitted(kept | {Number("log_alpha"): 0.0})
    mixed = bare.with_fitted({Number("table_share"): 0.5}).with_table("table", *table)
    yield bare.with_table("prior", *table)
    yield mixed
    yield mixed.with_table("prior", *table)


def _bare(formula: Formula) -> Formula:
    """Its counters, with exact matches and nothing else."""
    return formula.with_counters(_matched(formula)).only(*PLAIN_COUNTS)


def _matched(formula: Formula) -> list[Lags]:
    betas = map(formula.betas, formula.counters)
    return [tuple(lag for lag, beta in each.items() if beta >= MATCHED_BETA) for each in betas]


def exchanges(formula: Formula) -> Iterator[Formula]:
    """Formulas that do nearly the same by other means, which no single addition leads to."""
    if not formula.counters:
        return
    soft = {each: min(beta, 2 * _SOFT_MATCH) for each, beta in formula.named("beta").items()}
    link = {Number(name): formula[name] for name in _LINK if soft or name != "unigram_weight"}
    yield formula.without(map(Number, BACKING_OFF)).with_fitted(link | soft)
    bare = _bare(formula)
    if formula["decay"] > 0 and (formula["decay_shape"] > 2 or "window" in formula):
        window = min(formula["window"], 1 / formula["decay"])
        yield bare.with_fitted({Number("window"): max(window, 1)})
    if "beta" in bare and (formula["decay"] > 0 or "recency" in formula):
        yield bare.with_fitted({Number("capacity"): 3})
    if "beta" in bare and formula["decay"] > _STEEP_DECAY:
        yield bare.with_fitted({Number("recency"): 1.0, Number("log_alpha"): -3.0})
    if "beta" in bare and any(name in formula for name in BACKING_OFF):
        yield bare.with_fitted({Number("back_off"): 1.0, Number("enough"): 2})
    if len(formula.numbers) > len(bare.numbers) + 1:
        # What was added early may have stood in for what came later.
        for name in (*FADING, *BACKING_OFF):
            if name in formula and name != "decay_shape":
                yield bare.with_fitted({Number(name): formula[name]})


def moved_edges(formula: Formula) -> Iterator[Formula]:
    """The formula with one edge at a nearby whole place."""
    for name in EDGES:
        if name in formula:
            nearest = round(formula[name])
            for place in range(max(nearest - 3, 1), nearest + 4):
                yield formula.with_fitted({Number(name): place})


def mixtures(formula: Formula, lags: Lags) -> Iterator[Formula]:
    """In place of one counter that matches at `lags`, several: mixed, or chosen by the evidence."""
    plain = formula.only("weight", *_KEPT)
    nested = tuple(lags[:order] for order in range(len(lags) + 1))
    single = tuple((lag,) for lag in lags)
    sets: list[tuple[Lags, ...]] = [nested, nested[1:], ((), lags), single]
    for counters in dict.fromkeys(sets):
        if 2 <= len(counters) <= MAX_PARTS:
            mixed = plain.with_counters(counters)
            yield mixed
            yield mixed.with_fitted({Number("evidence"): 1.0})


def second_counters(formula: Formula, last_lag: int) -> Iterator[list[Formula]]:
    """Its one counter, made exact, beside each other one: first mixed, then chosen."""
    plain = formula.with_counters(_matched(formula)).only("weight", "beta", "log_alpha", *_KEPT)
    pairs = list(more_counters(plain, last_lag))
    yield pairs
    yield [each.with_fitted({Number("evidence"): 1.0}) for each in pairs]


def more_counters(formula: Formula, last_lag: int) -> Iterator[Formula]:
    """A mixture with one more counter."""
    if len(formula.parts) >= MAX_PARTS:
        return
    held = [tuple(formula.betas(counter)) for counter in formula.counters]
    plain = [first_lags(order) for order in range(MAX_PARTS)]
    single = [(lag,) for lag in range(2, last_lag + 1)]
    pairs = combinations(first_lags(_NEAR_LAGS), 2)
    for lags in dict.fromkeys([*plain, *single, *pairs]):
        if lags not in held and max(lags, default=0) <= last_lag:
            yield formula.with_counter(lags)


def simplifications(formula: Formula) -> Iterator[Formula]:
    """The formula with one piece left out, or with one number rounded to a plain choice."""
    for number in formula.numbers:
        if number.name in TABLES:
            if number.cell == 0:
                cells = formula.named(number.name)
                yield formula.without(each for each in cells if each._replace(cell=0) == number)
        elif number.name != "log_alpha":
            yield formula.without([number])
    for number in formula.fitted:
        value = formula.numbers[number]
        if number.name == "beta" and value > _SOFT_MATCH:
            yield formula.with_exact({number: EXACT_MATCH})
        elif number.name in ("recency", "primacy", "interpolation", "back_off", "evidence"):
            yield formula.with_exact({number: 1.0})
        elif number.name in EDGES:
            yield formula.with_exact({number: round(value)})
