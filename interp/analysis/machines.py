"""Measurements of the hidden machine that a model believes in, and of when it learnt each state."""

from collections.abc import Sequence

import numpy as np

import probes
from interp.analysis import behaviour
from interp.analysis.measurement import (
    Analysis,
    left_out,
    left_out_if_out_of_scope,
    measurement,
    measurement_by_step,
    not_applicable,
)
from interp.sources import HiddenSource
from probes.behaviour import MachineResult, SeparationResult
from probes.models import Predictor

_MOST_STEPS = 32


@measurement("hidden machine", needs=[behaviour.algorithm])
def machine(model: Predictor, analysis: Analysis) -> MachineResult:
    """On a hidden chain, or if nothing else explains the model. Inferring a source also sets it."""
    is_unexplained = analysis[behaviour.algorithm].kind == "unexplained"
    if not (is_unexplained or isinstance(analysis.source, HiddenSource)):
        raise not_applicable("The source is no hidden chain, and the model has a plainer account.")
    if analysis.budget.is_large:
        raise left_out("For a model this large, it is looked for only with --only machine.")
    return _recovered(model, analysis)


@measurement("hidden machine", needs=[machine])
def requested_machine(model: Predictor, analysis: Analysis) -> MachineResult:
    """The same for any model and source, if the user asks."""
    return analysis.get(machine) or _recovered(model, analysis)


def _recovered(model: Predictor, analysis: Analysis) -> MachineResult:
    with left_out_if_out_of_scope():
        return probes.machine(model, analysis.batch)


def _separation_steps(analysis: Analysis) -> Sequence[int]:
    if not isinstance(analysis.source, HiddenSource):
        raise not_applicable("The source is no hidden chain.")
    count = 1 if analysis.budget.is_large else _MOST_STEPS
    places = np.linspace(len(analysis.steps) - 1, 0, count).round().astype(int)
    return [analysis.steps[place] for place in np.unique(places)]


@measurement_by_step("separation of hidden states", _separation_steps)
def separations(model: Predictor, analysis: Analysis) -> SeparationResult:
    """Which of the source's hidden states the model tells apart, over the checkpoints."""
    with left_out_if_out_of_scope():
        return probes.separation(model, analysis.batch)
