"""Probes of what a model predicts. They need only a `Predictor`."""

from probes.behaviour.algorithm import AlgorithmResult, algorithm
from probes.behaviour.blend import POOR_FIT, Blend, BlendResult, blend
from probes.behaviour.closed_form import ClosedForm, closed_form
from probes.behaviour.copying import Copying
from probes.behaviour.generation import on_prefixes, own_samples
from probes.behaviour.machine import MachineResult, machine
from probes.behaviour.machines.size import MOST_STATES
from probes.behaviour.phases import Phase, Transition, crossing, find_phases
from probes.behaviour.refutation import Counterexample
from probes.behaviour.rivals import COPIER, FORMULA, TABLE
from probes.behaviour.separation import TOLD_APART, SeparationResult, separation
from probes.behaviour.strategy import (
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
from probes.behaviour.unseen_pools import UNSEEN_POOLS
