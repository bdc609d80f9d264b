"""What a model is known to run, and whether a verdict says so."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from probes.behaviour import AlgorithmResult, first_lags


@dataclass(frozen=True)
class Label:
    """A truthful verdict. A field that is None or empty is not judged.

    Attributes:
        kind: As in `probes.algorithm`.
        lags: Each set of lags that is right: several, if the farthest lags are barely seen.
        orders: For a trained model, whose exact lags are not known, each order that is right.
        forgets: Whether the verdict must have a `memory`, or must have none.
        mentions: A word that its description or notes must hold, if the kind tells only a part.
        doubt_suffices: No kind describes all of the model, so any uncertain verdict is right too.
        others: Further verdicts that are as truthful.
    """

    kind: str
    orders: Sequence[int] = ()
    lags: Sequence[tuple[int, ...]] = ()
    forgets: bool | None = None
    mentions: str = ""
    doubt_suffices: bool = False
    others: tuple["Label", ...] = ()

    def __or__(self, other: "Label") -> "Label":
        return replace(self, others=(*self.others, *other.answers))

    @property
    def answers(self) -> tuple["Label", ...]:
        """Each truthful verdict on its own."""
        return (replace(self, others=()), *self.others)

    def accepts(self, found: AlgorithmResult) -> bool:
        """Whether the verdict is a right one."""
        return any(answer._is(found) for answer in self.answers)

    def _is(self, found: AlgorithmResult) -> bool:
        if self.doubt_suffices and not found.certain:
            return True
        words = " ".join([found.description, *map(str, found.notes)])
        return (
            found.kind == self.kind
            and (not self.orders or found.order in self.orders)
            and (not self.lags or found.lags in self.lags)
            and self.forgets in (None, found.memory is not None)
            and self.mentions in words.lower()
        )

    def __str__(self) -> str:
        reach = "/".join([*map(str, self.orders), *map(written, self.lags)])
        parts = (self.kind, reach, "forgets" if self.forgets else "")
        return " or ".join([" ".join(filter(None, parts)), *map(str, self.others)])


CONSTANT = Label("constant")
INFERENCE = Label("inference")
UNEXPLAINED = Label("unexplained")
IN_DOUBT = Label("unexplained", doubt_suffices=True)


def counts(*lags: Iterable[int], forgets: bool | None = False) -> Label:
    """A counter that matches at any one of these sets of lags."""
    return Label("counts", lags=_sets(lags), forgets=forgets)


def copies(*lags: Iterable[int]) -> Label:
    """A copier that matches at, or copies from, any one of these sets of lags."""
    return Label("copies", lags=_sets(lags))


def looks_up(*lags: Iterable[int], mentions: str = "") -> Label:
    """A table of any one of these sets of lags."""
    return Label("table", lags=_sets(lags), mentions=mentions)


def depths(least: int, most: int) -> list[tuple[int, ...]]:
    """The lags of each order from `least` to `most`."""
    return [first_lags(order) for order in range(least, most + 1)]


def written(lags: Sequence[int]) -> str:
    """Lags in few characters, such as [1,3] or [1-8]."""
    is_run = len(lags) > 2 and tuple(lags) == first_lags(len(lags))
    return f"[1-{len(lags)}]" if is_run else f"[{','.join(map(str, lags))}]"


def _sets(lags: Iterable[Iterable[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(sorted(each)) for each in lags)
