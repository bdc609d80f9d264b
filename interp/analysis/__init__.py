"""Runs the probes that a model supports, over checkpoints and runs. It knows no figures."""

from interp.analysis.across_runs import Comparison, compare, record_attention, timeline
from interp.analysis.attention_records import (
    AttentionRecord,
    Patterns,
    top_heads,
    window_starts,
    windows_of,
)
from interp.analysis.effort import FEW_TOKENS, KEPT_HEADS, KEPT_WINDOW, UNSEEN_POOLS, held_out
from interp.analysis.history import History
from interp.analysis.insides import CARRIERS, INSIDES
from interp.analysis.latents import batch_for_beliefs, is_from_a_pool
from interp.analysis.probing import Analysis, analyse
