"""What a formula predicts."""

from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from probes.behaviour.formulas.formula import BACKING_OFF, FADING, Formula
from probes.behaviour.formulas.matching import ByQuery, Fading, weighted_counts
from probes.behaviour.unseen_chains import Lags
from probes.core import context_ids

_Sequences: TypeAlias = Int[np.ndarray, "sequence position"]

_NO_FADING = Fading(*(Formula()[name] for name in FADING))
_KEPT_CELLS = 2**22
_PIVOT = 32


class Queries:
    """Some positions of some sequences, at which many formulas are to predict the next token.

    With no `positions` it is all of them, which a formula that chooses by the evidence needs.
    """

    def __init__(
        self,
        tokens: _Sequences,
        states: int,
        positions: Int[np.ndarray, "sequence asked"] | None = None,
    ) -> None:
        self.tokens = np.ascontiguousarray(tokens, dtype=np.uint32)
        self.states = states
        self.is_whole = positions is None
        if positions is None:
            positions = np.tile(np.arange(self.length), (len(tokens), 1))
        self.positions = np.ascontiguousarray(positions)
        kept = int(np.clip(_KEPT_CELLS // (states * positions.size), 2, 64))
        self.counts = lru_cache(kept)(partial(weighted_counts, self.tokens, self.positions, states))
        self.contexts = lru_cache(64)(partial(_contexts, self.tokens, self.positions, states))

    @property
    def length(self) -> int:
        return self.tokens.shape[1]


def _contexts(
    tokens: _Sequences, positions: Int[np.ndarray, "sequence asked"], states: int, lags: Lags
) -> Int[np.ndarray, " query"]:
    """The number of the tokens at these lags, or -1 where the sequence is too short."""
    return np.take_along_axis(context_ids(tokens, states, lags), positions + 1, axis=1).ravel()


def predict(formula: Formula, queries: Queries) -> ByQuery:
    """The formula's law of the next token."""
    logits = np.zeros((queries.states, queries.positions.size))
    if formula.parts:
        logits += _logits_of_parts(formula, queries)
    if "bias" in formula:
        logits += _looked_up(formula.tables("bias"), queries)
    for number, echo in formula.named("echo").items():
        logits += echo * (queries.contexts(number.lags) == np.arange(queries.states)[:, None])
    if "squashing" in formula:
        logits -= logits.mean(0)
        logits /= np.sqrt(1 + formula["squashing"] * np.square(logits).mean(0))
    law = _softmax(logits)
    if "table_share" in formula:
        law += formula["table_share"] * (_table(formula, "table", queries) - law)
    return law


def fading_of(formula: Formula) -> Fading:
    """The formula's numbers that weigh a match by where it is."""
    return Fading(*(formula[name] for name in FADING))


def _table_logits(cells: list[float], states: int) -> Float[np.ndarray, "state context"]:
    """A table from its cells. The last state has none, since only differences matter."""
    logits = np.zeros((states, len(cells) // (states - 1)))
    logits[:-1] = np.reshape(cells, (-1, states - 1)).T
    return logits


def _logits_of_parts(formula: Formula, queries: Queries) -> ByQuery:
    frequencies = _mixture(formula, queries)
    logits = formula["log_weight"] * np.log(frequencies + 1e-30)
    if "linear_weight" in formula:
        logits += formula["linear_weight"] * frequencies
    seen = queries.positions.ravel() + 1
    if "unigram_weight" in formula:
        logits += formula["unigram_weight"] / seen * queries.counts((), _NO_FADING)
    if "growth" in formula:
        logits *= (seen / _PIVOT) ** formula["growth"]
    return logits


def _mixture(formula: Formula, queries: Queries) -> ByQuery:
    """The parts' laws, weighted by how well each has predicted so far."""
    laws = [_law_of_part(formula, each, queries) for each in formula.parts]
    if len(laws) == 1:
        return laws[0]
    log_weights = np.array(list(formula.named("weight").values()))[:, None]
    if "evidence" in formula:
        evidence = np.stack([_log_likelihood_so_far(each, queries) for each in laws])
        log_weights = log_weights + formula["evidence"] * evidence
    return (_softmax(log_weights)[:, None] * np.stack(laws)).sum(0)


def _law_of_part(formula: Formula, part: int, queries: Queries) -> ByQuery:
    if part in formula.kernels:
        return _softmax(_looked_up(formula.tables("kernel", part), queries))
    return _frequencies(formula, part, queries)


def _frequencies(formula: Formula, counter: int, queries: Queries) -> ByQuery:
    """One counter's smoothed counts. One that backs off builds them up a lag at a time."""
    betas = tuple(formula.betas(counter).items())
    prior = _table(formula, "prior", queries)
    fading = fading_of(formula)
    pseudo_count = queries.states * np.exp(formula["log_alpha"])
    backs_off = any(name in formula for name in BACKING_OFF)
    shortest = 0 if backs_off else len(betas)
    counts = queries.counts(betas[:shortest], fading)
    frequencies = (counts + pseudo_count * prior) / (counts.sum(0) + pseudo_count)
    for order in range(shortest + 1, len(betas) + 1):
        shorter = frequencies
        counts = queries.counts(betas[:order], fading)
        total = counts.sum(0)
        smoothing = prior + formula["interpolation"] * (shorter - prior)
        frequencies = (counts + pseudo_count * smoothing) / (total + pseudo_count)
        too_few = (formula["enough"] - total).clip(0, 1)
        frequencies += formula["back_off"] * too_few * (shorter - frequencies)
    return frequencies


def _log_likelihood_so_far(law: ByQuery, queries: Queries) -> Float[np.ndarray, " query"]:
    assert queries.is_whole
    following = np.roll(queries.tokens, -1, axis=1).ravel()
    hits = np.log(law[following, np.arange(len(following))] + 1e-30).reshape(queries.tokens.shape)
    return (hits.cumsum(1) - hits).ravel()


def _table(formula: Formula, name: str, queries: Queries) -> ByQuery:
    """The law that a table gives; uniform if the formula has none of this name."""
    if name not in formula:
        return np.full((1, 1), 1 / queries.states)
    return _softmax(_looked_up(formula.tables(name), queries))


def _looked_up(tables: dict[Lags, list[float]], queries: Queries) -> ByQuery:
    """The sum of the tables' logits. A table adds nothing until its context is whole."""
    total = np.zeros((queries.states, queries.positions.size))
    for lags, cells in tables.items():
        logits = _table_logits([*cells, *[0.0] * (queries.states - 1)], queries.states)
        total += logits.take(queries.contexts(lags), axis=1)
    return total


def _softmax(logits: ByQuery) -> ByQuery:
    weights = np.exp(logits - logits.max(0))
    return weights / weights.sum(0)
