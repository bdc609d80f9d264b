"""What a model makes of a source that hides something: its beliefs, and a pool's algorithms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import probes
from interp.analysis.effort import BELIEF_STEPS, BELIEF_TOKENS, Effort, for_checkpoints, held_out
from interp.analysis.insides import unless_refused
from interp.analysis.setting import Setting
from interp.sources import MarkovSource
from probes import Batch
from probes.behaviour import BlendResult
from probes.core import FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, Note
from probes.mechanism import BeliefsResult
from probes.models import Inspectable, Model, Predictor

BELIEFS = "read-out of beliefs"
_OF_A_POOL = (FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, POOL)


@dataclass(frozen=True)
class Latents:
    """Each is by step, and empty if it does not apply. Beliefs are read at a few steps only."""

    beliefs: Mapping[int, BeliefsResult] = field(default_factory=dict)
    blends: Mapping[int, BlendResult] = field(default_factory=dict)

    @property
    def last_beliefs(self) -> BeliefsResult | None:
        return self.beliefs[max(self.beliefs)] if self.beliefs else None

    @property
    def last_blend(self) -> BlendResult | None:
        return self.blends[max(self.blends)] if self.blends else None


def is_from_a_pool(batch: Batch) -> bool:
    return POOL in batch.strategies


def batch_for_beliefs(batch: Batch, source: Any) -> Batch:
    """A read-out has hundreds of weights, so short sequences are needed in greater numbers."""
    count = BELIEF_TOKENS // batch.length
    if count <= len(batch) or not isinstance(source, MarkovSource):
        return batch
    return held_out(source, batch.states, batch.length, count)


def look_for_latents(
    model: Predictor,
    model_at: Callable[[int], Model],
    steps: Sequence[int],
    setting: Setting,
    source: Any,
    effort: Effort,
    notes: list[Note],
) -> Latents:
    """`model` is the one at the last step."""
    blends, beliefs, batch = {}, None, setting.batch
    # What a model remembers is the pool that it was trained on, wherever it is probed.
    if pool := next(filter(is_from_a_pool, (setting.home, batch)), None):
        own = {name: law for name, law in pool.strategies.items() if name in _OF_A_POOL}
        few = for_checkpoints(replace(pool, strategies=own), len(steps))
        blends = {step: probes.blend(model_at(step), few) for step in steps}
    if batch.belief_function is not None and isinstance(model, Inspectable):

        def read() -> dict[int, BeliefsResult]:
            many = batch if effort.sequences else batch_for_beliefs(batch, source)
            return {step: probes.beliefs(model_at(step), many) for step in _spread(steps)}

        beliefs = unless_refused(notes, BELIEFS, read)
    return Latents(beliefs or {}, blends)


def _spread(steps: Sequence[int]) -> list[int]:
    """The first, the last, and a few between: more of them early, where most is learnt."""
    if len(steps) <= BELIEF_STEPS:
        return list(steps)
    places = np.linspace(0, 1, BELIEF_STEPS) ** 1.5 * (len(steps) - 1)
    return sorted({steps[round(place)] for place in places})
