"""Which source a model is probed on, and how that stands to the one it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from interp.analysis.effort import held_out
from interp.runs import Run, StoredSample, same_source, source_name
from interp.sources import MarkovSource
from probes import Batch
from probes.core import RELIABLE_SEQUENCES, Note, Strategy, reference_laws


@dataclass(frozen=True)
class Setting:
    """`batch` is what the model is scored on, and `home` what its algorithm is judged with.

    They differ if it is probed on a source that it was not trained on. Then `home` is from the
    training source, and `trained` names that source's strategies, which compete in `batch` too.
    """

    batch: Batch
    home: Batch
    trained: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def is_elsewhere(self) -> bool:
        return self.home is not self.batch


def setting_for(batch: Batch, source: Any, run: Run | None) -> Setting:
    training = None if run is None else run.training_source
    notes = _batch_notes(batch) + _length_notes(batch, run)
    if training is None or training.states != batch.states:
        return Setting(batch, batch, notes=notes)
    if same_source(training, source, batch.states):
        return Setting(batch, batch, notes=notes)
    length, count = batch.length, None
    if isinstance(training, StoredSample):
        length, count = min(length, training.batch.length), min(len(training.batch), 256)
    home = replace(held_out(training, batch.states, length, count), labels=batch.labels)
    taken = reference_laws(batch)
    trained = {
        f"trained {name}" if name in taken else name: function
        for name, function in home.strategy_functions.items()
        if name != "stationary" or name not in taken
    }
    if not isinstance(source, MarkovSource):
        home = home.with_strategies(_others(batch.strategy_functions, home))
    note = Note(
        f"The model was trained on {source_name(training)}, and is probed here on "
        f"{source_name(source)}, which it has not seen. Its algorithm is judged on fresh chains "
        "and its training source; every other number describes it on the new source.",
        "source",
    )
    return Setting(batch.with_strategies(trained), home, tuple(trained), (note, *notes))


def _others(strategies: Mapping[str, Strategy], batch: Batch) -> dict[str, Strategy]:
    return {name: each for name, each in strategies.items() if name not in reference_laws(batch)}


def _length_notes(batch: Batch, run: Run | None) -> tuple[Note, ...]:
    config = {} if run is None or run.training_source is None else run.config
    # Weights that came from elsewhere may have been trained at any length.
    if not config.get("training") or config.get("parent") or config.get("prepared_sha256"):
        return ()
    longest = max(each["length"] for each in config.get("stages", [config]))
    text = f"The model was trained on at most {longest} tokens, and is probed on {batch.length}."
    return (Note(text, "length"),) if batch.length > longest else ()


def _batch_notes(batch: Batch) -> tuple[Note, ...]:
    texts = []
    if len(batch) < RELIABLE_SEQUENCES:
        texts.append(
            f"With only {len(batch)} sequences the intervals are unreliable: they are widened, but "
            f"still cover less than 95% of the time. Use at least {RELIABLE_SEQUENCES}."
        )
    # A source with beliefs and no order is a hidden chain, which has none to give.
    if batch.order is None and batch.belief_function is None:
        texts.append(
            "The source does not give its order, so the reference counters stop at the trigram."
        )
    if batch.bayes_law is None:
        texts.append("The source's Bayes law is unknown, so there is no Bayes gap or floor.")
    elif not batch.bayes_exact:
        texts.append("The source's Bayes law is approximate, and so are the Bayes gap and floor.")
    return tuple(Note(text) for text in texts)
