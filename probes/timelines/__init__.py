"""Probes over checkpoints: the phases of training, and when each head formed."""

from probes.timelines.transitions import (
    CheckpointScores,
    Timeline,
    by_step,
    score_checkpoint,
    timeline_of,
    transitions,
)
