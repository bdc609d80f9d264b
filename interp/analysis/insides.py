"""Running the mechanistic probes, and noting each one that the model cannot take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import probes
from interp.analysis.attention_records import top_heads
from interp.analysis.effort import LARGE_STATES, Effort
from interp.analysis.setting import Setting
from probes import Batch
from probes.causal import CircuitResult, RelianceResult
from probes.core import Note, OutOfScope, iid_tokens
from probes.heads import CarriersResult, CountingResult, InductionResult, TokenTables, classify
from probes.models import Inspectable, Predictor

R = TypeVar("R")

INSIDES = "insides"
"""The topic of the note that says why a model got the behavioural probes alone."""

CARRIERS = "search for carriers"


@dataclass(frozen=True)
class Insides:
    """What the probes found inside the model. A note says why any of them is None."""

    induction: InductionResult | None = None
    carriers: CarriersResult | None = None
    reliance: RelianceResult | None = None
    counting: CountingResult | None = None
    circuit: CircuitResult | None = None
    tables: Sequence[TokenTables] | None = None


def unless_refused(
    notes: list[Note], topic: str, probe: Callable[[], R], prominent: bool = True
) -> R | None:
    try:
        return probe()
    except OutOfScope as reason:
        notes.append(Note(f"The {topic} is left out. {reason}", topic, prominent))
        return None


def look_inside(model: Inspectable, setting: Setting, effort: Effort, notes: list[Note]) -> Insides:
    batch = setting.batch

    def first(count: int | None) -> Batch:
        return batch if count is None else batch[:count]

    def find_carriers() -> CarriersResult:
        if effort.is_large:
            raise OutOfScope("The model is too large for a report to patch every head.")
        return probes.carriers(model, setting.home)

    if effort.is_large:
        notes.append(effort.note(len(model.heads)))
    try:
        heads = probes.induction(
            model,
            first(effort.for_ablation),
            sequences=effort.for_patterns,
            candidates=effort.ablated_heads,
        )
    except OutOfScope as reason:
        notes.append(Note(f"{reason} Heads, paths and circuits are left out.", INSIDES))
        return Insides()
    reliance = unless_refused(
        notes, "reliance on paths", lambda: probes.reliance(model, first(effort.for_reliance))
    )
    notes += reliance.notes if reliance else ()
    return Insides(
        induction=heads,
        carriers=unless_refused(notes, CARRIERS, find_carriers, prominent=not effort.is_large),
        reliance=reliance,
        counting=unless_refused(
            notes, "test of counting", lambda: _counting(model, batch, heads, effort)
        ),
        tables=unless_refused(
            notes, "table of tokens", lambda: _tables(model, batch, heads, effort), prominent=False
        ),
    )


def find_circuit(model: Predictor, batch: Batch) -> CircuitResult | None:
    return probes.circuit(model, batch) if isinstance(model, Inspectable) else None


def _check_affordable(batch: Batch, effort: Effort) -> None:
    if effort.is_large and batch.states > LARGE_STATES:
        raise OutOfScope(f"For a large model, a report takes up to {LARGE_STATES} states.")


def _counting(
    model: Inspectable, batch: Batch, heads: InductionResult, effort: Effort
) -> CountingResult:
    if effort.for_tables is None:
        return probes.counting(model, batch)
    _check_affordable(batch, effort)
    tokens = iid_tokens(batch.states, effort.for_tables, batch.length, 0)
    return classify(model, tokens, [heads.best] if heads.best else [])


def _tables(
    model: Inspectable, batch: Batch, heads: InductionResult, effort: Effort
) -> list[TokenTables]:
    _check_affordable(batch, effort)
    return [
        probes.token_tables(model, batch, head, sequences=effort.for_tables)
        for head in top_heads(heads, effort.tabled_heads)
    ]
