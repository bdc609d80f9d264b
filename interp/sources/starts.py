"""The `start` of a chain that the user gives, and when it must be asked for."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, field_validator

from interp.sources.base import MarkovSource
from interp.support.fields import ROUNDING, Probability
from interp.support.settings import first_few
from probes import InputError


class WithStart(MarkovSource):
    """A source whose sequences start from its stationary law, uniformly, or from a given law."""

    # Format 3 has no such key, so it is stored only if it is set.
    start: tuple[Probability, ...] | Literal["stationary", "uniform"] = Field(
        default="stationary", exclude_if=lambda start: start == "stationary"
    )

    @field_validator("start", mode="before")
    @classmethod
    def _named_or_a_law(cls, value: Any) -> Any:
        if isinstance(value, str) and value in ("stationary", "uniform"):
            return value
        try:
            law = np.array(value, dtype=float)
        except (TypeError, ValueError):
            law = np.empty(())
        if law.ndim != 1 or not (law >= -ROUNDING).all():
            raise InputError("start must be stationary, uniform, or a law such as [1,0,0].")
        if abs(law.sum() - 1) > ROUNDING:
            raise InputError(f"start sums to {law.sum():.7g}, not 1.")
        return law.tolist()

    @abstractmethod
    def _dropped(self) -> list[str]:
        """The names of the states that a stationary start would lose."""

    @abstractmethod
    def _start_entries(self) -> str:
        """What the entries of `start` stand for, in their order."""

    def check_default_start(self) -> None:
        if dropped := self._dropped():
            raise InputError(
                f"The chain leaves {first_few(dropped)} for good, so sequences that start from its "
                "stationary law never get there. Say where they start: start=[1,0,...], with a "
                f"probability for each {self._start_entries()}; start=uniform; or start=stationary."
            )

    def _given_start(self, size: int) -> Float[np.ndarray, " size"]:
        law = np.ones(size) if self.start == "uniform" else np.array(self.start)
        if len(law) != size:
            raise InputError(
                f"start has {len(law)} entries, but needs {size}: one for each "
                f"{self._start_entries()}."
            )
        return law / law.sum()

    def _spec_options(self) -> dict[str, Any]:
        options = super()._spec_options()
        if self.start == "stationary" and not self._dropped():
            del options["start"]
        return options
