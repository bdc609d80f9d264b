"""A black box, and the numbers from which a set's boxes are made."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float

from interp.sources import SourceLike, as_source
from interp.studies.calibration.labels import Label
from interp.studies.calibration.predictors import Predict
from interp.studies.calibration.zoo import SetName
from probes.core import Law, Source, Strategy, Tokens

_Value = TypeVar("_Value")
_CLEAR_EFFECT = 0.12
"""The least spread of a drawn table's entries along each of its lags."""


@dataclass(frozen=True)
class BlackBox:
    """A function, its label, and the source that it is probed on, which it may be wrong for."""

    name: str
    law: Strategy
    source: Source
    label: Label
    length: int

    def __call__(self, tokens: Tokens) -> Law:
        return torch.as_tensor(self.law(tokens)).clamp(min=1e-12).log()


class Numbers:
    """The numbers of a set: the first that is given for tuning, and a drawn one for judging."""

    def __init__(self, which: SetName, seed: int, family: int) -> None:
        self._is_tuning = which == "tuning"
        self._rng = np.random.default_rng([family, 0 if self._is_tuning else 1 + seed])

    def one_of(self, tuning: _Value, *judging: _Value) -> _Value:
        return tuning if self._is_tuning else judging[self._rng.integers(len(judging))]

    def whole(self, tuning: int, low: int, high: int) -> int:
        return self.one_of(tuning, *range(low, high + 1))

    def real(self, tuning: float, low: float, high: float) -> float:
        return tuning if self._is_tuning else round(self._rng.uniform(low, high), 3)

    def seed(self) -> int:
        return int(self._rng.integers(10**6))

    def tokens(self, states: int, count: int) -> list[int]:
        return self._rng.integers(states, size=count).tolist()

    def rows(self, states: int, order: int = 1) -> Float[np.ndarray, "context state"]:
        """A table whose label is plain: each lag matters, and it favours no lag's own token."""
        shape = (states,) * order
        least = _CLEAR_EFFECT * min(1, 3 / states)
        while True:
            rows = 0.9 * self._rng.dirichlet(np.full(states, 0.5), shape) + 0.1 / states
            matters = all(np.sqrt(rows.var(axis).mean()) > least for axis in range(order))
            if matters and not any((rows.argmax(-1) == own).all() for own in np.indices(shape)):
                return rows.reshape(-1, states)

    def box(
        self, name: str, predict: Predict, source: SourceLike, label: Label, length: int = 0
    ) -> BlackBox:
        """A box of the given length, or else of a usual one."""
        length = length or self.one_of(100, 64, 80, 96, 112)
        return BlackBox(name, _on_tensors(predict), as_source(source), label, length)


def _on_tensors(predict: Predict) -> Strategy:
    return lambda tokens: torch.from_numpy(predict(tokens.numpy()))


def on_arrays(law: Strategy) -> Predict:
    """A source's own law, as a predictor."""
    return lambda tokens: np.asarray(law(torch.from_numpy(tokens)))


def fresh(states: int, **options: Any) -> dict[str, Any]:
    """The source that draws a Dirichlet chain for each sequence."""
    return {"kind": "sparse" if "lags" in options else "dirichlet", "states": states, **options}
