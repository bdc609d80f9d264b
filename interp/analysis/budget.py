"""Budgets: how many sequences, heads and checkpoints the analysis spends its time on."""

from dataclasses import dataclass

from probes.core import FEWEST_BY_DEFAULT
from probes.models import Inspectable, Predictor

LARGE_WEIGHTS = 10_000_000
LARGE_HEADS = 48
LARGE_LENGTH = 128
"""The length for a large model in memory, whose whole context would take too long."""

LARGE_STATES = 8
"""Token tables cost a large model one pass for each state."""

FEW_TOKENS = 3200
"""For what is run many times: reliance at each key step, and the explorer's means."""

BELIEF_TOKENS = 20_000
BELIEF_STEPS = 5
KEY_STEPS = 12

STEERED_SITES = 8
"""A model that has more sites, or is large, is steered only at all of them at once."""

STEERED_TOKENS = 8192
FEWEST_STEERED = 64
"""How many tokens, and at least how many sequences, a model with slow passes is steered on."""

# How much attention is kept for the viewer.
KEPT_HEADS = 8
KEPT_SEQUENCES = 3
KEPT_WINDOW = 64
KEPT_GROUPS = 6
"""With groups, a sequence is kept of each, up to this many."""

AVERAGED_GROUPS = 16
AVERAGED_SEQUENCES = 64
"""The viewer has the mean attention of this many groups, on up to so many sequences of each."""

_LARGE_TOKENS = 6_400


@dataclass(frozen=True)
class Budget:
    """How many sequences or heads each probe gets. None is all of them, or the probe's default."""

    is_large: bool = False
    sequences: int | None = None
    for_algorithm: int | None = None
    for_patterns: int | None = None
    for_ablation: int | None = None
    for_reliance: int | None = None
    for_tables: int | None = None
    ablated_heads: int | None = None
    tabled_heads: int = 4


def is_large(model: Inspectable) -> bool:
    """Whether probing every head on a full batch would take too long."""
    return model.layer_weight_count > LARGE_WEIGHTS or len(model.heads) > LARGE_HEADS


def budget_for(model: Predictor, length: int, sequences: int | None) -> Budget:
    """The budget of a report. `sequences` is the size of the batch, if the user chose one."""
    if not (isinstance(model, Inspectable) and is_large(model)):
        return Budget(sequences=sequences)
    # The circuit is measured on half of the batch.
    count = sequences or min(max(_LARGE_TOKENS // length, 2 * FEWEST_BY_DEFAULT), 64)
    half = min(count, max(count // 2, FEWEST_BY_DEFAULT))
    quarter = min(count, max(count // 4, FEWEST_BY_DEFAULT))
    return Budget(
        is_large=True,
        sequences=count,
        for_algorithm=max(half, 16),
        for_patterns=max(half, 16),
        for_ablation=half,
        for_reliance=quarter,
        for_tables=max(count // 8, 8),
        ablated_heads=min(8, len(model.heads)),
        tabled_heads=1,
    )
