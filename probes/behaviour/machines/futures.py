"""The Hankel matrix of a model: its chance of each of some futures, after each of some pasts.

A machine with n states gives one of rank at most n, so the rank bounds the states from below.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from probes.behaviour.trials import Rule, Sequences, Trial

Chances: TypeAlias = Float[np.ndarray, "past future step token"]
Hankel: TypeAlias = Float[np.ndarray, "past column"]

_LONGEST_PAST = 11
_LONGEST_FUTURE = 5
_PASTS = 128
_FUTURES = 24
_TYPICAL_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Words:
    """Pasts and futures from real sequences. Past n is the first `ends[n]` tokens of `pasts[n]`."""

    pasts: Sequences
    ends: Int[np.ndarray, " past"]
    futures: Int[np.ndarray, "future step"]

    @classmethod
    def of(cls, trial: Trial, seed: int) -> "Words":
        """From the trial's more typical sequences. After its own slips, a model may do anything."""
        rng = np.random.default_rng(seed)
        steps = min(_LONGEST_FUTURE, (trial.length - 1) // 2)
        length = min(trial.length, _LONGEST_PAST + steps)
        tokens = trial.tokens[:, :length]
        chances = np.take_along_axis(trial.law[:, : length - 1], tokens[:, 1:, None], -1)
        least = chances.min((1, 2))
        typical = tokens[least >= np.quantile(least, 1 - _TYPICAL_SHARE)]
        pasts = np.resize(typical, (_PASTS, length))
        # Most are long, since there are few different short ones.
        ends = np.ceil(np.sqrt(rng.random(_PASTS)) * (length - steps)).astype(int)
        windows = np.lib.stride_tricks.sliding_window_view(typical[:, 1:], steps, axis=1)
        futures = rng.permutation(windows.reshape(-1, steps))[:_FUTURES]
        return cls(pasts, ends, futures)

    @property
    def length(self) -> int:
        """That of the sequences which `chances` asks about."""
        return self.pasts.shape[1]

    def chances(self, predict: Rule) -> Chances:
        """The chance, after each past, of the first steps of each future and then each token."""
        count, steps = self.futures.shape
        joined = np.zeros((len(self.pasts), count, self.length), dtype=np.int64)
        for row, end in enumerate(self.ends):
            joined[row, :, :end] = self.pasts[row, :end]
            joined[row, :, end : end + steps] = self.futures
        distinct, place = np.unique(joined.reshape(-1, self.length), axis=0, return_inverse=True)
        positions = self.ends[:, None, None] - 1 + np.arange(steps + 1)
        laws = predict(distinct)[place.reshape(-1, count, 1), positions]
        taken = np.take_along_axis(laws[:, :, :-1], self.futures[None, ..., None], -1)
        laws[:, :, 1:] *= taken.cumprod(2)
        return laws


def hankel(chances: Chances, like: Chances) -> Hankel:
    """Each chance over its mean in `like`, so that the singular values are correlations."""
    usual = like.mean(0)
    scale = np.sqrt(usual * usual.sum(-1, keepdims=True) * like[..., 0].size)
    return (chances / scale.clip(min=1e-150)).reshape(len(chances), -1)


def singular_values(chances: Chances) -> Float[np.ndarray, " rank"]:
    values = np.linalg.svd(hankel(chances, chances), compute_uv=False)
    return values / values[0]
