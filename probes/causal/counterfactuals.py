"""Counterfactual sequences that differ only in the statistics of one order."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from probes.core import Batch, OutOfScope, Tokens, add_alpha, probe

_TRIES = 8


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of sequences that a counter of `order` tells apart, and none of lower order does."""

    clean: Tokens
    corrupt: Tokens
    order: int


@probe
def counterfactuals(batch: Batch, order: int = 1, *, seed: int = 0) -> Pairs:
    """Pair each sequence with a shuffle that keeps its last k tokens and its counts of k-grams.

    At order 1 that keeps the unigram counts and the last token. Of several shuffles, the one is
    taken that most changes what has followed those last tokens.

    Args:
        batch: The clean sequences. One that no shuffle changes is left out.
        order: k. Counters of lower order predict the same after both sequences of a pair.
        seed: Seeds the shuffles.

    Returns:
        `Pairs`, with `clean` and `corrupt` tokens of one shape.
    """
    return pairs_with_same_ending(batch, order, ending=1, seed=seed)


def pairs_with_same_ending(batch: Batch, order: int, ending: int, seed: int) -> Pairs:
    """Make `counterfactuals` that leave the last `ending` tokens, and the k - 1 before, alone."""
    if not 1 <= order <= batch.length - 2:
        raise OutOfScope(f"At length {batch.length}, order must be from 1 to {batch.length - 2}.")
    rng = np.random.default_rng(seed)
    clean = []
    corrupt = []
    for row in batch.tokens.tolist():
        shuffles = (_shuffle(row[:-ending], order, rng) + row[-ending:] for _ in range(_TRIES))
        versions = np.array([row, *shuffles])
        laws = add_alpha(versions, batch.states, range(1, order + 1), batch.alpha)[:, -1]
        change = np.abs(laws - laws[0]).sum(1)
        if change.max() > 0:
            clean.append(row)
            corrupt.append(versions[change.argmax()].tolist())
    if len(clean) < 2:
        raise OutOfScope(
            f"Too few of these sequences have a counterfactual at order {order}. "
            "Use more or longer ones."
        )
    return Pairs(torch.tensor(clean), torch.tensor(corrupt), order)


def _shuffle(tokens: list[int], size: int, rng: np.random.Generator) -> list[int]:
    """A uniform draw from the sequences with the same start and the same counts of `size`-grams.

    Such a sequence is an Euler path through the graph of contexts (Altschul and Erickson, 1985).
    """
    keep = size - 1
    exits = defaultdict(list)
    for index in range(keep, len(tokens)):
        exits[tuple(tokens[index - keep : index])].append(tokens[index])

    def after(context: tuple[int, ...], token: int) -> tuple[int, ...]:
        return (*context, token)[1:]

    # A path uses every edge just if the contexts' last exits form a tree that leads to the end.
    # Wilson's algorithm draws that tree.
    in_tree = {tuple(tokens[len(tokens) - keep :])}
    last_exit = {}
    for origin in list(exits):
        context = origin
        while context not in in_tree:
            last_exit[context] = exits[context][rng.integers(len(exits[context]))]
            context = after(context, last_exit[context])
        context = origin
        while context not in in_tree:
            in_tree.add(context)
            context = after(context, last_exit[context])
    for context, stack in exits.items():
        if context in last_exit:
            stack.remove(last_exit[context])
        rng.shuffle(stack)
        if context in last_exit:
            stack.insert(0, last_exit[context])
    path = tokens[:keep]
    while len(path) < len(tokens):
        path.append(exits[tuple(path[len(path) - keep :])].pop())
    return path
