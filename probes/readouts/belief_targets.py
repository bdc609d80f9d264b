"""What `beliefs` reads: a batch's belief, and the parts of a joint one."""

from dataclasses import dataclass
from itertools import product

import torch

from probes import core
from probes.core import Batch, JointBelief, MeanKernel, OutOfScope
from probes.readouts import linear_maps
from probes.readouts.linear_maps import Table, Weights

PART = "part"
FEWEST_SEQUENCES = 16

_KEPT_POINTS = 10_000


@dataclass(frozen=True)
class BeliefTarget:
    """A belief at every token of a batch.

    Attributes:
        columns: The name of each of its numbers.
        rows: For a kernel, the context of each row.
        weights: For a part's own belief, the posterior of that part.
    """

    values: Table
    columns: tuple[str, ...]
    rows: tuple[str, ...] = ()
    weights: Weights | None = None

    @property
    def counted_tokens(self) -> int:
        """How many tokens it is fitted and scored on, each by its weight."""
        if self.weights is None:
            return self.values.shape[:2].numel()
        return round(float(self.weights.sum()))

    @property
    def can_be_read(self) -> bool:
        """Whether there is something to fit it on, and a variance to explain."""
        if self.weights is not None:
            splits = (*linear_maps.FITTED_HALVES, linear_maps.HELD_OUT)
            if any(self.weights[split].sum() < 1 for split in splits):
                return False
        return linear_maps.varies(self.values, self.weights)

    def some(self, held_out: Table) -> Table:
        """Enough of the held-out sequences for a picture; of a part's, those that favour it."""
        if self.weights is not None:
            favour = self.weights[linear_maps.HELD_OUT].mean(1)
            held_out = held_out[favour >= favour.max() / 2]
        return held_out[: max(1, _KEPT_POINTS // held_out.shape[1])].clone()


def batch_and_target(batch: Batch, features: int) -> tuple[Batch, BeliefTarget]:
    """As many of the sequences as fit in memory beside so many features, and their beliefs."""
    function = batch.belief_function
    size = linear_maps.as_targets("The belief", function, batch.tokens[:1]).shape[-1]
    if size > core.MAX_BELIEF_STATES:
        raise OutOfScope(
            f"The belief is over {size:,} states; the limit is {core.MAX_BELIEF_STATES:,}."
        )
    affordable = linear_maps.FEATURE_CELLS // (batch.length * (features + size))
    some = batch[: max(FEWEST_SEQUENCES, affordable)]
    values = linear_maps.as_targets("The belief", function, some.tokens)
    target = BeliefTarget(values, _numbered(size))
    if isinstance(function, JointBelief):
        target = BeliefTarget(values, _joint_columns(function))
    if isinstance(function, MeanKernel) and function.lags:
        rows = tuple(map(" ".join, product(batch.labels, repeat=len(function.lags))))
        columns = tuple(f"{row} → {label}" for row, label in product(rows, batch.labels))
        target = BeliefTarget(values, columns, rows)
    if not target.can_be_read:
        raise OutOfScope("The belief is the same after any tokens, so there is nothing to decode.")
    return some, target


def part_targets(joint: Table, function: JointBelief) -> dict[str, BeliefTarget]:
    """The posterior over the parts, and the belief of each that has states, given that part."""
    blocks = [joint[..., block] for block in function.part_columns]
    posterior = torch.stack([block.sum(-1) for block in blocks], -1)
    targets = {PART: BeliefTarget(posterior, _numbered(len(blocks)))}
    for index, block in enumerate(blocks):
        size = block.shape[-1]
        if size > 1:
            # Where a part is ruled out, a model has no reason to follow its state.
            weights = posterior[..., index]
            own = (block / weights[..., None]).nan_to_num()
            targets[f"state in part {index}"] = BeliefTarget(own, _numbered(size), weights=weights)
    return targets


def _numbered(size: int) -> tuple[str, ...]:
    return tuple(map(str, range(size)))


def _joint_columns(function: JointBelief) -> tuple[str, ...]:
    return tuple(
        f"{part}:{state}" if size > 1 else str(part)
        for part, size in enumerate(function.sizes)
        for state in range(size)
    )
