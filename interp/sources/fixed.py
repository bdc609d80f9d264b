"""Sources with one kernel for all sequences. By default they start from its stationary law."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from math import gcd
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import model_validator

from interp.sources.base import SlotLaw, TokenArray
from interp.sources.starts import WithStart
from interp.sources.stationary import transient_states, unique_stationary
from interp.sources.walk import Tables, TableSource, dirichlet_kernels, first_lags
from interp.support.fields import ROUNDING, Alpha, Order, Probability, Seed, States
from interp.support.limits import MAX_SOLVED_CONTEXTS, check_table
from interp.support.settings import first_few
from probes import InputError
from probes.core import Note

Kernel = Float[np.ndarray, "context state"]


class FixedSource(TableSource):
    """Its Bayes law is its true law, and it adds the strategies `stationary` and `kernel`."""

    _JOIN: ClassVar[str] = "Give the moves between them a small probability."

    if TYPE_CHECKING:

        @property
        def order(self) -> int: ...

    @abstractmethod
    def _kernel(self) -> Kernel: ...

    def _long_run(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        return unique_stationary(kernel, self._labels, self._JOIN)

    def _start(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        return self._long_run(kernel)

    @property
    def _is_stationary(self) -> bool:
        return True

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        check_table(self.states, self.order)
        _solved(self)
        return self

    def _shared_tables(self, count: int) -> Tables:
        kernel, start = _solved(self)
        which = np.zeros((count, 1), dtype=np.int64)
        return Tables(kernel[None], first_lags(self.order), which, start[None])

    def _tables(self, rng: np.random.Generator, count: int, length: int) -> Tables:
        return self._shared_tables(count)

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        return self._shared_tables(len(tokens)).law(tokens)

    @property
    def _bayes_name(self) -> str:
        return "kernel"

    def _simpler_laws(self) -> dict[str, Callable[[TokenArray], SlotLaw]]:
        # From another start, that law may rule out tokens that do occur.
        return {"stationary": self._stationary_law} if self._is_stationary else {}

    def _stationary_law(self, tokens: TokenArray) -> SlotLaw:
        return np.broadcast_to(self.stationary, (len(tokens), tokens.shape[1] + 1, self.states))

    @property
    def _labels(self) -> list[str]:
        return [*getattr(self, "labels", map(str, range(self.states)))]

    @property
    def notes(self) -> tuple[Note, ...]:
        if not self._is_stationary or not len(left := np.flatnonzero(self.stationary == 0)):
            return ()
        names = first_few(repr(self._labels[state]) for state in left)
        start = "Sequences start from its stationary law, so they never hold that."
        return (Note(f"The chain leaves {names} for good. {start}"),)

    @property
    def matrix(self) -> Kernel:
        """The next-token law after each context. Contexts count in base S, oldest token first."""
        return _solved(self)[0].copy()

    @property
    def stationary(self) -> Float[np.ndarray, " state"]:
        """The long-run frequency of each state."""
        kernel, start = _solved(self)
        law = start if self._is_stationary else self._long_run(kernel)
        return law.reshape(-1, self.states).sum(0)


class GivenChain(WithStart, FixedSource):
    """A fixed chain whose kernel may be the user's, and so may need a `start`."""

    _JOIN: ClassVar[str] = "Say where sequences start, as in start=[1,0,...] or start=uniform."

    @property
    def _is_stationary(self) -> bool:
        return self.start == "stationary"

    def _start(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        return self._long_run(kernel) if self._is_stationary else self._given_start(len(kernel))

    def _dropped(self) -> list[str]:
        labels = self._labels
        return [repr(labels[state]) for state in transient_states(self.matrix)]

    def _start_entries(self) -> str:
        if self.order > 1:
            return f"context of {self.order} states, in the order of the kernel's rows"
        return f"of {first_few(map(repr, self._labels))}"


@lru_cache(maxsize=16)
def _solved(source: FixedSource) -> tuple[Kernel, Float[np.ndarray, " context"]]:
    kernel = source._kernel()
    return kernel, source._start(kernel)


class Binary(FixedSource):
    """P = [[1 - p, p], [q, 1 - q]]."""

    kind: Literal["binary"] = "binary"
    p: Probability
    q: Probability

    @property
    def states(self) -> int:
        return 2

    @property
    def order(self) -> int:
        return 1

    def _kernel(self) -> Kernel:
        return np.array([[1 - self.p, self.p], [self.q, 1 - self.q]])


class Symmetric(FixedSource):
    """Leaves its state with probability p, for any of the others alike."""

    kind: Literal["symmetric"] = "symmetric"
    states: States = 2
    p: Probability

    @property
    def order(self) -> int:
        return 1

    def _kernel(self) -> Kernel:
        return np.where(np.eye(self.states), 1 - self.p, self.p / (self.states - 1))


class Chain(GivenChain):
    """Any kernel: the one given, or one with Dirichlet(alpha) rows drawn from `seed`.

    With `lags`, the kernel's contexts are the tokens at those lags only.
    """

    kind: Literal["chain"] = "chain"
    states: States = 2
    order: Order = 1
    lags: tuple[Order, ...] | None = None
    alpha: Alpha = 1.0
    seed: Seed = 0
    kernel: tuple[tuple[Probability, ...], ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _infer_shape(cls, values: Any) -> Any:
        values = with_order_of_lags(values)
        rows = values.get("kernel")
        if rows is None:
            return values
        try:
            shape = np.array(rows, dtype=float).shape
        except (TypeError, ValueError):
            shape = ()
        if len(shape) != 2 or shape[1] < 2:
            raise InputError("kernel must be rows of equal length, each of 2 or more numbers.")
        order = max(1, round(np.log(shape[0]) / np.log(shape[1])))
        return {"states": shape[1], "order": order, **values, "kernel": np.array(rows).tolist()}

    def _kernel(self) -> Kernel:
        lags = self.lags or first_lags(self.order)
        if self.kernel is None:
            rng = np.random.default_rng(self.seed)
            rows = dirichlet_kernels(rng, 1, self.states, len(lags), self.alpha)[0]
        else:
            rows = _checked(np.array(self.kernel), self.states, len(lags))
        # Repeat the rows along every lag that doesn't matter.
        shape = [self.states if lag in lags else 1 for lag in range(self.order, 0, -1)]
        full = np.broadcast_to(rows.reshape(*shape, -1), (self.states,) * (self.order + 1))
        return full.reshape(-1, self.states).copy()

    def _dropped(self) -> list[str]:
        return [] if self.kernel is None else super()._dropped()

    def _long_run(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        """Lags with a common factor interleave independent chains, which are quicker to solve."""
        strands = gcd(*self.lags or [1])
        if strands == 1 or len(kernel) <= MAX_SOLVED_CONTEXTS:
            return super()._long_run(kernel)
        lags = tuple(lag // strands for lag in self.lags or ())
        one_strand = {"lags": lags, "order": lags[-1], "start": "stationary"}
        one = _solved(self.model_copy(update=one_strand))[1]
        law = np.ones((self.states,) * self.order)
        for strand in range(strands):
            law *= one.reshape(
                [self.states if i % strands == strand else 1 for i in range(self.order)]
            )
        return law.ravel()


def _checked(rows: Kernel, states: int, order: int) -> Kernel:
    if rows.shape != (states**order, states):
        raise InputError(
            f"kernel is {rows.shape[0]} by {rows.shape[1]}, but {states} states and {order} lag(s) "
            f"need {states**order} by {states}."
        )
    totals = rows.sum(-1)
    if len(wrong := np.flatnonzero(np.abs(totals - 1) > ROUNDING)):
        raise InputError(f"Row {wrong[0] + 1} of kernel sums to {totals[wrong[0]]:g}, not 1.")
    return rows / totals[:, None]


def with_order_of_lags(values: Any) -> Any:
    """Sort a source's `lags`, and make its order the longest of them."""
    if values.get("lags") is None:
        return values
    given = values["lags"]
    try:
        lags = sorted({int(str(lag)) for lag in np.atleast_1d(given)})
    except ValueError:
        lags = []
    if not lags:
        raise InputError(f"lags must be whole numbers, as in lags=[1,5], not {given!r}.")
    if str(values.get("order", lags[-1])) != str(lags[-1]):
        raise InputError(f"order is {values['order']}, but the longest lag is {lags[-1]}.")
    return {**values, "lags": lags, "order": lags[-1]}
