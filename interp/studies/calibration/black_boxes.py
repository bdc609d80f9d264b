"""Plain functions from tokens to logits, whose algorithm is known because it is their code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from interp.sources import source
from interp.studies.calibration.boxes import BlackBox
from interp.studies.calibration.held_out_boxes import held_out_boxes
from interp.studies.calibration.labels import (
    CONSTANT,
    INFERENCE,
    UNEXPLAINED,
    Label,
    counts,
    looks_up,
)
from interp.studies.calibration.varied_boxes import varied_boxes
from interp.studies.calibration.zoo import Mess3, SetName, chooser
from probes.behaviour import first_lags
from probes.core import UNIGRAM_RETRIEVAL, Law, Source, Strategy, Tokens, add_alpha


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
    """The black boxes of a set. Each `seed` gives the judging set other numbers."""
    held_out = held_out_boxes(seed) if which == "judging" else []
    return [*basic_boxes(which, seed), *varied_boxes(which, seed), *held_out]


def basic_boxes(which: SetName, seed: int = 1) -> list[BlackBox]:
    """Plain counters, tables and Bayes laws. Each `seed` gives the judging set other chains."""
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
    long_table = looks_up(first_lags(deep))
    boxes: list[tuple[str, Strategy, Source, Label]] = [
        ("unigram counter", _counter(states, []), many, counts([])),
        ("counter, on a fixed chain", bigram, chain, counts([1])),
        ("counter, on a pool", bigram, pool, counts([1])),
        ("counter, on a mixture", _counter(2, [1]), mixture, counts([1])),
        ("counter, little smoothing", _counter(states, [1, 2], 0.1), many, counts([1, 2])),
        ("timid counter", _changed(bigram, lambda p: 0.7 * p + 0.3 / states), many, counts([1])),
        ("sparse counter", _counter(2, lags), two, counts(lags)),
        (f"order {high}, probed at {high + 2}", high_order, higher, counts(first_lags(high))),
        ("table, on fresh chains", chain.strategies["kernel"], many, looks_up([1])),
        ("long table", long_chain.strategies["kernel"], long_chain, long_table),
        ("mixture's posterior", mixture.strategies["bayes"], mixture, INFERENCE),
        ("pool's posterior", pool.strategies["pool"], pool, INFERENCE),
        ("hidden chain's filter", hidden.law, hidden, INFERENCE),
        ("unigram retrieval", pool.strategies[UNIGRAM_RETRIEVAL], pool, INFERENCE),
        ("RRXOR's filter", rrxor.bayes_law, rrxor, INFERENCE),
        ("even process's filter", even.bayes_law, even, INFERENCE),
        ("position alone", _by_position, two, CONSTANT),
        ("parity", _parity, two, UNEXPLAINED),
        ("counter, reversed", _changed(_counter(2, [1]), lambda p: 1 - p), two, UNEXPLAINED),
    ]
    return [BlackBox(*box, length=by_set(100, 64)) for box in boxes]
