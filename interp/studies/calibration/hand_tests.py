"""What a model has learnt, judged from hand-made inputs whose right answers are plain.

Nothing here is shared with `probes.algorithm`: no random chain, no fitted table, no correlation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, permutations
from math import log
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from interp.sources import MarkovSource, SourceLike, as_source
from interp.sources.mixtures import Mixture
from interp.sources.switching import Switching
from interp.studies.calibration.labels import Label
from probes import Adapter
from probes.core import Law, Strategy, Tokens, as_tokens

Motif = tuple[int, ...]

_ENDING = 12
_FOLLOWS = 0.6
_IGNORES = 0.35
_SHARED = 6
_NO_RECENCY = 0.02
_RECENCY = 0.1
_PICKS = 0.5


def label(
    model: Any,
    states: int,
    length: int,
    hidden_law: Strategy | None = None,
    source: SourceLike | None = None,
) -> Label | None:
    """What the model has learnt; None if the tests disagree, or cannot tell the kinds apart.

    `hidden_law` is the Bayes law of a training source that is a pool, a mixture or a hidden chain.
    It is the control: on these inputs a large pool's looks like a counter, and some like a table.
    A training `source` that switches its kernel, or mixes lags, has tests of its own.
    """
    source = as_source(source)
    if isinstance(source, Switching):
        return _label_forgetting(*_testers(model, source, length))
    if isinstance(source, Mixture) and len({part.order for part in source.parts}) > 1:
        return _label_choosing(*_testers(model, source, length), source)
    if hidden_law is None:
        return _label(model, states, length, has_hidden_state=False)
    if _label(_as_model(hidden_law), states, length, has_hidden_state=True) != Label("inference"):
        return None
    return _label(model, states, length, has_hidden_state=True)


def _as_model(law: Strategy) -> Callable[[Tokens], Law]:
    return lambda tokens: torch.as_tensor(law(tokens)).clamp(min=1e-12).log()


def _testers(model: Any, source: MarkovSource, length: int) -> tuple["_Tester", "_Tester"]:
    """One for the model, and one for the source's Bayes law."""
    exact = _as_model(source.bayes_law)
    return _Tester(Adapter(model), source.states, length), _Tester(
        Adapter(exact), source.states, length
    )


def _label_forgetting(tester: "_Tester", bayes: "_Tester") -> Label | None:
    """A bigram counter, which may forget. The Bayes law is one, so inference is right if near."""
    first, second = (tester.follows(_motifs(tester.states, order)) for order in (1, 2))
    if first < _FOLLOWS or second > _IGNORES or not tester.counts_a_rare_context():
        return None
    recency = tester.recency()
    forgets = None if _NO_RECENCY < abs(recency) < _RECENCY else recency > _NO_RECENCY
    counter = Label("counts", [1], forgets=forgets)
    return counter | Label("inference") if recency > bayes.recency() / 2 else counter


def _label_choosing(tester: "_Tester", bayes: "_Tester", source: Mixture) -> Label | None:
    """Inference, if the lag that the far past obeyed decides, and no new kernel is learnt."""
    pasts = [tester.likeliest(part) for part in source.parts]
    moved, due = (each.moved_by(pasts) for each in (tester, bayes))
    picks = ((moved * due).sum((1, 2)) / np.square(due).sum((1, 2))).min()
    # A counter at any lag learns that a state repeats, whatever the kernel says.
    repeats = [(state,) for state in range(tester.states)]
    learns = max(tester.follows(repeats), bayes.follows(repeats)) > _IGNORES
    return Label("inference") if picks > _PICKS and not learns else None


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

    def recency(self) -> float:
        """How much more a is expected after a, if "aaaa" came after "abab" and not before it.

        The counts are the same, and so are the last tokens, which a short table would read.
        """
        size = (self.length - _SHARED) // 4
        gaps = []
        for a, b in permutations(range(self.states), 2):
            stays, moves, shared = [a, a] * size, [a, b] * size, [a, b, b, a, b, a]
            late, early = self.laws([moves + stays + shared, stays + moves + shared])[:, -1, a]
            gaps.append(late - early)
        return float(np.mean(gaps))

    def likeliest(self, chain: MarkovSource) -> list[int]:
        """The sequence in which a fixed chain always makes its likeliest move."""
        tokens = [0] * (chain.order or 1)
        while len(tokens) < self.length:
            tokens.append(int(chain.bayes_law([tokens])[0, -1].argmax()))
        return tokens

    def moved_by(self, pasts: Sequence[list[int]]) -> Float[np.ndarray, "past ending state"]:
        """How far each past moves the prediction from the mean, under the same last tokens."""
        endings = [ending[:_SHARED] for ending in self.endings(3)]
        rows = [past[:-_SHARED] + ending for past in pasts for ending in endings]
        laws = self.laws(rows)[:, -1].reshape(len(pasts), -1, self.states)
        return laws - laws.mean(0)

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
