"""The changes of the closest strategy, for the marks on the slider."""

from typing import Any

from interp.analysis import Analysis, Checkpoints, history
from interp.figures.attention_view import slider_marks
from probes.core import one_thread
from probes.models import predictor_for
from probes.timelines import CheckpointScores


class TransitionSearch:
    """The report's timeline, one checkpoint a request, so that the page answers meanwhile."""

    def __init__(self, analysis: Analysis, checkpoints: Checkpoints) -> None:
        self._analysis = analysis
        self._checkpoints = checkpoints
        self._scores: dict[int, CheckpointScores] = {}

    @one_thread()
    def advance(self) -> list[dict[str, Any]] | None:
        """Score one more checkpoint. It gives the marks once all are scored, and None till then."""
        analysis = self._analysis
        if left := [step for step in analysis.steps if step not in self._scores]:
            model = predictor_for(self._checkpoints.at(left[0]), analysis.batch)
            self._scores[left[0]] = history.checkpoint_scores.function(model, analysis)
            return None
        scored = analysis.with_results({history.checkpoint_scores: self._scores})
        timeline = history.timeline.function(self._checkpoints.last, scored)
        return slider_marks(timeline.transitions, analysis.steps)
