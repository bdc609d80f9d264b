"""Running edits on pairs of sequences, and scoring how far the predictions follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probes import core
from probes.core import Estimate, Law, OutOfScope
from probes.models import HiddenStates
from probes.readouts import linear_maps
from probes.readouts.linear_maps import FITTED, HELD_OUT, RIDGES
from probes.readouts.steering_pairs import FEWEST_PAIRS, Changes, Regression, find_pairs
from probes.readouts.steering_targets import Target

Moves = Float[Tensor, "trial offset state"]
"""A change in the prediction, at the edited position and at those just after it."""

_HERE = slice(0, 1)
_LATER = slice(1, None)
_NEGLIGIBLE = 1e-4
"""A squared gap between laws that is this share of the whole gap, or less, is none."""

_LEAST_SQUARED_GAP = 1e-10
_JOINT_WIDTH = 1024


@dataclass(frozen=True)
class Following:
    """How far predictions go towards the donor's law: 0 is not at all, and 1 all the way.

    Attributes:
        here: At the edited position. None, like the others, if the laws do not differ there.
        later: At the next positions.
        same_law: At the next positions, in the pairs whose laws agree at the edited one.
        broken: The share of the trials in which the model gave NaN. They count as no move.
    """

    here: Estimate | None
    later: Estimate | None
    same_law: Estimate | None
    broken: float


class Trials:
    """The pairs for one target, with what the model's sites hold on them."""

    def __init__(
        self, hidden: HiddenStates, names: Sequence[str], target: Target, seed: int
    ) -> None:
        self._hidden = hidden
        self._target = target
        self._seed = seed
        self.pairs = find_pairs(target)
        self._tokens = target.tokens[self.pairs.rows]
        self._scored = self.pairs.positions[:, None] + torch.arange(self.pairs.horizon + 1)
        self._law = self._at_scored(target.law[self.pairs.rows])
        self._wanted = _to_donor(self._law)
        if self._wanted.square().mean() < _LEAST_SQUARED_GAP:
            raise OutOfScope(
                f"Sequences that differ in {target.name} have the same law, there and just after, "
                "so there is nothing for the prediction to follow."
            )
        self._log_probs = self._at_scored(hidden.model.log_probs(self._tokens))
        self._intact = self._log_probs.exp()
        self._activations = hidden.read(target.tokens, names, target.window)
        self._along = Regression.of(target, self.pairs, target.contexts, target.fixed_lags).whole

    def steered(self, names: Sequence[str]) -> Following:
        """Move the sites as they move with the target."""
        return self._run({name: self._along @ self._fitted(name) for name in names})

    def steered_strictly(self, names: Sequence[str]) -> Following | None:
        """Move them only as they move with the target while the recent tokens stay the same.

        It is None if the target is nothing but those tokens.
        """
        if not (self._target.recent_lags and self._strict.has_freedom):
            return None
        return self._run({name: self._strict.partial @ self._fitted(name) for name in names})

    def control(self, names: Sequence[str]) -> Following:
        """Move them as far, along the difference between their values at two random places.

        Both trials of a pair take one direction, so what it does by chance cancels. What is left
        is the effect of blurring what the site held.
        """
        generator = torch.Generator().manual_seed(self._seed)
        trials, rows = self._along.shape
        drawn = torch.randint(rows, (2, trials // 2), generator=generator)
        one, other = drawn.repeat_interleave(2, 1)
        changes = {}
        for name in names:
            values = self._fitted(name)
            size = (self._along @ values).norm(dim=-1, keepdim=True)
            changes[name] = size * torch.nn.functional.normalize(values[one] - values[other])
        return self._run(changes)

    def ceiling(self) -> Following:
        """Give the model the donor's own tokens."""
        return self._following(_to_donor(self._intact))

    def explained(self) -> Estimate | None:
        """How much better than a constant the unedited model predicts the law: 1 if exactly."""
        by_pair = (len(self._law) // 2, -1, self._law.shape[-1])
        law = self._law.reshape(by_pair)
        return core.explained_share(law.numpy(), self._log_probs.reshape(by_pair).numpy())

    def alignment(self) -> Estimate:
        """The cosine between the pairs' differences in the model's prediction and in the law."""
        own = _to_donor(self._intact)
        sums = (_by_pair(each).numpy() for each in (own * self._wanted, own**2, self._wanted**2))
        return core.bootstrap(lambda both, a, b: both / np.sqrt(a * b).clip(min=1e-300), *sums)

    def shifted_prediction(self) -> Estimate | None:
        """The move that the edit gives at a site which holds only the prediction, or its logits."""
        target = self._target
        fitted = self._hidden.model.log_probs(target.tokens[FITTED])[:, target.window].flatten(0, 1)
        as_law = self._along @ fitted.exp()
        logits = self._log_probs[:, 0] + self._along @ fitted
        as_logits = logits.softmax(-1) - self._intact[:, 0]
        shares = [self._share(each[:, None], _HERE) for each in (as_law, as_logits)]
        return max(filter(None, shares), key=float, default=None)

    def accounted(self) -> Following:
        """Move the law itself as it moves with the target, given the tokens that a pair shares."""
        target = self._target
        moves = []
        for offset in range(self.pairs.horizon + 1):
            shared = [target.tokens.roll(-each, 1)[:, target.window] for each in range(offset + 1)]
            _, contexts = torch.stack(shared, -1).flatten(0, 1).unique(dim=0, return_inverse=True)
            fit = Regression.of(target, self.pairs, contexts.view_as(shared[0]), target.fixed_lags)
            law = target.law.roll(-offset, 1)[FITTED, target.window]
            moves.append(fit.whole @ law.flatten(0, 1))
        return self._following(torch.stack(moves, 1))

    def readable(self, names: Sequence[str]) -> Estimate:
        """The R^2 of a read-out of the pairs' differences; for wide sites, that of the best one."""
        width = sum(self._activations[name].shape[-1] for name in names)
        if len(names) > 1 and width > _JOINT_WIDTH:
            return max((self.readable([name]) for name in names), key=float)
        values = self._target.values
        features = [linear_maps.standardised(self._activations[name]) for name in names]
        decoded = torch.zeros_like(values)
        decoded[HELD_OUT] = linear_maps.predict(torch.cat(features, -1), values, RIDGES)
        start = self._target.window.start
        errors = self.pairs.gaps(decoded - values, start)[::2].square().sum(-1)
        totals = self.pairs.gaps(values, start)[::2].square().sum(-1)
        return core.bootstrap(lambda e, total: 1 - e / total, errors.numpy(), totals.numpy())

    @cached_property
    def _strict(self) -> Regression:
        target = self._target
        return Regression.of(target, self.pairs, target.contexts, target.recent_lags)

    def _fitted(self, name: str) -> Float[Tensor, "fitted_row width"]:
        return self._activations[name][FITTED].flatten(0, 1).double()

    def _at_scored(self, law: Law) -> Moves:
        return law.take_along_dim(self._scored[..., None], 1)

    def _run(self, changes: Mapping[str, Changes]) -> Following:
        """Sites are set, and not added to, so that a change is not made again at each layer."""
        values = {}
        for name, change in changes.items():
            seen = self._activations[name].double()
            own = seen[self.pairs.rows, self.pairs.positions - self._target.window.start]
            # Within the range that was seen, so that a count or a probability stays one.
            values[name] = (own + change).clamp(seen.amin((0, 1)), seen.amax((0, 1)))
        log_probs = self._hidden.log_probs_with(self._tokens, self.pairs.positions, values)
        return self._following(self._at_scored(log_probs.exp()) - self._intact)

    def _following(self, moves: Moves) -> Following:
        broken = float(moves.isnan().flatten(1).any(1).double().mean())
        moves = moves.nan_to_num(0)
        gaps = self._wanted[::2].square().sum(-1)
        laws_agree = gaps[:, 0] < _NEGLIGIBLE * gaps[:, _LATER].sum(1)
        same_law = None
        if laws_agree.sum() >= FEWEST_PAIRS:
            same_law = self._share(moves, _LATER, laws_agree)
        return Following(self._share(moves, _HERE), self._share(moves, _LATER), same_law, broken)

    def _share(
        self, moves: Moves, offsets: slice, pairs: Bool[Tensor, " pair"] | slice = slice(None)
    ) -> Estimate | None:
        """The slope of the moves on the wanted ones. A KL would count mere blurring as progress."""
        wanted = self._wanted[:, offsets]
        totals = _by_pair(wanted.square())[pairs]
        if totals.sum() <= _NEGLIGIBLE * self._wanted.square().sum():
            return None
        return core.ratio(_by_pair(moves[:, offsets] * wanted)[pairs].numpy(), totals.numpy())


def _to_donor(laws: Moves) -> Moves:
    return laws.unflatten(0, (-1, 2)).flip(1).flatten(0, 1) - laws


def _by_pair(values: Moves) -> Float[Tensor, " pair"]:
    return values.sum((1, 2)).view(-1, 2).sum(1)
