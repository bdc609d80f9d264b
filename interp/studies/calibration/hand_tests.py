"""What a model has learnt, judged from hand-made inputs whose right answers are plain.

Nothing here is shared with `probes.algorithm`: no random chain, no fitted table, no correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice, permutations
from math import log
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from interp.studies.calibration.labels import Label
from probes import Adapter
from probes.core import Law, Strategy, Tokens, as_tokens

Motif = tuple[int, ...]

_ENDING = 12
_FOLLOWS = 0.6
_IGNORES = 0.35


def label(model: Any, states: int, length: int, hidden_law: Strategy | None = None) -> Label | None:
    """What the model has learnt; None if the tests disagree, or cannot tell the kinds apart.

    `hidden_law` is the Bayes law of a training source that is a pool, a mixture or a hidden chain.
    It is the control: on these inputs a large pool's looks like a counter, and some like a table.
    """
    if hidden_law is None:
        return _label(model, states, length, has_hidden_state=False)

    def exact(tokens: Tokens) -> Law:
        return torch.as_tensor(hidden_law(tokens)).clamp(min=1e-12).log()

    if _label(exact, states, length, has_hidden_state=True) != Label("inference"):
        return None
    return _label(model, states, length, has_hidden_state=True)


def _label(model: Any, states: int, length: int, has_hidden_state: bool) -> Label | None:
    tester = _Tester(Adapter(model), states, length)
    by_ending, by_past = tester.spreads()
    if max(by_ending, by_past) < 0.04:
        return Label("constant")
    if by_past < by_ending / 3:
        reach = tester.reach()
        if has_hidden_state and reach.start > 1:
            return Label("inference")
        return Label("table", reach)
    highest = 5 if states == 2 else 2
    followed = {k: tester.follows(_motifs(states, k)) for k in range(1, highest + 1)}
    order = next((k for k, share in followed.items() if share < _FOLLOWS), 1) - 1
    counts = tester.counts_a_rare_context if order else tester.counts_frequencies
    if not counts():
        return Label("inference") if has_hidden_state else None
    if followed[order + 1] < _IGNORES:
        return Label("counts", [order])
    return None


@dataclass(frozen=True)
class _Tester:
    model: Adapter
    states: int
    length: int

    def laws(self, rows: Any) -> Float[np.ndarray, "row position state"]:
        return self.model.log_probs(as_tokens(rows)).exp().numpy()

    def repeated(self, motif: Motif, ending: Sequence[int] = ()) -> list[int]:
        return [*islice(cycle(motif), self.length - len(ending)), *ending]

    def endings(self, size: int) -> list[list[int]]:
        """Stretches of a sequence that holds every word of this size once."""
        words = _de_bruijn(self.states, size) * 2
        return [list(words[start : start + _ENDING]) for start in range(len(words) // 2)]

    def spreads(self) -> tuple[float, float]:
        """How far the prediction moves with the last 12 tokens, and with all that came before."""
        pasts = [*((state,) for state in range(self.states)), *_motifs(self.states, 1)]
        endings = self.endings(7 if self.states == 2 else 3)
        rows = [self.repeated(past, ending) for past in pasts for ending in endings]
        laws = self.laws(rows)[:, -1].reshape(len(pasts), -1, self.states)
        return float(np.sqrt(laws.var(1).mean())), float(np.sqrt(laws.var(0).mean()))

    def reach(self) -> range:
        """From the last lag at which a changed token clearly matters, to the last with a trace."""
        # Long words, since a far lag may matter only in a context that training seldom showed.
        endings = self.endings(int(log(1000, self.states)))
        rows = np.array([self.repeated((0, 1), ending) for ending in endings])
        usual = self.laws(rows)[:, -1]
        effects = []
        for lag in range(1, _ENDING + 1):
            changed = rows.copy()
            changed[:, -lag] = (changed[:, -lag] + 1) % self.states
            effects.append(np.square(self.laws(changed)[:, -1] - usual).mean())
        clear, trace = (np.flatnonzero(effects >= share * max(effects)) for share in (0.1, 0.005))
        return range(clear[-1] + 1, trace[-1] + 2)

    def follows(self, motifs: Sequence[Motif]) -> float:
        """How far it gets from chance to Laplace's rule, on motifs that repeat without fail."""
        rows = np.array([self.repeated(motif) for motif in motifs])
        right = np.take_along_axis(self.laws(rows)[:, :-1], rows[:, 1:, None], -1)
        seen = max(0.75 * self.length / len(motifs[0]) - 0.5, 1)
        return self._towards_laplace(right[:, self.length // 2 :].mean(), seen)

    def _towards_laplace(self, chance: float, seen: float) -> float:
        uniform = 1 / self.states
        return float((chance - uniform) / ((seen + 1) / (seen + self.states) - uniform))

    def counts_a_rare_context(self) -> bool:
        """In "aaaab aaaab", a counter expects a after b. What picks a sticky chain expects b."""
        pairs = list(permutations(range(self.states), 2))
        laws = self.laws([self.repeated((b, a, a, a, a))[::-1] for a, b in pairs])
        chance = laws[np.arange(len(pairs)), -1, [a for a, _ in pairs]].mean()
        return self._towards_laplace(chance, (self.length - 1) // 5) > _IGNORES

    def counts_frequencies(self) -> bool:
        """Two more zeros in every ten raise the chance of zero each time. A pick levels off."""
        chances = []
        for zeros in (1, 3, 5, 7):
            others = cycle(range(1, self.states))
            motif = tuple(0 if 3 * place % 10 < zeros else next(others) for place in range(10))
            chances.append(self.laws([self.repeated(motif)])[0, -10:, 0].mean())
        return bool(np.diff(chances).min() > 0.08)


def _motifs(states: int, order: int) -> list[Motif]:
    """Cycles in which `order` tokens fix the next one, and fewer say nothing of it."""
    words = _de_bruijn(states, order)
    stride = 1 if states < 5 else 11
    relabelled = islice(permutations(range(states)), 0, None, stride)
    return [tuple(names[word] for word in words) for names in relabelled]


def _de_bruijn(states: int, size: int) -> Motif:
    """A cycle that holds each word of this size once, by always adding the highest new word."""
    tokens = [0] * size
    seen = {tuple(tokens)}
    while len(seen) < states**size:
        start = tuple(tokens[len(tokens) - size + 1 :])
        word = max({(*start, state) for state in range(states)} - seen)
        seen.add(word)
        tokens.append(word[-1])
    return tuple(tokens[: states**size])
