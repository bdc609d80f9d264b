"""The rules that turn measures into a verdict on the algorithm, and their thresholds.

A kind is given when its measure reaches the first number of a `Bar`, and is certain when the whole
interval reaches the second. The numbers were fixed on the tuning set of the calibration zoo.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from probes.behaviour.counters import Counter, nearest_smoothing
from probes.behaviour.lookups import Lookup, is_table
from probes.behaviour.trials import Scored, Trial, products, scored
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import (
    MIN_LOSS_GAIN,
    Batch,
    Estimate,
    as_tokens,
    counter_order,
    law_of,
    reference_laws,
)

Kind: TypeAlias = Literal["constant", "table", "counts", "inference", "unexplained"]


class Bar(NamedTuple):
    passes: float
    certain: float

    def is_passed(self, measure: Estimate | None) -> bool:
        return measure is not None and measure.value >= self.passes

    def doubts(self, what: str, measure: Estimate | None) -> tuple[str, ...]:
        if measure is None or measure.low >= self.certain:
            return ()
        return (f"{what} is only {measure:.2f}; a certain verdict needs {self.certain}.",)


COUNTING = Bar(0.8, 0.85)
COUNTER_EXPLAINS = Bar(0.5, 0.6)
TABLE_EXPLAINS = Bar(0.85, 0.9)
STRATEGY_EXPLAINS = Bar(0.8, 0.85)
MIN_SLOPE = 0.25
MAX_BLEND = 0.3
FAINT_COUNTING = 0.25
FAINT_VARIATION = 0.02
"""In nats. Untrained weights move a prediction this far, but so does a table of a weak chain."""

CLEAR_LEAD = 2.0
"""Of two predictors that both fit, one is told from the other if it is this many times nearer."""

LONG_MEMORY = 0.1
"""A law with this share of its variance beyond a table cannot be mistaken for that table."""

SAME_AS_COUNTER = 0.98
"""A strategy of which a counter explains this share is that counter, and no rival to it."""

TABLE = "table"


@dataclass(frozen=True)
class Supplied:
    """A strategy that came with the batch, and how much of it the model has there."""

    name: str
    law: Scored
    explained: Estimate
    is_table: bool


@dataclass(frozen=True)
class Evidence:
    variation: Estimate
    counter: Counter
    lookup: Lookup
    supplied: list[Supplied]
    batch: Batch
    on_batch: Trial

    @property
    def candidates(self) -> dict[str, Estimate | None]:
        fitted = {self.counter.name: self.counter.explained, TABLE: self.lookup.explained}
        return fitted | {each.name: each.explained for each in self.supplied}


@dataclass(frozen=True)
class Decision:
    kind: Kind
    nearest: str
    lags: Lags | None = None
    doubts: tuple[str, ...] = ()


def supplied_strategies(batch: Batch, trial: Trial) -> list[Supplied]:
    """Best first. The plain counters and the constant laws are left to their own tests."""
    laws = {n: scored(law) for n, law in reference_laws(batch).items() if counter_order(n) is None}
    found = [
        Supplied(name, law, explained, is_table(trial, law, batch.order))
        for name, law in laws.items()
        if (explained := trial.explained(law)) is not None
    ]
    return sorted(found, key=lambda each: -each.explained.value)


def decide(evidence: Evidence) -> Decision:
    followed = [each for each in evidence.supplied if STRATEGY_EXPLAINS.is_passed(each.explained)]
    inferred = next((each for each in followed if not each.is_table), None)
    is_lookup = TABLE_EXPLAINS.is_passed(evidence.lookup.explained)
    if _counts(evidence.counter):
        return _counts_or_infers(evidence, inferred)
    if not followed and evidence.variation.value < FAINT_VARIATION:
        return _constant(evidence.variation, evidence.counter)
    if is_lookup:
        return _looks_up_or_infers(evidence, inferred)
    if inferred is not None and _lead(evidence, inferred) > 1:
        return _inference(inferred)
    known = {name: share.value for name, share in evidence.candidates.items() if share is not None}
    return Decision("unexplained", max(known, key=known.__getitem__, default=TABLE))


def _counts(counter: Counter) -> bool:
    return (
        COUNTING.is_passed(counter.counting)
        and COUNTER_EXPLAINS.is_passed(counter.explained)
        and float(counter.slope or 0) >= MIN_SLOPE
    )


def _constant(variation: Estimate, counter: Counter) -> Decision:
    if variation.value < MIN_LOSS_GAIN:
        return Decision("constant", "constant")
    doubt = (
        f"The tokens do move it a little, by {variation.value:.3f} nats. Untrained weights do "
        "that, but so does a table of a weak chain."
    )
    if counter.counting is not None and counter.counting.low >= FAINT_COUNTING:
        doubt = (
            f"The tokens move it by only {variation.value:.3f} nats, but that partly follows the "
            f"{counter.name} counter (counting score {counter.counting.value:.2f}). With many "
            "states and short sequences, even a true counter moves little."
        )
    return Decision("constant", "constant", doubts=(doubt,))


def _inference(strategy: Supplied, *doubts: str) -> Decision:
    weak = STRATEGY_EXPLAINS.doubts(f"Its share of {strategy.name}", strategy.explained)
    return Decision("inference", strategy.name, doubts=(*doubts, *weak))


def _lead(evidence: Evidence, strategy: Supplied) -> float:
    """How many times nearer than the counter the strategy is: on fresh chains, if it takes them."""
    counter, batch = evidence.counter, evidence.batch
    if (function := batch.strategy_functions.get(strategy.name)) is None:
        trial, law = evidence.on_batch, strategy.law
        counted = trial.counter(counter.lags, counter.alpha)
    else:
        trial, counted = counter.trial, counter.law
        law = scored(law_of(strategy.name, function, as_tokens(trial.tokens), batch.states))
    return float((trial.distance(counted).mean() + 1e-9) / (trial.distance(law).mean() + 1e-9))


def _is_a_counter(evidence: Evidence, strategy: Supplied) -> bool:
    """Such as a sparse source's Bayes law, or a counter with another smoothing."""
    counter = evidence.counter
    as_model = Trial(evidence.on_batch.tokens, np.log(strategy.law.clip(min=1e-300)))
    share = as_model.explained(nearest_smoothing(as_model, counter.lags, evidence.batch.alpha)[1])
    return share is not None and share.value >= SAME_AS_COUNTER


