"""Measurements of whether a model uses what its hidden states hold."""

from typing import Any

import probes
from interp.analysis import hidden
from interp.analysis.budget import FEWEST_STEERED, STEERED_SITES, STEERED_TOKENS
from interp.analysis.measurement import Analysis, left_out_if_out_of_scope, measurement
from probes import Batch
from probes.models import Predictor
from probes.readouts import SteeringResult


def _steered(model: Predictor, analysis: Analysis, batch: Batch, **target: Any) -> SteeringResult:
    has_few_sites = len(analysis[hidden.sites].layers) <= STEERED_SITES
    each_site = has_few_sites and not analysis.budget.is_large
    if model.gains_from_threads:
        batch = batch[: max(FEWEST_STEERED, STEERED_TOKENS // batch.length)]
    with left_out_if_out_of_scope():
        return probes.steering(model, batch, each_site=each_site, **target)


@measurement("steering along the belief", needs=[hidden.belief_batch, hidden.sites])
def along_belief(model: Predictor, analysis: Analysis) -> SteeringResult:
    """Whether the predictions follow an edit along the source's belief."""
    return _steered(model, analysis, analysis[hidden.belief_batch])


@measurement("steering along the counts", needs=[hidden.counts, hidden.sites])
def along_counts(model: Predictor, analysis: Analysis) -> SteeringResult:
    """Whether those of a counter that has no attention follow an edit along its table."""
    lags = analysis[hidden.counts].lags
    return _steered(model, analysis, analysis.training_batch, counts=lags)
