"""Measurements of the last checkpoint's insides: its heads, paths and circuit."""

import probes
from interp.analysis.budget import LARGE_STATES
from interp.analysis.measurement import Analysis, left_out, left_out_if_out_of_scope, measurement
from probes import Batch
from probes.causal import CircuitResult, RelianceResult
from probes.core import Note, OutOfScope
from probes.heads import (
    CarriersResult,
    CountingResult,
    HeadResult,
    InductionResult,
    TokenTables,
    classify_heads,
)
from probes.models import Inspectable

NO_HEADS = "The model has no attention heads."


def top_heads(result: InductionResult, count: int) -> list[HeadResult]:
    """The best head and those of most effect, in the model's order."""
    ranked = sorted(result, key=lambda head: (head is not result.best, -head.effect, -head.order))
    return sorted(ranked[:count], key=lambda head: head.id)


def _first(batch: Batch, count: int | None) -> Batch:
    """With no count it is the batch itself, since a copy would not share its cached passes."""
    return batch if count is None else batch[:count]


def _induction_notes(analysis: Analysis) -> list[Note]:
    budget = analysis.budget
    notes = list(analysis[induction].notes)
    if not budget.is_large:
        return notes
    text = (
        f"The model is large. All {len(analysis[induction].heads)} heads' patterns are scored, but "
        f"only the top {budget.ablated_heads} candidates are ablated, on {budget.for_ablation} "
        "sequences, and no carriers are sought."
    )
    return [*notes, Note(text)]


@measurement("search for induction heads", needs_heads=True, notes=_induction_notes)
def induction(model: Inspectable, analysis: Analysis) -> InductionResult:
    """Each head's pattern, and the effect of cutting it."""
    budget = analysis.budget
    batch = _first(analysis.batch, budget.for_ablation)
    return probes.induction(
        model, batch, sequences=budget.for_patterns, candidates=budget.ablated_heads
    )


def _reliance_notes(analysis: Analysis) -> list[Note]:
    notes = list(analysis[reliance].notes)
    if count := analysis.budget.for_reliance:
        notes.insert(0, Note(f"The model is large, so reliance is measured on {count} sequences."))
    return notes


@measurement("reliance on paths", needs_heads=True, notes=_reliance_notes)
def reliance(model: Inspectable, analysis: Analysis) -> RelianceResult:
    """How much each layer needs its attention and its skip path."""
    return probes.reliance(model, _first(analysis.batch, analysis.budget.for_reliance))


@measurement("search for carriers", needs_heads=True)
def carriers(model: Inspectable, analysis: Analysis) -> CarriersResult:
    """The heads that carry the counts, found by patching."""
    if analysis.budget.is_large:
        raise left_out("The model is too large for a report to patch every head.")
    return probes.carriers(model, analysis.training_batch)


@measurement("test of counting", needs=[induction], needs_heads=True)
def counting(model: Inspectable, analysis: Analysis) -> CountingResult:
    """Whether each matching head counts or copies; in a large model, only the best head."""
    batch = analysis.batch
    best = analysis[induction].best
    if analysis.budget.for_tables is None:
        return probes.counting(model, batch)
    return classify_heads(model, batch, [best] if best else [], analysis.budget.for_tables)


@measurement("table of tokens", needs=[induction], needs_heads=True)
def token_tables(model: Inspectable, analysis: Analysis) -> list[TokenTables]:
    """The QK and OV tables of the heads of most effect."""
    budget = analysis.budget
    heads = top_heads(analysis[induction], budget.tabled_heads)
    if not heads:
        raise left_out(NO_HEADS)
    if budget.is_large and analysis.batch.states > LARGE_STATES:
        raise left_out(f"For a large model, a report takes up to {LARGE_STATES} states.")
    with left_out_if_out_of_scope():
        return [
            probes.token_tables(model, analysis.batch, head, sequences=budget.for_tables)
            for head in heads
        ]


@measurement("circuit", needs_heads=True, runs_apart=True)
def circuit(model: Inspectable, analysis: Analysis) -> CircuitResult:
    """The fewest heads, MLPs and edges that still behave as the model does."""
    try:
        known = model.decomposable()
    except OutOfScope as reason:
        raise left_out(f"The circuit is left out. {reason}") from None
    return probes.circuit(known, analysis.batch)
