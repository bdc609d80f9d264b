"""Where a compiled training step spends its time: the profile behind the ratios of `speed`."""

from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks.speed import TARGETS, sampler, workload
from interp import models
from interp.training.backends import FlatWeights
from interp.training.backends.cpu import CpuBackend
from interp.training.backends.cpu.program import Op, replay

_GROUPS = {
    "attention, forward": {Op.ATTEND, Op.ATTEND_TOKENS},
    "attention, backward": {Op.ATTEND_BACKWARD, Op.ATTEND_TOKENS_BACKWARD},
    "linear maps": {Op.LINEAR, Op.LINEAR_BACKWARD},
    "layer norms": {Op.NORM, Op.NORM_BACKWARD},
}
_GROUPS["the rest"] = set(Op).difference(*_GROUPS.values())

_ROUNDS = 50


def profile_table() -> pd.DataFrame:
    """Percent of the routines' time on one thread. Calls are timed one by one, in their order."""
    return pd.DataFrame({name: _profile(name) for name in TARGETS})


def _profile(name: str) -> dict[str, float]:
    plan = workload(name)
    backend = CpuBackend(FlatWeights(models.build(plan.model_spec)), plan.model_spec.length, None)
    tokens = sampler(plan)()[:1]
    backend.logits(tokens[:, :-1])
    ((program,),) = backend._tape.stages

    def seconds(calls: slice) -> float:
        arguments = *(each[calls] for each in program), backend._memories[0], tokens.numpy()
        start = perf_counter()
        replay(*arguments)
        return perf_counter() - start

    # The first has no call, and so shows what Python adds to each.
    calls = [slice(0), *(slice(index, index + 1) for index in range(len(program[0])))]
    medians = np.median([[seconds(call) for call in calls] for _ in range(_ROUNDS)], axis=0)
    times = medians[1:] - medians[0]
    shares = 100 * times / times.sum()
    return {group: shares[np.isin(program[0], list(ops))].sum() for group, ops in _GROUPS.items()}
