"""Probes of what a model predicts. They need only a `Predictor`."""

from probes.behaviour.formulas import ClosedForm, closed_form
from probes.behaviour.phases import Phase, Transition, crossing, find_phases
from probes.behaviour.strategies import (
    Distances,
    StrategyResult,
    closest,
    distances,
    estimated,
    losses_by_position,
    score_strategies,
    strategy,
)

__all__ = [
    "ClosedForm",
    "Distances",
    "Phase",
    "StrategyResult",
    "Transition",
    "closed_form",
    "closest",
    "crossing",
    "distances",
    "estimated",
    "find_phases",
    "losses_by_position",
    "score_strategies",
    "strategy",
]
