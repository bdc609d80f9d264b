"""The best machine of each size. One fit often sticks, so states are split and removed in turn."""

import numpy as np

from probes.behaviour.decisions import EXACT
from probes.behaviour.machines.automaton import Machine
from probes.behaviour.machines.fitting import Fit, fit
from probes.behaviour.machines.size import ENOUGH, MOST_STATES, SPARE_STATES, Spectrum, last_needed
from probes.behaviour.trials import Trial
from probes.core import working

_SCREENING_STEPS = 60
_STEPS = 300
_STARTS = 2
_LOOSENING = 0.01
_RETRIES = 3


class Search:
    """`best[n]` is the best fit with n states so far. Sizes are compared on other sequences."""

    def __init__(self, fitted: Trial, compared: Trial, seed: int) -> None:
        self._fitted = fitted
        self._compared = compared
        self._rng = np.random.default_rng(seed)
        constant = Machine(np.ones(1), fitted.law.mean((0, 1))[:, None, None])
        self.best = {1: Fit(constant, 1.0)}

    @property
    def left(self) -> dict[int, float]:
        """For each size, the least share that a machine of at most that size leaves."""
        trial = self._compared
        gaps = [trial.gaps(each.machine.law(trial.tokens)).sum() for each in self.best.values()]
        shares = np.minimum.accumulate(gaps) / trial.spread.sum()
        return dict(zip(self.best, shares.tolist(), strict=True))

    def run(self, spectrum: Spectrum) -> None:
        """Go up until more states are of no use, and come down again."""
        self._ascend(spectrum)
        if spectrum.exact_rank is None and self.left[len(self.best)] > 2 * (1 - ENOUGH):
            return
        self._descend(1)
        # Where the predictions are exact, the fit is known to be stuck.
        rank = spectrum.exact_rank or len(self.best)
        for _ in range(_RETRIES):
            if rank < len(self.best) and self.best[rank].left > EXACT / 100:
                for size in range(rank, len(self.best) + 1):
                    self._grow(size)
                self._descend(rank - 1)
        # A better fit can show that a later state is needed.
        self._ascend(spectrum)

    def _ascend(self, spectrum: Spectrum) -> None:
        with working("states") as task:
            while self._is_too_small(spectrum):
                self._grow(len(self.best) + 1)
                task.done = len(self.best)

    def _is_too_small(self, spectrum: Spectrum) -> bool:
        left = self.left
        size = len(left)
        if size == MOST_STATES + SPARE_STATES:
            return False
        if left[size] > 1 - ENOUGH and size < MOST_STATES:
            return True
        return size < max(last_needed(left), spectrum.last_gap) + SPARE_STATES

    def _grow(self, size: int) -> None:
        """Try random machines, and each split of a state of the best machine with one fewer."""
        smaller = self.best[size - 1].machine.loosened(_LOOSENING)
        splits = [smaller.split(state, self._rng) for state in range(size - 1)]
        randoms = [Machine.random(self._rng, size, self._fitted.states) for _ in range(_STARTS)]
        self._keep_best([*splits, *randoms])

    def _descend(self, smallest: int) -> None:
        """At each size, try the best machine with one state more, without each of them."""
        for size in range(len(self.best), max(smallest, 2), -1):
            larger = self.best[size].machine
            self._keep_best([larger.without(n).loosened(_LOOSENING) for n in range(size)])

    def _keep_best(self, starts: list[Machine]) -> None:
        screened = [fit(each, self._fitted, _SCREENING_STEPS) for each in starts]
        found = fit(min(screened, key=lambda each: each.left).machine, self._fitted, _STEPS)
        size = found.machine.size
        if size not in self.best or found.left < self.best[size].left:
            self.best[size] = found
