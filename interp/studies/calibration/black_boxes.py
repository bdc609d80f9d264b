"""Plain functions from tokens to logits, whose algorithm is known because it is their code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from interp.sources import source
from interp.studies.calibration.hand_tests import Label
from interp.studies.calibration.zoo import Mess3, SetName
from probes.core import UNIGRAM_RETRIEVAL, Law, Strategy, Tokens, add_alpha


@dataclass(frozen=True)
class BlackBox:
    """`source` is what it is probed on, which need not be what it is right for."""

    name: str
    law: Strategy
    source: Any
    length: int
    label: Label

    def __call__(self, tokens: Tokens) -> Law:
        return torch.as_tensor(self.law(tokens)).clamp(min=1e-12).log()


def _counter(states: int, lags: Any, alpha: float = 1.0) -> Strategy:
    return lambda tokens: add_alpha(tokens.numpy(), states, lags, alpha)[:, 1:]


def _by_position(tokens: Tokens) -> Law:
    chance = 0.5 + 0.3 * torch.arange(tokens.shape[1]).sin().expand(tokens.shape)
    return torch.stack([chance, 1 - chance], -1)


def _parity(tokens: Tokens) -> Law:
    return 0.1 + 0.8 * torch.nn.functional.one_hot(tokens.cumsum(1) % 2, 2)


def _changed(law: Strategy, change: Callable[[Any], Any]) -> Strategy:
    return lambda tokens: change(np.asarray(law(tokens)))


def black_boxes(which: SetName, seed: int = 1) -> list[BlackBox]:
    is_tuning = which == "tuning"
    states, length, seed = (3, 100, 0) if is_tuning else (4, 64, 7 * seed)
    high, lags, deep = (10, (1, 3), 8) if is_tuning else (9, (2, 5), 7)
    hidden = Mess3(0.15, 0.6) if is_tuning else Mess3(0.05, 0.85)
    many, two = source("dirichlet", states=states), source("dirichlet")
    chain, long_chain = source("chain", states=states, seed=seed), source("chain", order=deep)
    pool = source("pool", states=states, size=states, seed=seed)
    slow, fast = (0.2, 0.8) if is_tuning else (0.1, 0.6)
    mixture = source("mixture", parts=[source("binary", p=p, q=p) for p in (slow, fast)])
    rrxor, even = source("rrxor"), source("even")
    bigram, inference, none = _counter(states, [1]), Label("inference"), Label("unexplained")

    def counts(order: int) -> Label:
        return Label("counts", [order])

    def box(name: str, law: Strategy, probed_on: Any, label: Label) -> BlackBox:
        return BlackBox(name, law, probed_on, length, label)

    return [
        box("unigram counter", _counter(states, []), many, counts(0)),
        box("counter, on a fixed chain", bigram, chain, counts(1)),
        box("counter, on a pool", bigram, pool, counts(1)),
        box("counter, on a mixture", _counter(2, [1]), mixture, counts(1)),
        box("counter, little smoothing", _counter(states, [1, 2], 0.1), many, counts(2)),
        box("timid counter", _changed(bigram, lambda p: 0.7 * p + 0.3 / states), many, counts(1)),
        box("sparse counter", _counter(2, lags), two, counts(max(lags))),
        box(
            f"order {high}, probed at {high + 2}",
            _counter(2, range(1, high + 1)),
            source("dirichlet", order=high + 2),
            counts(high),
        ),
        box("table, on fresh chains", chain.strategies["kernel"], many, Label("table", [1])),
        box("long table", long_chain.strategies["kernel"], long_chain, Label("table", [deep])),
        box("mixture's posterior", mixture.strategies["bayes"], mixture, inference),
        box("pool's posterior", pool.strategies["pool"], pool, inference),
        box("hidden chain's filter", hidden.law, hidden, inference),
        box("unigram retrieval", pool.strategies[UNIGRAM_RETRIEVAL], pool, inference),
        box("RRXOR's filter", rrxor.bayes_law, rrxor, inference),
        box("even process's filter", even.bayes_law, even, inference),
        box("position alone", _by_position, two, Label("constant")),
        box("parity", _parity, two, none),
        box("counter, reversed", _changed(_counter(2, [1]), lambda p: 1 - p), two, none),
    ]
