"""The attempt to refute a verdict, on data that it was not fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Bool

from probes import core
from probes.behaviour.rivals import Rival
from probes.behaviour.trials import Experiment, Gaps, Laws, Rule, Sequences, Trial
from probes.core import Estimate

Known: TypeAlias = Callable[[Sequences], Bool[np.ndarray, "sequence position"]]

SEARCHED = "sequences searched for disagreement"

HOLDS = 0.5
"""A verdict holds on a kind of data if it explains this share of the model there."""

_HOLDS_IF_CLOSE = 0.75
"""The same for one that is close on some other data, since the model is then not just noisy."""

_CLOSE_FIT = 0.002
"""A rival whose usual gap is under this share must hold on the searched sequences too.

Every trained model has some on which it goes astray. There a rival need only beat a constant guess.
"""

_EXACT_GAP = 1e-6
_NOTICEABLE_GAP = 0.02
"""In nats. No noise can explain the second gap in a rival whose usual gap is under the first."""

_SEARCH_ROUNDS = 4
_SEARCH_PARENTS = 4


@dataclass(frozen=True)
class Counterexample:
    """A sequence after which the model and its verdict part ways.

    Attributes:
        data: The kind of data that it is from.
        tokens: The sequence, up to where they differ most.
        model: The model's law of the next token.
        verdict: The verdict's.
    """

    data: str
    tokens: tuple[str, ...]
    model: tuple[float, ...]
    verdict: tuple[float, ...]


@dataclass(frozen=True)
class Attempt:
    """How a verdict fared: its share of the model on each kind of data, and where it failed."""

    checks: dict[str, Estimate] = field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    counterexample: Counterexample | None = None


@dataclass(frozen=True, eq=False)
class _Check:
    """A rival on some positions of a trial."""

    name: str
    trial: Trial
    law: Laws
    gaps: Gaps
    spread: Gaps
    positions: slice
    bar: float

    def share(self, least_spread: float) -> Estimate:
        """Where the model barely moves, the gaps are set against `least_spread` instead."""

        def share(left: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return 1 - left / np.maximum(whole, least_spread)

        parts = (self.gaps, self.spread)
        return core.bootstrap(share, *(each[:, self.positions].mean(1) for each in parts))

    def counterexample(self, labels: Sequence[str]) -> Counterexample:
        gaps = self.gaps[:, self.positions]
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        position = (self.positions.start or 0) + column
        return Counterexample(
            self.name,
            tuple(labels[token] for token in self.trial.tokens[row, : position + 1]),
            tuple(self.trial.law[row, position].tolist()),
            tuple(self.law[row, position].tolist()),
        )


def try_to_refute(
    experiment: Experiment,
    rival: Rival,
    rule: Rule | None = None,
    known: Known | None = None,
    least_spread: float = core.ROUNDING,
) -> Attempt:
    """Check a rival early and late in each of its trials, and search for a sequence that it misses.

    Args:
        experiment: The model, and its batch.
        rival: The verdict's predictor, on held-out trials.
        rule: The same on any tokens. Without it there is no search.
        known: Where the rival makes a claim, if not everywhere: a table lacks the rarest contexts.
        least_spread: Gaps that are small against this many nats refute nothing.
    """
    checks = []
    for trial, law in zip(rival.trials, rival.laws, strict=True):
        gaps = _claimed_gaps(trial, law, known)
        half = trial.length // 2
        for when, positions in (("early", slice(0, max(half, 1))), ("late", slice(half, None))):
            name = f"{trial.name}, {when}"
            checks.append(_Check(name, trial, law, gaps, trial.spread, positions, HOLDS))
    usual_spread = float(np.median([each.spread.mean() for each in rival.trials]))
    least_spread = max(least_spread, usual_spread / 2)
    shares = {each.name: each.share(least_spread) for each in checks}
    usual_gap = float(np.quantile(np.concatenate([each.gaps for each in checks]), 0.75))
    if max(map(float, shares.values())) > 1 - _CLOSE_FIT:
        checks = [replace(each, bar=_HOLDS_IF_CLOSE) for each in checks]
    failure = _failure(checks, shares, usual_gap)
    if failure is None and rule is not None:
        bar = HOLDS if usual_gap < _CLOSE_FIT * usual_spread else 0.0
        searched = _search(experiment, checks, rule, known, bar)
        shares[SEARCHED] = searched.share(max(least_spread, usual_spread))
        failure = _failure([searched], shares, usual_gap)
    if failure is None:
        return Attempt(shares)
    check, doubt = failure
    return Attempt(shares, (doubt,), check.counterexample(experiment.batch.labels))


def _claimed_gaps(trial: Trial, law: Laws, known: Known | None) -> Gaps:
    gaps = trial.gaps(law)
    return gaps if known is None else gaps * known(trial.tokens)


def _failure(
    checks: Sequence[_Check], shares: dict[str, Estimate], usual_gap: float
) -> tuple[_Check, str] | None:
    worst = min(checks, key=lambda each: shares[each.name].value - each.bar)
    share = shares[worst.name].value
    if share < worst.bar:
        held = f"only {share:.0%}" if share > 0 else "none"
        return worst, f"The verdict fails on {worst.name}: it explains {held} of the model there."
    worst = max(checks, key=lambda each: each.gaps[:, each.positions].max())
    gap = worst.gaps[:, worst.positions].max()
    if usual_gap < _EXACT_GAP and gap > _NOTICEABLE_GAP:
        return worst, (
            f"The verdict is nearly exact at most positions, but misses by {gap:.2f} nats at some, "
            f"on {worst.name}."
        )
    return None


def _search(
    experiment: Experiment, checks: Sequence[_Check], rule: Rule, known: Known | None, bar: float
) -> _Check:
    """Start from the sequences with the widest gaps, and keep the changes that widen them."""
    rng = np.random.default_rng(experiment.seed)
    whole = checks[::2]
    tokens = np.concatenate([each.trial.tokens for each in whole])
    gaps = np.concatenate([each.gaps for each in whole])
    own = np.concatenate([each.trial.law for each in whole])
    for _ in range(_SEARCH_ROUNDS):
        kept = np.argsort(-gaps.mean(1))[:_SEARCH_PARENTS]
        parents = np.resize(kept, max(experiment.count // 2, _SEARCH_PARENTS))
        changed = np.stack([_changed(tokens[row], own.shape[-1], rng) for row in parents])
        trial = Trial.of(experiment.model, SEARCHED, torch.from_numpy(changed))
        tokens = np.concatenate([tokens[kept], changed])
        gaps = np.concatenate([gaps[kept], _claimed_gaps(trial, rule(changed), known)])
        own = np.concatenate([own[kept], trial.law])
    kept = np.argsort(-gaps.mean(1))[:_SEARCH_PARENTS]
    found = Trial(SEARCHED, tokens[kept], own[kept])
    law = rule(found.tokens)
    constant = checks[0].trial.law.mean((0, 1))
    # The gap is set against whichever of the two moves further, so timidity refutes nothing.
    spread = np.maximum(found.gaps(constant), Trial(SEARCHED, found.tokens, law).gaps(constant))
    return _Check(SEARCHED, found, law, gaps[kept], spread, slice(None), bar)


def _changed(sequence: np.ndarray, states: int, rng: np.random.Generator) -> np.ndarray:
    """The sequence with a stretch redrawn, or filled with a short pattern over and over."""
    length = len(sequence)
    size = int(rng.integers(1, max(length // 2, 1) + 1))
    start = int(rng.integers(length - size + 1))
    period = int(rng.choice([1, 2, 3, 5, size]))
    changed = sequence.copy()
    changed[start : start + size] = np.resize(rng.integers(states, size=period), size)
    return changed
