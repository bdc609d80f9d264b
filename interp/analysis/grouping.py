"""Measurements that group the sequences by what the source hides."""

import probes
from interp.analysis.measurement import (
    Analysis,
    left_out_if_out_of_scope,
    measurement,
    not_applicable,
)
from probes.heads import SelectionResult
from probes.models import Inspectable


@measurement("search for heads that select", needs_heads=True)
def selection(model: Inspectable, analysis: Analysis) -> SelectionResult:
    """Each head's attention by group, and whether it chooses its lag in context."""
    if analysis.batch.groups is None:
        raise not_applicable("The source hides nothing by which to group attention.")
    with left_out_if_out_of_scope():
        return probes.selection(model, analysis.batch)
