"""Memorised kernels that a model chooses among, found where it has made its choice."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from probes.behaviour.formulas.fitting import Target
from probes.behaviour.unseen_chains import Lags

_TABLE_LIKE = 0.15
"""Predictions are a table's if it leaves under this share of their variance."""


def settled_kernels(whole: Target, last_lag: int) -> Iterator[tuple[Lags, list[float]]]:
    """The cells of a table of one lag, for each sequence in whose second half the model is one."""
    queries = whole.queries
    late = slice(queries.length // 2, None)
    laws = whole.law.T.reshape(*queries.tokens.shape, queries.states)[:, late]
    lags = [(lag,) for lag in range(1, last_lag + 1)]
    contexts = [queries.contexts(each).reshape(queries.tokens.shape)[:, late] for each in lags]
    for row, law in enumerate(laws):
        tables = [_mean_by_context(each[row], law) for each in contexts]
        rests = (law - table[each[row]] for table, each in zip(tables, contexts, strict=True))
        left = [np.square(rest).mean() for rest in rests]
        if left and min(left) < _TABLE_LIKE * law.var(0).mean():
            best = int(np.argmin(left))
            logits = np.log(tables[best] + 1e-4)
            yield lags[best], (logits[:, :-1] - logits[:, -1:]).ravel().tolist()


def _mean_by_context(
    contexts: np.ndarray, law: Float[np.ndarray, "position state"]
) -> Float[np.ndarray, "context state"]:
    """A context that did not come up gets the uniform law."""
    sums = np.full((law.shape[1], law.shape[1]), 1e-9)
    np.add.at(sums, contexts, law)
    return sums / sums.sum(1, keepdims=True)
