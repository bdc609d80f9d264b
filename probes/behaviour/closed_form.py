"""The model's algorithm in closed form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from probes.behaviour.formulas.formula import TABLES, Formula, Number
from probes.behaviour.formulas.reading import Reading
from probes.behaviour.formulas.targets import law_of_formula
from probes.behaviour.formulas.wording import describe, name_counter, written
from probes.behaviour.lookups import sequences_ending_in
from probes.behaviour.rivals import Rivals
from probes.behaviour.unseen_chains import Lags, first_lags
from probes.core import (
    MAX_PRIOR_CELLS,
    Batch,
    Estimate,
    InputError,
    Result,
    check_can_halve,
    columns,
    mean,
    mean_divergence,
    probe,
)
from probes.models import Model, predictor_for

_LEAST_CHANCE = 1e-300


@dataclass(frozen=True)
class ClosedForm(Result):
    """The formula with the fewest numbers that fits a model.

    Attributes:
        formula: One line, with the fitted numbers.
        description: The same in plain words.
        explained: The share of the model that it explains, on held-out data of every kind.
        unexplained: KL(formula || model) in nats, on the held-out half of the batch.
        null: The same for the uniform law.
        numbers: Every number of the formula but the tables' cells, by name.
        weights: Each counter's part in the law. "prior" is that of a memorised law.
        betas: For each counter, how strictly it matches at each lag.
        by_distance: What a match weighs when it is 0, 1, ... tokens back; empty with no counter.
        alpha: The counts' smoothing; None if nothing is counted.
        discount: The factor for each token of distance that gives this memory; None likewise.
        memory: How many tokens it counts, in effect; None if it forgets nothing.
        prior: The law after each context, before anything is counted.
        prior_lags: The lags of that context.
    """

    formula: str
    description: str
    explained: Estimate | None
    unexplained: Estimate
    null: Estimate
    numbers: Mapping[str, Estimate] = field(repr=False)
    weights: Mapping[str, Estimate] = field(repr=False)
    betas: Mapping[str, Mapping[int, Estimate]] = field(repr=False)
    by_distance: tuple[float, ...] = field(repr=False)
    alpha: Estimate | None
    discount: Estimate | None
    memory: Estimate | None
    prior: Mapping[tuple[str, ...], tuple[Estimate, ...]] = field(repr=False)
    prior_lags: Lags = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """One row for each number."""
        rows: dict[str, Estimate | None] = {f"weight of {k}": w for k, w in self.weights.items()}
        rows |= {"alpha": self.alpha, "discount": self.discount, "memory": self.memory}
        rows |= self.numbers
        for context, law in self.prior.items():
            after = f" after {' '.join(context)}" if context else ""
            rows |= {f"prior of {s}{after}": p for s, p in zip(self.labels, law, strict=True)}
        rows |= {"explained": self.explained, "unexplained": self.unexplained, "null": self.null}
        return pd.DataFrame({"parameter": name, **columns(each)} for name, each in rows.items())


@probe
def closed_form(model: Model, batch: Batch, *, max_order: int | None = None) -> ClosedForm:
    """Fit a small, readable formula to the model, and measure how much it leaves out.

    It is the formula that `algorithm` tries, fitted on half of the batch and on fresh chains.

    Args:
        model: Any model from token ids to logits.
        batch: At least 4 sequences; a few hundred is usual.
        max_order: The last lag at which a counter may match; by default half the length, up to 64.

    Returns:
        A `ClosedForm`. It describes the model only as far as `explained` is near 1.
    """
    check_can_halve(batch)
    if max_order is not None and max_order < 0:
        raise InputError(f"max_order must not be negative, but is {max_order}.")
    return form_of(Rivals.of(predictor_for(model, batch), batch, last_lag=max_order))


def form_of(rivals: Rivals) -> ClosedForm:
    """The rivals' formula, as a result."""
    reading = rivals.reading
    formula = reading.formula
    batch = rivals.batch
    law = torch.from_numpy(rivals.formula.laws[0])
    log_probs = torch.from_numpy(rivals.formula.trials[0].law).clamp(min=_LEAST_CHANCE).log()
    uniform = torch.full_like(law, 1 / batch.states)
    counts = bool(formula.counters)
    alpha, discount = reading.estimates(_alpha_and_discount, 0)
    if reading.memory is not None:
        discount = _discount_with(reading.memory)
    prior_lags = _prior_lags(formula, batch.states)
    return ClosedForm(
        formula=written(formula, batch.states),
        description=describe(reading),
        explained=rivals.formula.explained,
        unexplained=mean(mean_divergence(law, log_probs)),
        null=mean(mean_divergence(uniform, log_probs)),
        numbers=_numbers(reading),
        weights=_weights(reading, max((batch.order or 0) + 1, 2)),
        betas={name: _betas(reading, counter) for counter, name in _names(reading).items()},
        by_distance=tuple(reading.by_distance(batch.length).tolist()) if counts else (),
        alpha=alpha if counts else None,
        discount=discount if counts else None,
        memory=reading.memory,
        prior=_prior(reading, prior_lags, batch.labels),
        prior_lags=prior_lags,
        labels=batch.labels,
    )


