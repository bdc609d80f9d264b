"""The unit of an analysis, a `Measurement`, and the `Analysis` that holds their results."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from interp.analysis.budget import Budget
from interp.runs import Run
from probes import Batch, Source
from probes.core import Note, OutOfScope

R = TypeVar("R")


@dataclass(frozen=True)
class Skipped:
    """Why a measurement has no result.

    Attributes:
        reason: Whole sentences, for the reader of a report.
        prominent: The reader must know it, so it stands at the top and not in a section.
        applies: False if the question does not arise, as with beliefs on a source that has none.
        traceback: That of the error, if the probe raised one.
    """

    reason: str
    prominent: bool = True
    applies: bool = True
    traceback: str = ""


class NotMeasured(OutOfScope):
    """Raised by a measurement to be skipped, and by reading one that was."""

    def __init__(self, skipped: Skipped) -> None:
        super().__init__(skipped.reason)
        self.skipped = skipped


class NotYetMeasured(KeyError):
    """Raised by reading a result that is still to come, or that is not listed in `needs`."""


def not_applicable(reason: str) -> NotMeasured:
    """What a measurement raises if its question does not arise for this model and source."""
    return NotMeasured(Skipped(reason, prominent=False, applies=False))


def left_out(reason: str) -> NotMeasured:
    """What a measurement raises if only the reader of its own section need know why."""
    return NotMeasured(Skipped(reason, prominent=False))


@contextmanager
def left_out_if_out_of_scope() -> Iterator[None]:
    """A probe that refuses in this block is `left_out`, for the reason that it gives."""
    try:
        yield
    except OutOfScope as reason:
        raise left_out(str(reason)) from None


@dataclass(frozen=True, eq=False)
class Measurement(Generic[R]):
    """One thing that is measured of a model.

    Attributes:
        name: As in "The circuit is left out."
        function: From a model and the analysis to the result.
        needs: The measurements whose results it reads. It can see no others.
        steps: Chooses the checkpoints, and the result is then by step. By default, the last.
        is_search: `steps` can read the results so far, and is asked again until it gives none.
        needs_heads: It is skipped for a model with no attention that can be read.
        runs_apart: It is slow and shares no passes with the others, so it may take another core.
        is_users: It is a user's probe, which gets a model of its own, after all the others.
        notes: Caveats on its result, for the top of a report.
    """

    name: str
    function: Callable[[Any, "Analysis"], Any]
    needs: Sequence["Measurement[Any]"] = ()
    steps: Callable[["Analysis"], Sequence[int]] | None = None
    is_search: bool = False
    needs_heads: bool = False
    runs_apart: bool = False
    is_users: bool = False
    notes: Callable[["Analysis"], Iterable[Note]] | None = None


def measurement(name: str, **options: Any) -> Callable[[Callable[..., R]], Measurement[R]]:
    """Make a function of a model and the analysis a `Measurement` of the last checkpoint."""
    return lambda function: Measurement(name, function, **options)


def measurement_by_step(
    name: str, steps: Callable[["Analysis"], Sequence[int]], **options: Any
) -> Callable[[Callable[..., R]], Measurement[dict[int, R]]]:
    """Make such a function a `Measurement` of each checkpoint that `steps` chooses."""
    return lambda function: Measurement(name, function, steps=steps, **options)


@dataclass(frozen=True)
class Analysis:
    """What a model is probed on, and each measurement's result or the reason that it has none.

    Attributes:
        steps: Those of the checkpoints.
        source: What `batch` is from; or that batch itself, if the user gave it.
        batch: The held-out sequences that the model is scored on.
        training_batch: From the training source, if that is known and is another; else `batch`.
        trained_strategies: The names under which that source's strategies compete in `batch`.
        run: None for models in memory.
        has_steps: False for a lone model that does not say how long it was trained.
        has_runs_source: Whether the source is the run's own, and was not given.
        has_inferred_source: Whether the source was inferred from the model, which then fits it.
        why_no_heads: Empty if the model's attention can be read.
        notes: What was assumed about the model and the source.
    """

    steps: Sequence[int]
    source: Source | Batch
    batch: Batch
    training_batch: Batch
    trained_strategies: Sequence[str] = ()
    budget: Budget = field(default_factory=Budget)
    run: Run | None = None
    has_steps: bool = True
    has_runs_source: bool = False
    has_inferred_source: bool = False
    why_no_heads: str = ""
    notes: Sequence[Note] = ()
    results: Mapping[Measurement[Any], Any] = field(default_factory=dict)

    def __getitem__(self, measured: Measurement[R]) -> R:
        """The result. If there is none, `NotMeasured` passes the reason on."""
        self.require(measured)
        return self.results[measured]

    def require(self, measured: Measurement[Any]) -> None:
        """Raise `NotMeasured` if it was skipped."""
        if skipped := self.skipped(measured):
            raise NotMeasured(skipped)

    def get(self, measured: Measurement[R]) -> R | None:
        """The result, or None if it was skipped."""
        return None if self.skipped(measured) else self.results[measured]

    def skipped(self, measured: Measurement[Any]) -> Skipped | None:
        """Why there is no result, or None if there is one."""
        if measured not in self.results:
            raise NotYetMeasured(f"The {measured.name} is read, but is not listed in needs.")
        result = self.results[measured]
        return result if isinstance(result, Skipped) else None

    def with_results(self, results: Mapping[Measurement[Any], Any]) -> "Analysis":
        """The analysis, with more results."""
        return replace(self, results={**self.results, **results})

    def narrowed_to(self, needs: Iterable[Measurement[Any]]) -> "Analysis":
        """The analysis with only these results, so that a need that is not listed fails at once."""
        return replace(
            self, results={each: self.results[each] for each in needs if each in self.results}
        )

    @property
    def is_on_new_source(self) -> bool:
        """Whether the model is probed on another source than it was trained on."""
        return self.training_batch is not self.batch

    @property
    def assumptions(self) -> list[str]:
        """What a reader must know before any answer: what was assumed, and what was left out."""
        texts = [note.text for note in self.notes if note.prominent]
        for measured in self.results:
            skipped = self.skipped(measured)
            if skipped and skipped.prominent:
                texts.append(skipped.reason)
            elif not skipped and measured.notes:
                texts += [note.text for note in measured.notes(self) if note.prominent]
        return list(dict.fromkeys(texts))

    @property
    def failures(self) -> list[Skipped]:
        """One for each probe that raised an error."""
        skips = (self.skipped(measured) for measured in self.results)
        return list(dict.fromkeys(each for each in skips if each and each.traceback))
