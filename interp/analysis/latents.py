"""What a model makes of a source that hides something: its beliefs, and a pool's algorithms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import probes
from interp.analysis.checkpoints import Checkpoints
from interp.analysis.effort import (
    BELIEF_STEPS,
    BELIEF_TOKENS,
    UNSEEN_POOLS,
    Effort,
    held_out,
)
from interp.analysis.insides import unless_refused
from interp.analysis.setting import Setting
from interp.sources import MarkovSource, Pool, within_limit
from probes import Batch
from probes.behaviour import BlendResult
from probes.core import FREQUENCY_INFERENCE, POOL, UNIGRAM_RETRIEVAL, Note, counted
from probes.models import Inspectable, Model
from probes.readouts import BeliefsResult
from probes.timelines import Timeline

BELIEFS = "read-out of beliefs"
_OF_A_POOL = (FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, POOL)


@dataclass(frozen=True)
class Latents:
    """Each is by step, and empty if it does not apply. Beliefs are read at a few steps only.

    `remembered_early`: it retrieved from its pool while it was still nearest to the null for that.
    """

    beliefs: Mapping[int, BeliefsResult] = field(default_factory=dict)
    blends: Mapping[int, BlendResult] = field(default_factory=dict)
    remembered_early: bool = False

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
    count = within_limit(BELIEF_TOKENS // batch.length, source, batch.length)
    if count <= len(batch) or not isinstance(source, MarkovSource):
        return batch
    return held_out(source, batch.states, batch.length, count)


def pool_of(setting: Setting) -> Batch | None:
    """What a model remembers is the pool that it was trained on, wherever it is probed."""
    pool = next(filter(is_from_a_pool, (setting.home, setting.batch)), None)
    if pool is None:
        return None
    own = {name: law for name, law in pool.strategies.items() if name in _OF_A_POOL}
    return replace(pool, strategies=own)


def read_beliefs(
    checkpoints: Checkpoints, batch: Batch, source: Any, effort: Effort, notes: list[Note]
) -> dict[int, BeliefsResult]:
    if batch.belief_function is None or not isinstance(checkpoints.last, Inspectable):
        return {}

    def read() -> dict[int, BeliefsResult]:
        many = batch if effort.sequences else batch_for_beliefs(batch, source)
        return checkpoints.measure(partial(probes.beliefs, batch=many), _spread(checkpoints.steps))

    return unless_refused(notes, BELIEFS, read) or {}


def remembers(model: Model, blend: BlendResult, pool: Pool, like: Batch) -> bool:
    """Whether the model retrieves from `pool`, given its `blend` on the batch `like` from there.

    A model that remembers nothing can get weight on retrieval too, if the pool's kernels happen to
    suit it. So the weight must also exceed what the model gets on pools that it has never seen.
    """
    weights = blend.source.weights
    if UNIGRAM_RETRIEVAL not in weights:
        return False
    own = weights[UNIGRAM_RETRIEVAL]

    def weight_on(other: int) -> float:
        unseen = pool.model_copy(update={"seed": pool.seed ^ other})
        batch = held_out(unseen, like.states, like.length, len(like))
        return probes.blend(model, batch).source.weights[UNIGRAM_RETRIEVAL].value

    others = counted("unseen pools", range(1, UNSEEN_POOLS + 1))
    return own.low > weights[FREQUENCY_INFERENCE].high and all(
        own.value > weight_on(other) for other in others
    )


def remembered_early(
    checkpoints: Checkpoints,
    timeline: Timeline,
    blends: Mapping[int, BlendResult],
    source: Any,
    like: Batch | None,
) -> bool:
    """Timid retrieval is nearest to its null, which is smoother; a blend can tell them apart."""
    if like is None or not isinstance(source, Pool):
        return False
    ends = [phase.end for phase in timeline.phases if phase.strategy == FREQUENCY_INFERENCE]
    return any(remembers(checkpoints.at(end), blends[end], source, like) for end in ends)


def _spread(steps: Sequence[int]) -> list[int]:
    """The first, the last, and a few between: more of them early, where most is learnt."""
    if len(steps) <= BELIEF_STEPS:
        return list(steps)
    places = np.linspace(0, 1, BELIEF_STEPS) ** 1.5 * (len(steps) - 1)
    return sorted({steps[round(place)] for place in places})
