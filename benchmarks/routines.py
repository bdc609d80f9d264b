"""Where a compiled training step spends its time: the profile behind the ratios of `speed`."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.speed import TARGETS, milliseconds, sampler, workload
from interp import models
from interp.training.backends import FlatWeights
from interp.training.backends.cpu import CpuBackend
from interp.training.backends.cpu.program import Op, replay

_GROUPS = {
    "attention, forward": {Op.ATTEND},
    "attention, backward": {Op.ATTEND_BACKWARD},
    "linear maps": {Op.LINEAR, Op.LINEAR_BACKWARD},
    "layer norms": {Op.NORM, Op.NORM_BACKWARD},
}
_GROUPS["the rest"] = set(Op).difference(*_GROUPS.values())


def profile_table() -> pd.DataFrame:
    """Percent of the routines' time on one thread. Each group is replayed without the others."""
    return pd.DataFrame({name: _profile(name) for name in TARGETS})


def _profile(name: str) -> dict[str, float]:
    plan = workload(name)
    backend = CpuBackend(FlatWeights(models.build(plan.model_spec)), plan.model_spec.length, None)
    tokens = sampler(plan)()
    backend.logits(tokens[:1, :-1])
    ((program,),) = backend._tape.stages

    def alone(ops: set[Op]) -> None:
        kept = np.isin(program[0], list(ops))
        replay(*(each[kept] for each in program), backend._memories[0], tokens.numpy())

    times = milliseconds({group: partial(alone, ops) for group, ops in _GROUPS.items()})
    return {group: 100 * time / sum(times.values()) for group, time in times.items()}
