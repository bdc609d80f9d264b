"""Hidden Markov sources: an unseen state moves, and emits one token at each move."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, model_validator

from interp.chain_files.hidden_matrices import with_files_read
from interp.sources.base import SlotBeliefs, SlotLaw, TokenArray, as_numbers
from interp.sources.starts import ASK_FOR_START, SingleChain, WithStart
from interp.sources.stationary import transient_states, unique_stationary
from interp.support.fields import ROUNDING, Probability
from interp.support.limits import MAX_HIDDEN_CELLS, MAX_HIDDEN_STATES, MAX_STATES, check_limit
from probes import InputError
from probes.core import compiled

SymbolMatrices: TypeAlias = Float[np.ndarray, "state hidden hidden"]
Rows: TypeAlias = tuple[tuple[Probability, ...], ...]


@dataclass(frozen=True)
class _Process:
    """From a hidden state drawn from `start`, `first` gives one token and `matrices` the rest."""

    start: Float[np.ndarray, " hidden"]
    first: SymbolMatrices
    matrices: SymbolMatrices


class HiddenSource(SingleChain):
    """A hidden Markov chain. Its true law is its Bayes law."""

    order: ClassVar[None] = None

    @abstractmethod
    def _symbol_matrices(self) -> SymbolMatrices: ...

    def _process(self) -> _Process:
        matrices = self._symbol_matrices()
        return _Process(_long_run(matrices), matrices, matrices)

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        _solved(self)  # Refuses faulty matrices, and a chain with no single stationary law.
        return self

    @property
    def symbol_matrices(self) -> SymbolMatrices:
        """[s, i, j] is the chance of moving from hidden state i to j and emitting s."""
        return _solved(self).matrices.copy()

    @property
    def states(self) -> int:
        return len(_solved(self).matrices)

    @property
    def hidden_states(self) -> int:
        return len(_solved(self).start)

    @property
    def stationary(self) -> Float[np.ndarray, " state"]:
        """The long-run frequency of each token."""
        matrices = _solved(self).matrices
        return matrices.sum(-1) @ _long_run(matrices)

    def _kernel_cells(self, length: int) -> int:
        return length * self.hidden_states

    def _generate(
        self, rng: np.random.Generator, count: int, length: int, with_law: bool
    ) -> tuple[TokenArray, SlotLaw | None]:
        process = _solved(self)
        starts = rng.choice(self.hidden_states, size=count, p=process.start)
        uniforms = rng.random((count, length))
        tokens = _emit(_cumulative(process.first), _cumulative(process.matrices), starts, uniforms)
        if with_law:
            return tokens, self._bayes(tokens)
        return tokens, None

    def _beliefs(self, tokens: TokenArray) -> SlotBeliefs:
        """A token that cannot follow those before it is taken as the start of a new sequence."""
        process = _solved(self)
        start = process.start
        afresh = _normalised(start @ process.first, start)
        beliefs = np.empty((len(tokens), tokens.shape[1] + 1, len(start)))
        beliefs[:, 0] = start
        matrices = process.first
        for slot, column in enumerate(tokens.T):
            for token in np.unique(column):
                rows = column == token
                moved = beliefs[rows, slot] @ matrices[token]
                beliefs[rows, slot + 1] = _normalised(moved, afresh[token])
            matrices = process.matrices
        return beliefs

    def _bayes(self, tokens: TokenArray) -> SlotLaw:
        process = _solved(self)
        law = self._beliefs(tokens) @ process.matrices.sum(-1).T
        law[:, 0] = process.first.sum(-1) @ process.start
        return law


@lru_cache(maxsize=16)
def _solved(source: HiddenSource) -> _Process:
    return source._process()


def _long_run(matrices: SymbolMatrices) -> Float[np.ndarray, " hidden"]:
    names = [f"hidden state {index}" for index in range(matrices.shape[1])]
    return unique_stationary(matrices.sum(0), names, ASK_FOR_START)


def _cumulative(matrices: SymbolMatrices) -> Float[np.ndarray, "hidden move"]:
    """Each hidden state's cumulative law over (token, next hidden state)."""
    return matrices.transpose(1, 0, 2).reshape(matrices.shape[1], -1).cumsum(1)


def _normalised(
    weights: Float[np.ndarray, "row hidden"], if_zero: Float[np.ndarray, " hidden"]
) -> Float[np.ndarray, "row hidden"]:
    weights = np.where(weights.any(-1, keepdims=True), weights, if_zero)
    return weights / weights.sum(-1, keepdims=True)


@compiled
def _emit(
    first_moves: Float[np.ndarray, "hidden move"],
    moves: Float[np.ndarray, "hidden move"],
    starts: Int[np.ndarray, " sequence"],
    uniforms: Float[np.ndarray, "sequence position"],
) -> TokenArray:
    tokens = np.empty(uniforms.shape, dtype=np.int64)
    for row in range(len(tokens)):
        law = first_moves[starts[row]]
        for slot in range(uniforms.shape[1]):
            move = np.searchsorted(law, uniforms[row, slot] * law[-1], side="right")
            tokens[row, slot], hidden = divmod(move, len(moves))
            law = moves[hidden]
    return tokens


def _move_then_emit(
    transition: Float[np.ndarray, "hidden hidden"], emission: Float[np.ndarray, "hidden state"]
) -> SymbolMatrices:
    return np.einsum("ij,js->sij", transition, emission)


