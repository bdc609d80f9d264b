"""Which heads are induction heads, and of what order?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from probes.causal.ablation import AblationResult, ablate_each
from probes.core import Batch, Head, InputError, Result, columns, probe
from probes.heads.patterns import HeadPattern, pattern_tokens, score_patterns, score_until_unmatched
from probes.models import Model, Part, inspectable_for


@dataclass(frozen=True)
class HeadResult(HeadPattern):
    """A head's pattern, which is a hint, and its mean ablation, which is the test.

    `ablation` is None only for a head that was not among the `candidates`.
    """

    ablation: AblationResult | None

    @property
    def effect(self) -> float:
        """The rise in loss without the head; minus infinity if that was not measured."""
        if self.ablation is None:
            return -inf
        return self.ablation.loss_increase.value


@dataclass(frozen=True)
class InductionResult(Result):
    """Every head, in order. Iterate over it, or index it: `result[layer, head]`.

    Heads can stand in for each other. So if several match, `together` cuts them all at once, and
    its null, `control`, cuts as many that do not, drawn at random from the same layers if it can.
    """

    heads: tuple[HeadResult, ...]
    together: AblationResult | None = None
    control: AblationResult | None = None

    @property
    def best(self) -> HeadResult | None:
        """The induction head of highest order, then of most effect; None if there is none."""
        found = [head for head in self.heads if head.order > 0]
        return max(found, key=lambda head: (head.order, head.effect), default=None)

    def __iter__(self) -> Iterator[HeadResult]:
        return iter(self.heads)

    def __getitem__(self, index: tuple[int, int]) -> HeadResult:
        return {head.id: head for head in self.heads}[Head(*index)]

    def to_frame(self) -> pd.DataFrame:
        """One row a head."""
        return pd.DataFrame(_row(head) for head in self.heads)

    def gains_frame(self) -> pd.DataFrame:
        """The match gains as a table.

        Returns:
            One row for each head and lag.
        """
        return pd.DataFrame(
            {"head": head.name, "lag": lag, **columns(gain, "gain")}
            for head in self.heads
            for lag, gain in enumerate(head.gains, start=1)
        )

    def lags_frame(self) -> pd.DataFrame:
        """The lag profiles as a table.

        Returns:
            One row for each head and lag, with its mean attention.
        """
        return pd.DataFrame(
            {"head": head.name, "lag": lag, "attention": attention}
            for head in self.heads
            for lag, attention in enumerate(head.lags.attention)
        )


def _row(head: HeadResult) -> dict[str, Any]:
    cut = head.ablation
    row: dict[str, Any] = {
        "layer": head.layer,
        "head": head.head,
        "order": head.order,
        "matches": head.matches,
        "certain": head.certain,
        "dominant_lag": head.lags.dominant,
        "reads": head.reads,
        "skips": head.skips,
        "closest_without": cut.closest if cut else None,
        **columns(cut.loss_increase if cut else None, "loss_increase"),
        **columns(head.lags.peak, "peak"),
    }
    for lag, gain in enumerate(head.gains, start=1):
        row |= columns(gain, f"gain_{lag}")
    return row


@probe
def induction(
    model: Model,
    batch: Batch,
    *,
    max_order: int | None = None,
    sequences: int | None = None,
    candidates: int | None = None,
    seed: int = 0,
) -> InductionResult:
    """Find the induction heads and their orders, and test each head by ablation.

    On i.i.d. tokens, r_j is the fraction of a head's attention on keys i with x[i - j] =
    x[n - j + 1]. Its match gain is (r_j - null) / (1 - null), where the null is the same fraction
    for the head's mean pattern; so a head that attends by position alone scores 0. After Rajaraman
    et al. (2024).

    Args:
        model: A TransformerLens or transformers model.
        batch: Gives the states and the length. The heads are mean-ablated on it.
        max_order: The last lag to score; by default, lags are scored until one fails to match.
        sequences: How many i.i.d. sequences to score patterns on; by default 16 to 128, by length.
        candidates: Ablate only this many heads: those most like an induction or a previous-token
            head. By default, all.
        seed: Seeds the i.i.d. tokens and the control.

    Returns:
        An `InductionResult`. `.best` is the induction head of highest order, or None, and
        `result[layer, head]` has any head's `order`, `gains`, `lags` and `ablation`.
    """
    model = inspectable_for(model, batch)
    if sequences is not None and sequences < 2:
        raise InputError(f"sequences must be at least 2, not {sequences}.")
    if candidates is not None and candidates < 0:
        raise InputError(f"candidates must not be negative, but is {candidates}.")
    tokens = pattern_tokens(batch, seed, sequences)
    if max_order is None:
        patterns = score_until_unmatched(model, tokens, batch)
    else:
        patterns = score_patterns(model, tokens, max_order)
    singles = patterns if candidates is None else _candidates(patterns, candidates)
    groups = [[head] for head in singles] + _matching_and_control(patterns, seed)
    parts = [[Part.from_head(head.id) for head in group] for group in groups]
    cuts = ablate_each(model, batch, parts)
    alone = {head.id: cut for head, cut in zip(singles, cuts, strict=False)}
    heads = (HeadResult(**vars(head), ablation=alone.get(head.id)) for head in patterns)
    return InductionResult(tuple(heads), *cuts[len(singles) :])


def _candidates(patterns: Sequence[HeadPattern], count: int) -> list[HeadPattern]:
    """A quarter by their attention at lag 1, and the rest by their greatest gain."""
    looking_back = sorted(patterns, key=lambda head: -head.lags.attention[1])[: count // 4]
    rest = [head for head in patterns if head not in looking_back]
    rest.sort(key=lambda head: -max((gain.value for gain in head.gains if gain), default=-inf))
    return looking_back + rest[: count - len(looking_back)]


def _matching_and_control(patterns: Sequence[HeadPattern], seed: int) -> list[list[HeadPattern]]:
    """The groups for `together` and `control`, as far as there are heads for them."""
    matching = [head for head in patterns if head.matches]
    if len(matching) < 2:
        return []
    shuffled = (patterns[index] for index in np.random.default_rng(seed).permutation(len(patterns)))
    others = [head for head in shuffled if not head.matches]
    if len(others) < len(matching):
        return [matching]
    control: list[HeadPattern] = []
    for head in matching:
        distances = [abs(other.layer - head.layer) for other in others]
        control.append(others.pop(int(np.argmin(distances))))
    return [matching, control]
