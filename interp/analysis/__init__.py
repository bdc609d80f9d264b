"""Measuring a model: each measurement once, over its checkpoints. It knows nothing of figures.

The built-in measurements are in `behaviour`, `mechanism`, `grouping`, `history`, `takeovers`,
`hidden`, `machines` and `steering`.
"""

from interp.analysis.attention import (
    AttentionRecord,
    Glimpse,
    Patterns,
    viewed_sequences,
    window_starts,
    windows_of,
)
from interp.analysis.batches import batch_for_beliefs, held_out
from interp.analysis.budget import FEW_TOKENS, KEPT_HEADS, KEPT_WINDOW
from interp.analysis.checkpoints import Checkpoints
from interp.analysis.comparing import Comparison, compare
from interp.analysis.measurement import Analysis, Measurement, NotMeasured, NotYetMeasured, Skipped
from interp.analysis.mechanism import top_heads
from interp.analysis.over_training import record_attention, timeline
from interp.analysis.preparing import prepare, with_training_source
from interp.analysis.scheduling import measure
from interp.analysis.user_probes import Probes, UserProbe, named_probes
