"""Measurements of what is hidden: a model's states, a chain's beliefs, or a pool's kernel."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

import probes
from interp.analysis import behaviour, history
from interp.analysis.batches import batch_for_beliefs
from interp.analysis.budget import BELIEF_STEPS
from interp.analysis.measurement import (
    Analysis,
    left_out_if_out_of_scope,
    measurement,
    measurement_by_step,
    not_applicable,
)
from probes import Batch
from probes.behaviour import BlendResult
from probes.core import (
    FREQUENCY_INFERENCE,
    POOL,
    UNIGRAM_RETRIEVAL,
    MeanKernel,
    OutOfScope,
    iid_tokens,
)
from probes.models import Inspectable, Predictor, Sites, hidden_states_for
from probes.readouts import BeliefsResult, CountsResult

_POOL_STRATEGIES = (FREQUENCY_INFERENCE, UNIGRAM_RETRIEVAL, POOL)
_NO_POOL = "The source is no pool of chains."
_SEQUENCES_FOR_COUNTS = 1024

_pool_batches: WeakKeyDictionary[Batch, Batch] = WeakKeyDictionary()


@measurement("search for hidden states")
def sites(model: Predictor, analysis: Analysis) -> Sites:
    """The hidden states that can be read, and why any others cannot."""
    with left_out_if_out_of_scope():
        return hidden_states_for(model, analysis.batch).sites


@measurement("read-out of counts", needs=[behaviour.algorithm, sites])
def counts(model: Predictor, analysis: Analysis) -> CountsResult:
    """Whether a counter that has no attention keeps its table in a hidden state."""
    found = analysis[behaviour.algorithm]
    if found.kind != "counts" or not found.lags:
        raise not_applicable("The model was not found to count what follows a context.")
    if isinstance(model, Inspectable) and model.heads:
        raise not_applicable("The model has attention, and can count again at every token.")
    analysis.require(sites)
    batch = analysis.training_batch
    if not (analysis.budget.sequences or model.gains_from_threads):
        tokens = iid_tokens(batch.states, _SEQUENCES_FOR_COUNTS, batch.length, 0)
        batch = Batch(tokens, batch.states, alpha=batch.alpha)
    with left_out_if_out_of_scope():
        held = probes.decoding(model, batch, counts=found.lags).counts
    assert held is not None
    return held


@measurement("batch for beliefs", needs=[sites])
def belief_batch(model: Predictor, analysis: Analysis) -> Batch:
    """The sequences that beliefs are read on: enough for a read-out, unless the user chose."""
    if isinstance(analysis.batch.belief_function, MeanKernel):
        raise not_applicable("The source hides a kernel, which only `--only beliefs` reads.")
    if analysis.batch.belief_function is None:
        raise not_applicable("The source has no beliefs to read.")
    analysis.require(sites)
    return _enough_for_beliefs(analysis)


def _enough_for_beliefs(analysis: Analysis) -> Batch:
    if analysis.budget.sequences:
        return analysis.batch
    return batch_for_beliefs(analysis.batch, analysis.source)


def _belief_steps(analysis: Analysis) -> Sequence[int]:
    """The first, the last, and a few between: more of them early, where most is learnt."""
    analysis.require(belief_batch)
    steps = analysis.steps
    if len(steps) <= BELIEF_STEPS:
        return steps
    places = np.linspace(0, 1, BELIEF_STEPS) ** 1.5 * (len(steps) - 1)
    return [steps[round(place)] for place in places]


@measurement_by_step("read-out of beliefs", _belief_steps, needs=[belief_batch])
def beliefs(model: Predictor, analysis: Analysis) -> BeliefsResult | None:
    """How well the source's beliefs can be read from the model, at a few steps.

    It is None at an earlier step if no site passes there, as when a read-out starts at zero.
    """
    batch = analysis[belief_batch]
    try:
        hidden_states_for(model, batch)
    except OutOfScope:
        return None
    return probes.beliefs(model, batch)


@measurement("read-out of the kernel", needs=[sites])
def kernel_belief(model: Predictor, analysis: Analysis) -> BeliefsResult:
    """How well the posterior mean of a Dirichlet chain's kernel can be read from the model."""
    if not isinstance(analysis.batch.belief_function, MeanKernel):
        raise not_applicable("The source draws no Dirichlet kernel.")
    analysis.require(sites)
    with left_out_if_out_of_scope():
        return probes.beliefs(model, _enough_for_beliefs(analysis))


def _sampled_pool(analysis: Analysis) -> Batch | None:
    """What a model remembers is the pool that it was trained on, wherever it is probed."""
    batches = (analysis.training_batch, analysis.batch)
    return next((batch for batch in batches if POOL in batch.strategies), None)


def _pool_batch(analysis: Analysis) -> Batch:
    """That batch with only the pool's strategies. It is made once, as `blend` caches by batch."""
    batch = _sampled_pool(analysis)
    if batch is None:
        raise not_applicable(_NO_POOL)
    if batch not in _pool_batches:
        own = {name: law for name, law in batch.strategies.items() if name in _POOL_STRATEGIES}
        _pool_batches[batch] = replace(batch, strategies=own)
    return _pool_batches[batch]


def _blend_steps(analysis: Analysis) -> Sequence[int]:
    if _sampled_pool(analysis) is None:
        raise not_applicable(_NO_POOL)
    return analysis.steps


@measurement_by_step("blend of algorithms", _blend_steps)
def blends(model: Predictor, analysis: Analysis) -> BlendResult:
    """The weights of a pool's competing algorithms, at every step."""
    return probes.blend(model, _pool_batch(analysis))


def _ends_of_frequency_inference(analysis: Analysis) -> list[int]:
    phases = analysis[history.timeline].phases
    return [phase.end for phase in phases if phase.strategy == FREQUENCY_INFERENCE]


@measurement_by_step("test of memory", _ends_of_frequency_inference, needs=[history.timeline])
def early_retrieval(model: Predictor, analysis: Analysis) -> bool:
    """Whether the model already retrieved from its pool while it was nearest to the null for that.

    Timid retrieval is nearest to its null, which is smoother. A blend can tell them apart.
    """
    return UNIGRAM_RETRIEVAL in (probes.blend(model, _pool_batch(analysis)).remembered or ())
