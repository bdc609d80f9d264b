"""Runs the probes that a model supports, over checkpoints and runs. It knows no figures."""

from interp.analysis.across_runs import Comparison, compare, record_attention, timeline
from interp.analysis.attention_records import (
    AttentionRecord,
    Patterns,
    notable,
    window_starts,
    windows_of,
)
from interp.analysis.effort import FEW_TOKENS, KEPT_HEADS, KEPT_WINDOW, UNSEEN_POOLS, held_out
from interp.analysis.history import History
from interp.analysis.insides import CARRIERS, INSIDES
from interp.analysis.latents import batch_for_beliefs, is_from_a_pool
from interp.analysis.probing import Analysis, analyse

__all__ = [
    "CARRIERS",
    "FEW_TOKENS",
    "INSIDES",
    "KEPT_HEADS",
    "KEPT_WINDOW",
    "UNSEEN_POOLS",
    "Analysis",
    "AttentionRecord",
    "Comparison",
    "History",
    "Patterns",
    "analyse",
    "batch_for_beliefs",
    "compare",
    "held_out",
    "is_from_a_pool",
    "notable",
    "record_attention",
    "timeline",
    "window_starts",
    "windows_of",
]
