"""Plain functions from tokens to logits, whose algorithm is known because it is their code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from interp.sources import source
from interp.studies.calibration.hand_tests import Label
from interp.studies.calibration.zoo import Mess3, SetName, chooser
from probes.core import UNIGRAM_RETRIEVAL, Law, Source, Strategy, Tokens, add_alpha


@dataclass(frozen=True)
class BlackBox:
    """A function, its label, and the source that it is probed on, which it may be wrong for."""

    name: str
    law: Strategy
    source: Source
    label: Label
    length: int

    def __call__(self, tokens: Tokens) -> Law:
        return torch.as_tensor(self.law(tokens)).clamp(min=1e-12).log()


def _counter(states: int, lags: Sequence[int], alpha: float = 1.0) -> Strategy:
    return lambda tokens: add_alpha(tokens.numpy(), states, lags, alpha)[:, 1:]


def _by_position(tokens: Tokens) -> Law:
    chance = 0.5 + 0.3 * torch.arange(tokens.shape[1]).sin().expand(tokens.shape)
    return torch.stack([chance, 1 - chance], -1)


def _parity(tokens: Tokens) -> Law:
    return 0.1 + 0.8 * torch.nn.functional.one_hot(tokens.cumsum(1) % 2, 2)


def _changed(law: Strategy, change: Callable[[Any], Any]) -> Strategy:
    return lambda tokens: change(np.asarray(law(tokens)))


def black_boxes(which: SetName, seed: int = 1) -> list[BlackBox]:
    """The black boxes of a set. Each `seed` gives the judging set other chains."""
    by_set = chooser(which)
    states = by_set(3, 4)
    high = by_set(10, 9)
    lags = by_set((1, 3), (2, 5))
    deep = by_set(8, 7)
    many = source("dirichlet", states=states)
    two = source("dirichlet")
    higher = source("dirichlet", order=high + 2)
    chain = source("chain", states=states, seed=by_set(0, 7 * seed))
    long_chain = source("chain", order=deep)
    pool = source("pool", states=states, size=states, seed=by_set(0, 7 * seed))
    switches = [source("binary", p=p, q=p) for p in by_set((0.2, 0.8), (0.1, 0.6))]
    mixture = source("mixture", parts=switches)
    hidden = by_set(Mess3(0.15, 0.6), Mess3(0.05, 0.85))
    rrxor = source("rrxor")
    even = source("even")
    bigram = _counter(states, [1])
    high_order = _counter(2, range(1, high + 1))
    inference = Label("inference")
    unexplained = Label("unexplained")

    def counts(order: int) -> Label:
        return Label("counts", [order])

    boxes: list[tuple[str, Strategy, Source, Label]] = [
        ("unigram counter", _counter(states, []), many, counts(0)),
        ("counter, on a fixed chain", bigram, chain, counts(1)),
        ("counter, on a pool", bigram, pool, counts(1)),
        ("counter, on a mixture", _counter(2, [1]), mixture, counts(1)),
        ("counter, little smoothing", _counter(states, [1, 2], 0.1), many, counts(2)),
        ("timid counter", _changed(bigram, lambda p: 0.7 * p + 0.3 / states), many, counts(1)),
        ("sparse counter", _counter(2, lags), two, counts(max(lags))),
        (f"order {high}, probed at {high + 2}", high_order, higher, counts(high)),
        ("table, on fresh chains", chain.strategies["kernel"], many, Label("table", [1])),
        ("long table", long_chain.strategies["kernel"], long_chain, Label("table", [deep])),
        ("mixture's posterior", mixture.strategies["bayes"], mixture, inference),
        ("pool's posterior", pool.strategies["pool"], pool, inference),
        ("hidden chain's filter", hidden.law, hidden, inference),
        ("unigram retrieval", pool.strategies[UNIGRAM_RETRIEVAL], pool, inference),
        ("RRXOR's filter", rrxor.bayes_law, rrxor, inference),
        ("even process's filter", even.bayes_law, even, inference),
        ("position alone", _by_position, two, Label("constant")),
        ("parity", _parity, two, unexplained),
        ("counter, reversed", _changed(_counter(2, [1]), lambda p: 1 - p), two, unexplained),
    ]
    return [BlackBox(*box, length=by_set(100, 64)) for box in boxes]
