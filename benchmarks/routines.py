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
    "attention, forward": [Op.ATTEND],
    "attention, backward": [Op.ATTEND_BACKWARD],
    "linear maps": [Op.LINEAR, Op.LINEAR_BACKWARD],
    "layer norms": [Op.NORM, Op.NORM_BACKWARD],
}


def profile_table() -> pd.DataFrame:
    """Percent of the routines' time on one thread. Each group is replayed without the others."""
    rest = [op for op in Op if not any(op in group for group in _GROUPS.values())]
    columns = {}
    for name in TARGETS:
        plan = workload(name)
        backend = CpuBackend(
            FlatWeights(models.build(plan.model_spec)), plan.model_spec.length, None
        )
        tokens = sampler(plan)()
        backend.logits(tokens[:1, :-1])
        ((program,),), memory, ids = backend._tape.stages, backend._memories[0], tokens.numpy()

        def alone(ops: list[Op], memory: np.ndarray, ids: np.ndarray, *program: np.ndarray) -> None:
            kept = np.isin(program[0], ops)
            replay(*(each[kept] for each in program), memory, ids)

        groups = (_GROUPS | {"the rest": rest}).items()
        times = milliseconds(
            {key: partial(alone, ops, memory, ids, *program) for key, ops in groups}
        )
        columns[name] = {key: 100 * time / sum(times.values()) for key, time in times.items()}
    return pd.DataFrame(columns)
