"""The numbers that describe a chain, as settings with their valid ranges."""

from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field

from interp.support.limits import MAX_ORDER, MAX_STATES

ROUNDING = 1e-6
"""How far arithmetic in float32 may take a probability, or a sum of them, from its value."""


def _without_rounding(probability: float) -> float:
    clipped = min(max(probability, 0.0), 1.0)
    return clipped if abs(probability - clipped) <= ROUNDING else probability


States: TypeAlias = Annotated[int, Field(ge=2, le=MAX_STATES)]
Order: TypeAlias = Annotated[int, Field(ge=1, le=MAX_ORDER)]
Alpha: TypeAlias = Annotated[float, Field(ge=1e-3, le=1e6)]
Probability: TypeAlias = Annotated[float, AfterValidator(_without_rounding), Field(ge=0, le=1)]
Seed: TypeAlias = Annotated[int, Field(ge=0, lt=2**63)]
