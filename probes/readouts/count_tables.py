"""A counter's table after each token, and read-outs of the rows that it does not need just then."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.core import Estimate, Tokens, bootstrap
from probes.core.references import context_ids
from probes.readouts import linear_maps
from probes.readouts.linear_maps import HELD_OUT, Coefficients, Squares, Table

Counts = Float[Tensor, "sequence position context state"]


def contexts_of(tokens: Tokens, states: int, lags: Sequence[int]) -> Int[Tensor, "sequence slot"]:
    """The context of each token, and of the one after the last; -1 where it is not yet full."""
    return torch.from_numpy(context_ids(tokens.numpy(), states, lags))


def running_counts(tokens: Tokens, states: int, lags: Sequence[int]) -> Counts:
    """How often each state has followed each context, up to and with each token."""
    contexts = contexts_of(tokens, states, lags)[:, :-1]
    cells = contexts.clamp(min=0) * states + tokens
    seen = torch.zeros(*tokens.shape, states ** (len(lags) + 1), dtype=torch.float64)
    seen.scatter_(2, cells[..., None], (contexts >= 0).double()[..., None])
    return seen.cumsum(1).unflatten(2, (-1, states))


def smoothed(counts: Counts, alpha: float) -> Counts:
    """Each row as the law that a counter would predict in that context."""
    return (counts + alpha) / (counts + alpha).sum(-1, keepdim=True)


class OtherRows:
    """Read-outs of the rows of all the contexts but the current one.

    Each current context has its own map, as a model may move its rows about. So the nulls, too,
    know the context.
    """

    def __init__(self, table: Counts, contexts: Int[Tensor, "sequence position"]) -> None:
        self._table = table
        self._contexts = contexts
        self._totals = self.errors(table.new_zeros(*contexts.shape, 0))

    def errors(self, *features: Table) -> Squares:
        """Each held-out sequence's squared error, for a map from these features side by side."""
        return self.fit(torch.cat(features, -1))[0]

    def fit(self, inputs: Table) -> tuple[Squares, dict[int, Coefficients]]:
        """Those errors, and the map of each context that came often enough to have one."""
        errors = torch.zeros(self._contexts[HELD_OUT].shape, dtype=torch.float64)
        maps = {}
        for context in range(self._table.shape[2]):
            is_current = self._contexts == context
            first, second, held_out = (
                self._rows(inputs[part], self._table[part], is_current[part], context)
                for part in (*linear_maps.FITTED_HALVES, HELD_OUT)
            )
            if len(first[0]) and len(second[0]):
                matrix, bias = maps[context] = linear_maps.fit_rows(first, second)
                gaps = held_out[0] @ matrix + bias - held_out[1]
                errors[is_current[HELD_OUT]] = gaps.square().sum(-1)
        return errors.sum(1).numpy(), maps

    def r_squared(self, errors: Squares) -> Estimate:
        """The share of the held-out variance that a read-out with these errors explains."""
        return bootstrap(lambda error, total: 1 - error / total, errors, self._totals)

    def lead(self, errors: Squares, others: Squares) -> Estimate:
        """By how much one read-out's R^2 is above another's, on the same sequences."""
        return bootstrap(
            lambda own, other, total: (other - own) / total, errors, others, self._totals
        )

    @staticmethod
    def _rows(inputs: Table, table: Counts, where: Tensor, context: int) -> linear_maps.Pairs:
        is_other = torch.arange(table.shape[2]) != context
        return inputs[where], table[where][:, is_other].flatten(1)
