"""Many machines give one process. This chooses the plainest, and writes it down."""

import numpy as np
from jaxtyping import Float
from scipy.sparse.csgraph import connected_components

from probes.behaviour.machines.automaton import Machine
from probes.behaviour.machines.fitting import ANY, Fit, Form, fit
from probes.behaviour.trials import Trial

_UNITS = 10**5
_STEPS = 1000
_STARTS = 6
_SPARSITY = 1e-3


def plainest(best: Fit, trial: Trial, seed: int) -> tuple[Machine, Form]:
    """If it does as well: one that emits from its states, or else has few moves; and is stationary.

    Its chances are rounded as `spec` writes them.
    """
    bar = _as_good_as(best.left)
    machine, form = _emitting_from_states(best.machine, trial, bar, seed)
    if form == ANY:
        sparse = fit(machine, trial, _STEPS, sparsity=_SPARSITY / machine.size).machine
        machine = _if_as_good(fit(sparse, trial, _STEPS), bar) or machine
    stationary_form = Form(form.emits_from_state, is_stationary=True)
    stationary = _if_as_good(fit(machine, trial, _STEPS, stationary_form), bar)
    if stationary is not None and _is_in_one_piece(_rounded(stationary)):
        return _rounded(stationary).in_order(), stationary_form
    return _rounded(machine).in_order(), form


def _as_good_as(left: float) -> float:
    """Spare numbers can fit the noise of training, which is about a thousandth of a good model."""
    return max(1.5 * left, min(10 * left, 1e-3), 1e-6)


def _if_as_good(found: Fit, bar: float) -> Machine | None:
    return found.machine if found.left <= bar else None


def _emitting_from_states(
    machine: Machine, trial: Trial, bar: float, seed: int
) -> tuple[Machine, Form]:
    """That form is one of a kind, but for the order of its states, so it can be read as it is."""
    form = Form(emits_from_state=True)
    rng = np.random.default_rng(seed)
    others = [Machine.random(rng, machine.size, trial.states) for _ in range(_STARTS)]
    for start in [machine.loosened(0.01), *others]:
        if found := _if_as_good(fit(start, trial, _STEPS, form), bar):
            return found, form
    return machine, ANY


def _is_in_one_piece(machine: Machine) -> bool:
    return connected_components(machine.matrices.sum(0), connection="strong")[0] == 1


def _rounded(machine: Machine) -> Machine:
    rows = machine.matrices.transpose(1, 0, 2)
    matrices = _rounded_laws(rows.reshape(machine.size, -1)).reshape(rows.shape).transpose(1, 0, 2)
    return Machine(_rounded_laws(machine.start[None])[0], np.ascontiguousarray(matrices))


def _rounded_laws(laws: Float[np.ndarray, "row outcome"]) -> Float[np.ndarray, "row outcome"]:
    units = (laws * _UNITS).round()
    units[np.arange(len(units)), units.argmax(1)] += _UNITS - units.sum(1)
    return units / _UNITS


def spec(machine: Machine, form: Form) -> str:
    """The machine as a source, for `interp.source` and `--source`."""
    written = f"hmm:matrices={_written(machine.matrices)}"
    return written if form.is_stationary else f"{written},start={_written(machine.start)}"


def _written(chances: Float[np.ndarray, "..."]) -> str:
    if chances.ndim == 0:
        return np.format_float_positional(float(chances), trim="-")
    return f"[{','.join(map(_written, chances))}]"
