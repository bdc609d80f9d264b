"""Measurements of what the last checkpoint predicts."""

from contextlib import suppress

import pandas as pd

import probes
from interp.analysis.measurement import Analysis, measurement
from probes import Estimate
from probes.behaviour import AlgorithmResult, StrategyResult, losses_by_position
from probes.causal import Ablator, nodes_of
from probes.core import LossGain, OutOfScope
from probes.models import Decomposable, Predictor


@measurement("verdict on the algorithm")
def algorithm(model: Predictor, analysis: Analysis) -> AlgorithmResult:
    """The kind of algorithm, judged on fresh chains and the training source."""
    return probes.algorithm(model, analysis.training_batch, sequences=analysis.budget.for_algorithm)


@measurement("comparison with strategies")
def strategy(model: Predictor, analysis: Analysis) -> StrategyResult:
    """The distance from each reference strategy."""
    return probes.strategy(model, analysis.batch)


@measurement("gain in loss")
def loss_gain(model: Predictor, analysis: Analysis) -> Estimate:
    """How far the loss is below that of the best constant prediction."""
    if isinstance(model, Decomposable):
        # This is a report's first pass over the batch, so it also takes the means that cuts need.
        with suppress(OutOfScope):
            Ablator(model, analysis.batch, nodes_of(model))
    return LossGain(analysis.batch, model.log_probs(analysis.batch.tokens)).estimate


@measurement("loss by position")
def losses(model: Predictor, analysis: Analysis) -> pd.DataFrame:
    """The loss of the model and of each strategy at each position."""
    return losses_by_position(analysis.batch, model.log_probs(analysis.batch.tokens))
