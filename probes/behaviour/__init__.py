"""Probes of what a model predicts. They need only a `Predictor`."""

from probes.behaviour.algorithms import AlgorithmResult, algorithm
from probes.behaviour.blends import POOR_FIT, Blend, BlendResult, blend
from probes.behaviour.formulas import ClosedForm, closed_form
from probes.behaviour.phases import Phase, Transition, crossing, find_phases
from probes.behaviour.soft_matching import SoftForm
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
from probes.behaviour.unseen_chains import first_lags, fresh_chains
from probes.behaviour.verdicts import COUNTING, TABLE

__all__ = [
    "COUNTING",
    "POOR_FIT",
    "TABLE",
    "AlgorithmResult",
    "Blend",
    "BlendResult",
    "ClosedForm",
    "Distances",
    "Phase",
    "SoftForm",
    "StrategyResult",
    "Transition",
    "algorithm",
    "blend",
    "closed_form",
    "closest",
    "crossing",
    "distances",
    "estimated",
    "find_phases",
    "first_lags",
    "fresh_chains",
    "losses_by_position",
    "score_strategies",
    "strategy",
]