def _counts_or_infers(evidence: Evidence, strategy: Supplied | None) -> Decision:
    counter = evidence.counter
    doubts = COUNTING.doubts("Its counting score", counter.counting)
    doubts += COUNTER_EXPLAINS.doubts("Its share of the counter", counter.explained)
    if counter.blend > MAX_BLEND:
        doubts += ("It blends the counts of two orders, so the order is uncertain.",)
    if TABLE_EXPLAINS.is_passed(evidence.lookup.explained):
        doubts += (f"A table of the last {evidence.lookup.order} tokens fits it as well.",)
    if strategy is not None and not _is_a_counter(evidence, strategy):
        lead = _lead(evidence, strategy)
        tie = f"Counting and inference cannot be told apart: {strategy.name} is nearly a counter."
        ties = (tie,) if 1 / CLEAR_LEAD < lead < CLEAR_LEAD else ()
        if lead > 1:
            return _inference(strategy, *ties)
        doubts += ties
    return Decision("counts", counter.name, counter.lags, doubts)


def _looks_up_or_infers(evidence: Evidence, strategy: Supplied | None) -> Decision:
    """A hidden chain forgets, so a short table nearly holds its Bayes law. Look at the rest."""
    lookup, trial = evidence.lookup, evidence.on_batch
    lags = first_lags(lookup.order)
    if strategy is not None:
        agreement = trial.agreement(strategy.law, lags)
        if agreement is not None and agreement[1].low >= MIN_SLOPE:
            return _inference(strategy)
        rest, whole = (trial.beyond_table(strategy.law, each) for each in (lags, ()))
        if products(rest, rest).mean() < LONG_MEMORY * products(whole, whole).mean():
            tie = f"{strategy.name} is nearly a table of order {lookup.order}"
            return _inference(strategy, f"Inference and a table cannot be told apart: {tie}.")
    doubts = TABLE_EXPLAINS.doubts("The share that its table explains", lookup.explained)
    if lookup.fades and not any(each.is_table for each in evidence.supplied):
        doubts += (
            "Its memory fades rather than ends, and it was given no fixed chain to match. Counting "
            "that forgets, or inference over a hidden chain, looks the same.",
        )
    return Decision("table", TABLE, lags, doubts)
