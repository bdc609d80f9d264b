"""A fitted read-out that can be applied to new activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from probes import core
from probes.core import Batch, InputError
from probes.models import Model, hidden_states_for
from probes.models.adapter import as_predictor
from probes.models.site_search import wrong_name


@dataclass(frozen=True, eq=False, repr=False)
class AffineMap:
    """`activations @ weights + bias`, for raw activations. Call it on them to decode.

    Attributes:
        sites: Those whose activations it takes, side by side in this order.
        weights: A dimension that never varied has a row of zeros.
    """

    sites: tuple[str, ...]
    weights: Float[np.ndarray, "dimension target"]
    bias: Float[np.ndarray, " target"]

    def __call__(self, activations: Any) -> Float[np.ndarray, "... target"]:
        """Decode activations: an array or a tensor whose last axis is their dimensions."""
        try:
            values = torch.as_tensor(activations).detach().cpu().double().numpy()
        except (TypeError, ValueError, RuntimeError):
            raise InputError("A map takes activations as one array of numbers.") from None
        if values.shape[-1:] != self.weights.shape[:1]:
            raise InputError(
                f"This map takes the {len(self.weights)} dimensions of {core.series(self.sites)} "
                f"on the last axis, but the activations have shape {values.shape}."
            )
        return values @ self.weights + self.bias

    def activations(self, model: Model, tokens: Any) -> Float[Tensor, "sequence position column"]:
        """Run a model, and give the activations that this map takes.

        Args:
            model: As it was given to the probe, with its `Adapter` if it had one.
            tokens: States, as [sequence, position] or one sequence.

        Returns:
            The activations of its `sites`, side by side, on the CPU.
        """
        checked = core.as_tokens(tokens)
        length = checked.shape[1]
        predictor = as_predictor(model, length)
        hidden = hidden_states_for(predictor, Batch(checked, predictor.count_states(length)))
        for name in self.sites:
            if name not in hidden.sites.widths:
                raise wrong_name(name, list(hidden.sites.names))
        return torch.cat(list(hidden.read(checked, self.sites).values()), -1)

    def __repr__(self) -> str:
        dimensions, targets = self.weights.shape
        return f"AffineMap({dimensions} dimensions of {core.series(self.sites)} to {targets})"


@dataclass(frozen=True, eq=False)
class Features:
    """Standardised activations, with what it takes to go back to their raw units.

    Attributes:
        values: The dimensions that are kept, less `centre` and over `deviation`.
        is_kept: For each raw dimension, whether it varies by more than rounding.
    """

    sites: tuple[str, ...]
    values: Float[Tensor, "sequence position kept"]
    centre: Float[Tensor, " kept"]
    deviation: Float[Tensor, " kept"]
    is_kept: Tensor

    @classmethod
    def side_by_side(cls, features: Sequence["Features"]) -> "Features":
        """Several sites as one."""
        joined = {
            name: torch.cat([getattr(each, name) for each in features], -1)
            for name in ("values", "centre", "deviation", "is_kept")
        }
        return cls(tuple(site for each in features for site in each.sites), **joined)

    def raw_map(
        self, weights: Float[Tensor, "kept target"], bias: Float[Tensor, " target"]
    ) -> AffineMap:
        """The map from raw activations that equals `values @ weights + bias`."""
        scaled = weights / self.deviation[:, None]
        raw = weights.new_zeros(len(self.is_kept), weights.shape[1])
        raw[self.is_kept] = scaled
        return AffineMap(self.sites, raw.numpy(), (bias - self.centre @ scaled).numpy())
