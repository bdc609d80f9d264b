"""The sequences on which a model is tried while it is opened."""

from interp.runs.samples import KnownSource, StoredSample
from interp.sources import OwnSamples, within_limit
from probes import Batch
from probes.core import Law, draw, iid_tokens, targets
from probes.models import Predictor, predictor_for

_SEED = 3
"""Not that of the held-out sequences, so that nothing is chosen on what it is scored on."""

_TOKENS = 8192
_TOKENS_FOR_LARGE = 2048
_FEWEST = 16
_MOST = 256


def if_same_states(source: KnownSource, states: int) -> KnownSource:
    """The source, or None if it has other states: a probe says so, but the model must open."""
    return source if getattr(source, "states", states) == states else None


def trial_batch(model: Predictor, source: KnownSource, length: int) -> Batch:
    """A small batch of the source, or of uniform tokens if it is None."""
    tokens = _TOKENS_FOR_LARGE if model.gains_from_threads else _TOKENS
    count = within_limit(min(max(tokens // length, _FEWEST), _MOST), source, length)
    states = model.count_states(length)
    if isinstance(source, StoredSample):
        source = source.batch
    if source is None:
        batch = Batch(iid_tokens(states, count, length, _SEED), states)
    elif isinstance(source, Batch):
        batch = source[:count, :length]
    else:
        batch = draw(source, count, length, _SEED, states)
    predictor_for(model, batch)  # Refuses a model that does not fit the batch.
    return batch


def own_samples(model: Predictor, like: Batch) -> Batch:
    """The model's own sequences. On uniform ones, which it may never have seen, it always errs."""
    return OwnSamples(model, like.states).sample(len(like), like.length, _SEED)


def sharpest_targets(batch: Batch) -> tuple[slice, Law]:
    """The positions that have a target, and the targets. The Bayes law has the least noise."""
    if batch.bayes_law is not None and batch.bayes_exact:
        return slice(0, batch.length), batch.bayes_law
    return targets(batch, "all")