def _alpha_and_discount(formula: Formula) -> Float[np.ndarray, " 2"]:
    return np.exp([formula["log_alpha"], -formula["decay"]])


def _discount_with(memory: Estimate) -> Estimate:
    """The plain discount that has this memory, whatever the shape of the forgetting."""
    return Estimate(*(1 - 1 / max(each, 1) for each in (memory.value, memory.low, memory.high)))


def _names(reading: Reading) -> dict[int, str]:
    return {counter: name_counter(lags) for counter, lags in reading.counters.items()}


def _betas(reading: Reading, counter: int) -> dict[int, Estimate]:
    lags = reading.formula.betas(counter)
    return {lag: reading.estimate(Number("beta", counter, (lag,))) for lag in lags}


def _numbers(reading: Reading) -> dict[str, Estimate]:
    names = _names(reading)
    found = {}
    for number in sorted(reading.formula.numbers):
        if number.name not in (*TABLES, "weight", "log_alpha"):
            name = number.name.replace("_", " ")
            if number.lags:
                name += f" at lag {number.lags[0]}"
            if number.name == "beta" and len(names) > 1:
                name += f" of {names[number.part]}"
            found[name] = reading.estimate(number)
    return found


def _weights(reading: Reading, highest_order: int) -> dict[str, Estimate]:
    """The plain counters that it lacks are listed too, with no weight."""
    names = _names(reading)
    plain = [name_counter(first_lags(order)) for order in range(highest_order + 1)]
    listed = list(dict.fromkeys([*plain, *names.values()]))

    def weights(formula: Formula) -> list[float]:
        found = dict.fromkeys(listed, 0.0)
        for counter, name in names.items():
            found[name] += formula.shares[counter] * (1 - formula["table_share"])
        return [*found.values(), 1 - sum(found.values())]

    return dict(zip([*listed, "prior"], reading.estimates(weights, 0, 1), strict=True))


def _prior_lags(formula: Formula, states: int) -> Lags:
    """Those of its widest table, or else of the current token, if there is room to list them."""
    read = [each.lags for each in formula.lookups if each.name != "echo" or not formula.counters]
    options = [*sorted(read, key=len, reverse=True), (1,)]
    return next((lags for lags in options if states ** (len(lags) + 1) <= MAX_PRIOR_CELLS), ())


def _prior(
    reading: Reading, lags: Lags, labels: tuple[str, ...]
) -> dict[tuple[str, ...], tuple[Estimate, ...]]:
    states = len(labels)
    cells = reading.estimates(partial(_law_before_counts, lags, states), 0, 1)
    rows = (tuple(cells[start : start + states]) for start in range(0, len(cells), states))
    return dict(zip(product(labels, repeat=len(lags)), rows, strict=True))


def _law_before_counts(
    lags: Lags, states: int, formula: Formula
) -> Float[np.ndarray, "context state"]:
    elsewhere = [each for each in formula.lookups if not set(each.lags) <= set(lags)]
    idle = [Number(name) for name in ("unigram_weight", "growth")]
    bare = formula.without([*elsewhere, *idle]).with_exact({Number("start"): np.inf})
    return law_of_formula(bare, states, sequences_ending_in(states, lags))[:, -1]