class Mess3(HiddenSource):
    """Three hidden states with fractal beliefs (Shai et al., 2024).

    It moves to each other state with probability x, and emits the new state's name with a.
    """

    kind: Literal["mess3"] = "mess3"
    x: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    a: Probability = 0.85

    def _symbol_matrices(self) -> SymbolMatrices:
        transition = np.where(np.eye(3), 1 - 2 * self.x, self.x)
        return _move_then_emit(transition, np.where(np.eye(3), self.a, (1 - self.a) / 2))


class RRXOR(HiddenSource):
    """Two fair bits and then their XOR, over and over.

    Hidden state 0 is before the first bit; 1 and 2 hold it; 3 and 4 hold the XOR.
    """

    kind: Literal["rrxor"] = "rrxor"

    def _symbol_matrices(self) -> SymbolMatrices:
        matrices = np.zeros((2, 5, 5))
        for bit in (0, 1):
            matrices[bit, 0, 1 + bit] = 0.5
            matrices[bit, [1, 2], [3 + bit, 4 - bit]] = 0.5
            matrices[bit, 3 + bit, 0] = 1
        return matrices


class Even(HiddenSource):
    """Ones come in blocks of even length. Hidden state 1 is inside a pair of them."""

    kind: Literal["even"] = "even"

    def _symbol_matrices(self) -> SymbolMatrices:
        return np.array([[[0.5, 0], [0, 0]], [[0, 0.5], [1, 0]]])


class HMM(WithStart, HiddenSource):
    """Any hidden chain: `transition` and `emission`, or one of `matrices` for each symbol.

    It holds the numbers of any files that it was given, so a stored run needs no file.
    """

    kind: Literal["hmm"] = "hmm"
    transition: Rows | None = None
    emission: Rows | None = None
    matrices: tuple[Rows, ...] | None = None
    symbols: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_lists(cls, values: Any) -> Any:
        values = with_files_read(values)
        axes = {"transition": 2, "emission": 2, "matrices": 3}
        given = {key: values[key] for key in axes if values.get(key) is not None}
        return values | {key: _array(key, each, axes[key]).tolist() for key, each in given.items()}

    @property
    def labels(self) -> tuple[str, ...]:
        return self.symbols or ()

    def _symbol_matrices(self) -> SymbolMatrices:
        if self.transition and self.emission and not self.matrices:
            matrices = _from_pair(np.array(self.transition), np.array(self.emission))
        elif self.matrices and not (self.transition or self.emission):
            matrices = _from_each_symbol(np.array(self.matrices))
        else:
            raise InputError("Give transition and emission, or else matrices: one for each symbol.")
        if self.symbols and not len(self.symbols) == len(set(self.symbols)) == len(matrices):
            raise InputError(f"symbols must be {len(matrices)} different names.")
        return matrices / matrices.sum((0, 2), keepdims=True)

    def _process(self) -> _Process:
        if self._is_stationary:
            return super()._process()
        matrices = self._symbol_matrices()
        start = self._given_start(matrices.shape[1])
        if self.matrices:
            return _Process(start, matrices, matrices)
        # As in hmmlearn, the state that is drawn from `start` emits before it moves.
        first = _move_then_emit(np.eye(len(start)), np.array(self.emission))
        return _Process(start, first / first.sum((0, 2), keepdims=True), matrices)

    def _lost_states(self) -> list[str]:
        return [f"hidden state {each}" for each in transient_states(self.symbol_matrices.sum(0))]

    def _start_entries(self) -> str:
        return "hidden state"


def _array(key: str, value: Any, axes: int) -> Float[np.ndarray, "..."]:
    array = as_numbers(value)
    if array.ndim != axes or not array.size:
        what = "rows of numbers" if axes == 2 else "a matrix of numbers for each symbol"
        raise InputError(f"{key} must be {what}, all of one size; or the name of a file.")
    return array


def _from_pair(
    transition: Float[np.ndarray, "hidden hidden"], emission: Float[np.ndarray, "hidden state"]
) -> SymbolMatrices:
    _check_shape("transition", transition.shape, emission.shape[1])
    if len(emission) != len(transition):
        raise InputError(
            f"emission has {len(emission)} rows, but needs one for each of the {len(transition)} "
            "hidden states, with a column for each symbol."
        )
    for key, rows in (("transition", transition), ("emission", emission)):
        hint = " Its columns do: transpose it." if np.allclose(rows.sum(0), 1) else ""
        _check_sums(key, rows.sum(1), hint)
    return _move_then_emit(transition, emission)


def _from_each_symbol(matrices: SymbolMatrices) -> SymbolMatrices:
    _check_shape("Each of the matrices", matrices.shape[1:], len(matrices))
    meaning = " Entry [s, i, j] is the chance of moving from i to j and emitting s."
    _check_sums("all the matrices together", matrices.sum((0, 2)), meaning)
    return matrices


def _check_shape(what: str, shape: tuple[int, ...], symbols: int) -> None:
    rows, columns = shape
    if rows != columns:
        raise InputError(f"{what} must be square, but is {rows} by {columns}.")
    if symbols < 2:
        raise InputError("A hidden chain needs at least 2 symbols.")
    check_limit(rows, MAX_HIDDEN_STATES, "The hidden states", "Use a smaller chain.")
    check_limit(symbols, MAX_STATES, "The symbols", "Use a smaller chain.")
    cells = "Symbols times the square of the hidden states"
    check_limit(symbols * rows**2, MAX_HIDDEN_CELLS, cells, "Use a smaller chain.")


def _check_sums(what: str, totals: Float[np.ndarray, " hidden"], hint: str) -> None:
    for row, total in enumerate(totals, start=1):
        if abs(total - 1) > ROUNDING:
            raise InputError(f"Row {row} of {what} sums to {total:.7g}, not 1.{hint}")
