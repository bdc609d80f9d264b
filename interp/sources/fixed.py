"""Sources with one kernel for all sequences. By default they start from its stationary law."""

from abc import abstractmethod
from functools import lru_cache
from math import gcd
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import model_validator

from interp.sources.base import SlotLaw, TokenArray, as_numbers
from interp.sources.starts import ASK_FOR_START, SingleChain, WithStart
from interp.sources.stationary import Kernel, transient_states, unique_stationary
from interp.sources.walk import Tables, TableSource, dirichlet_kernels
from interp.support.fields import ROUNDING, Alpha, Order, Probability, Seed, States
from interp.support.limits import MAX_SOLVED_CONTEXTS, check_table
from interp.support.settings import first_few
from probes import InputError
from probes.behaviour import first_lags
from probes.core import Note


class FixedSource(SingleChain, TableSource):
    """A chain with one kernel. Its Bayes law is its true law, and the strategy `kernel`."""

    _bayes_name: ClassVar[str] = "kernel"
    _HINT: ClassVar[str] = "Give the moves between them a small probability."
    """What to tell the user if the chain is reducible."""

    if TYPE_CHECKING:

        @property
        def order(self) -> int: ...

    @abstractmethod
    def _kernel(self) -> Kernel: ...

    def _long_run(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        return unique_stationary(kernel, self._labels, self._HINT)

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        check_table(self.states, self.order)
        _solved(self)  # Refuses a chain with no single stationary law.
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
    def _labels(self) -> list[str]:
        return [*getattr(self, "labels", map(str, range(self.states)))]

    @property
    def notes(self) -> tuple[Note, ...]:
        if not self._is_stationary or self.stationary.all():
            return ()
        left = np.flatnonzero(self.stationary == 0)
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
        kernel, law = _solved(self)
        if not self._is_stationary:
            law = self._long_run(kernel)
        return law.reshape(-1, self.states).sum(0)


class GivenChain(WithStart, FixedSource):
    """A fixed chain whose kernel may be the user's, and so may need a `start`."""

    _HINT: ClassVar[str] = ASK_FOR_START

    def _lost_states(self) -> list[str]:
        labels = self._labels
        return [repr(labels[state]) for state in transient_states(self.matrix)]

    def _start_entries(self) -> str:
        if self.order > 1:
            return f"context of {self.order} states, in the order of the kernel's rows"
        return f"of {first_few(map(repr, self._labels))}"


@lru_cache(maxsize=16)
def _solved(source: FixedSource) -> tuple[Kernel, Float[np.ndarray, " context"]]:
    """The kernel, and the law of the first context."""
    kernel = source._kernel()
    if isinstance(source, GivenChain) and not source._is_stationary:
        return kernel, source._given_start(len(kernel))
    return kernel, source._long_run(kernel)


class Binary(FixedSource):
    """The two-state chain P = [[1 - p, p], [q, 1 - q]]."""

    kind: Literal["binary"] = "binary"
    p: Probability
    q: Probability
    states: ClassVar[int] = 2
    order: ClassVar[int] = 1

    def _kernel(self) -> Kernel:
        return np.array([[1 - self.p, self.p], [self.q, 1 - self.q]])


class Symmetric(FixedSource):
    """A chain that leaves its state with probability p, for any of the others alike."""

    kind: Literal["symmetric"] = "symmetric"
    states: States = 2
    p: Probability
    order: ClassVar[int] = 1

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
        shape = as_numbers(rows).shape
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

    def _lost_states(self) -> list[str]:
        return [] if self.kernel is None else super()._lost_states()

    def _long_run(self, kernel: Kernel) -> Float[np.ndarray, " context"]:
        """Lags with a common factor interleave independent chains, which are quicker to solve."""
        lags = self.lags or (1,)
        strands = gcd(*lags)
        if strands == 1 or len(kernel) <= MAX_SOLVED_CONTEXTS:
            return super()._long_run(kernel)
        lags = tuple(lag // strands for lag in lags)
        one_strand = {"lags": lags, "order": lags[-1], "start": "stationary"}
        one = _solved(self.model_copy(update=one_strand))[1]
        law = np.ones((self.states,) * self.order)
        for strand in range(strands):
            shape = np.ones(self.order, dtype=int)
            shape[strand::strands] = self.states
            law *= one.reshape(shape)
        return law.ravel()


def _checked(rows: Kernel, states: int, order: int) -> Kernel:
    if rows.shape != (states**order, states):
        raise InputError(
            f"kernel is {rows.shape[0]} by {rows.shape[1]}, but {states} states and {order} lag(s) "
            f"need {states**order} by {states}."
        )
    totals = rows.sum(-1)
    wrong = np.flatnonzero(np.abs(totals - 1) > ROUNDING)
    if len(wrong):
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
