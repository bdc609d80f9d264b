"""Where the sequences of a single chain start, and when the user must be asked."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, field_validator

from interp.sources.base import LawsByName, MarkovSource, SlotLaw, TokenArray, as_numbers
from interp.support.fields import ROUNDING, Probability
from interp.support.settings import first_few
from probes import InputError

ASK_FOR_START = "Say where sequences start, as in start=[1,0,...] or start=uniform."


class SingleChain(MarkovSource):
    """One chain, seen or hidden, for all sequences. It adds the strategy `stationary`."""

    @property
    @abstractmethod
    def stationary(self) -> Float[np.ndarray, " state"]: ...

    @property
    def _is_stationary(self) -> bool:
        return getattr(self, "start", "stationary") == "stationary"

    def _simpler_laws(self) -> LawsByName:
        # From another start, that law may rule out tokens that do occur.
        return {"stationary": self._stationary_law} if self._is_stationary else {}

    def _stationary_law(self, tokens: TokenArray) -> SlotLaw:
        return np.broadcast_to(self.stationary, (len(tokens), tokens.shape[1] + 1, self.states))


class WithStart(SingleChain):
    """A source whose sequences start from its stationary law, uniformly, or from a given law."""

    # Stored only if it is set, or the chain would no longer match its stored runs and rows.
    start: tuple[Probability, ...] | Literal["stationary", "uniform"] = Field(
        default="stationary", exclude_if=lambda start: start == "stationary"
    )

    @field_validator("start", mode="before")
    @classmethod
    def _named_or_a_law(cls, value: Any) -> Any:
        if isinstance(value, str) and value in ("stationary", "uniform"):
            return value
        law = as_numbers(value)
        if law.ndim != 1 or not (law >= -ROUNDING).all():
            raise InputError("start must be stationary, uniform, or a law such as [1,0,0].")
        if abs(law.sum() - 1) > ROUNDING:
            raise InputError(f"start sums to {law.sum():.7g}, not 1.")
        return law.tolist()

    @abstractmethod
    def _lost_states(self) -> list[str]:
        """The names of the states that a stationary start would lose."""

    @abstractmethod
    def _start_entries(self) -> str:
        """What the entries of `start` stand for, in their order."""

    def check_default_start(self) -> None:
        """Refuse a stationary start that would never reach some of the states."""
        if lost := self._lost_states():
            raise InputError(
                f"The chain leaves {first_few(lost)} for good, so sequences that start from its "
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
        if self._is_stationary and not self._lost_states():
            del options["start"]
        return options
