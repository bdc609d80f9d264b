"""The held-out sequences that a model is probed on."""

from dataclasses import replace

from interp.analysis.budget import BELIEF_TOKENS
from interp.runs import StoredSample
from interp.sources import MarkovSource, SourceLike, as_source, within_limit
from probes import Batch, Source
from probes.core import Strategy, draw, reference_laws

_HELD_OUT_SEED = 1
_TOKENS = 2**16
_MOST_SEQUENCES = 256
_FEWEST_SEQUENCES = 32


def held_out(
    source: SourceLike | Batch, states: int, length: int, count: int | None = None
) -> Batch:
    """Sequences that training never drew. By default 256, or fewer if they are long."""
    if isinstance(source, Batch):
        return source
    opened = as_source(source)
    if count is None:
        usual = max(_FEWEST_SEQUENCES, min(_MOST_SEQUENCES, _TOKENS // length))
        count = within_limit(usual, opened, length)
    return draw(opened, count, length, _HELD_OUT_SEED, states)


def batch_for_beliefs(batch: Batch, source: Source | Batch) -> Batch:
    """The batch, or a larger one if it has too few tokens to fit a read-out's many weights."""
    if not isinstance(source, MarkovSource):
        return batch
    count = within_limit(BELIEF_TOKENS // batch.length, source, batch.length)
    if count <= len(batch):
        return batch
    return held_out(source, batch.states, batch.length, count)


def training_batch_like(batch: Batch, training_source: Source) -> Batch:
    """Held-out sequences of the training source, for a model that is probed on `batch`."""
    length = batch.length
    count = None
    if isinstance(training_source, StoredSample):
        length = min(length, training_source.batch.length)
        count = min(len(training_source.batch), _MOST_SEQUENCES)
    return replace(held_out(training_source, batch.states, length, count), labels=batch.labels)


def trained_strategies(training_batch: Batch, batch: Batch) -> dict[str, Strategy]:
    """The training source's strategies, under names that `batch` does not use."""
    taken = reference_laws(batch)
    strategies = {}
    for name, function in training_batch.strategy_functions.items():
        if name not in taken:
            strategies[name] = function
        elif name != "stationary":
            strategies[f"trained {name}"] = function
    return strategies


def with_strategies_of(batch: Batch, other: Batch) -> Batch:
    """`batch`, with those strategies of `other` that it lacks."""
    taken = reference_laws(batch)
    missing = {name: each for name, each in other.strategy_functions.items() if name not in taken}
    return batch.with_strategies(missing)
