"""Which states of a first-order chain a model fails to tell apart, and what that costs it."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from scipy.special import rel_entr

from interp.runs import Run
from interp.sources.fixed import FixedSource

Kernel = Float[np.ndarray, "state state"]
Groups = Int[np.ndarray, " state"]


def groups_of(table: Kernel, kernel: Kernel) -> Groups:
    """Group the states whose rows are under half as far apart as any two of the kernel's."""
    is_near = squareform(pdist(table)) < pdist(kernel).min() / 2
    return connected_components(is_near)[1]


def best_learnt(kernel: Kernel, stationary: Float[np.ndarray, " state"], groups: Groups) -> float:
    """The fraction learnt by the best predictor that knows only the current state's group."""
    weights = (groups[:, None] == groups) * stationary
    merged = weights @ kernel / weights.sum(axis=1, keepdims=True)
    gap = stationary @ rel_entr(kernel, merged).sum(axis=1)
    gain = stationary @ rel_entr(kernel, stationary).sum(axis=1)
    return float(1 - gap / gain)


def merging(run: Run) -> tuple[int, float]:
    """How many groups the run's last model tells apart, and the most that those let it learn."""
    assert isinstance(run.source, FixedSource)
    kernel = run.source.matrix
    tokens = run.source.sample(4, run.length, 1).tokens
    with torch.no_grad():
        law = run.model()(tokens).softmax(dim=-1)
    table = np.stack([law[tokens == state].mean(0).numpy() for state in range(run.states)])
    groups = groups_of(table, kernel)
    return len(set(groups)), best_learnt(kernel, run.source.stationary, groups)
