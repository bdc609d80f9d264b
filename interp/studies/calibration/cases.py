"""The right answers, known from how each model is built. The tests replay this same table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    """A construction and its right answers. A list of heads must be exact: no more, no fewer."""

    construction: str
    expected: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join([self.construction, *(f"{k}={v}" for k, v in self.options.items())])


_NO_INDUCTION: dict[str, Any] = {"matches": {}, "orders": {}, "mechanism": {}}
_NO_HEAD_MATTERS: dict[str, Any] = {"needed alone": [], "circuit": []}
_MEMORISED = {
    "algorithm": "table 1",
    "carries": {},
    "strategy": "kernel",
    "is Bayes": True,
    "closed form": "prior",
    **_NO_INDUCTION,
}
_STUCK = {
    "algorithm": "constant",
    "strategy": "stationary",
    "is Bayes": False,
    "reliance": ["neither"],
    "closed form": "prior",
    **_NO_INDUCTION,
    **_NO_HEAD_MATTERS,
}


def _counts(name: str, order: int, head: str, circuit: list[str]) -> dict[str, Any]:
    """An exact counter, in which `head` matches and every head of `circuit` is needed."""
    return {
        "strategy": name,
        "algorithm": f"counts {order}",
        "carries": {head: order},
        "is Bayes": True,
        "matches": {head: list(range(1, order + 1))},
        "orders": {head: order},
        "mechanism": {head: "counts"},
        "needed alone": circuit,
        "circuit": circuit,
        "closed form": f"{name}, alpha 1.0, discount 1.00",
    }


_BIGRAM = _counts("bigram", 1, "1.0", ["0.0", "1.0"]) | {
    "reliance": ["both", "attention"],
    "lag heads": {"0.0": 1},
    "negative image": False,
    "edges": ["0.0 to k of layer 1"],
    "restores": ["1.0"],
    "readable": ["lag 0", "lag 1"],
}
_THREE = {"states": 3}

CASES = (
    Case("kernel", _MEMORISED | _NO_HEAD_MATTERS | {"reliance": ["skip"], "landscape": "minimum"}),
    Case("stationary", _STUCK | {"landscape": "minimum"}),
    Case("stationary", _STUCK | {"landscape": "saddle"}, {"tied": False}),
    # With p + q < 1, tying does not trap the model.
    Case("stationary", _STUCK | {"landscape": "saddle"}, {"source": "binary:p=0.2,q=0.3"}),
    Case(
        "unigram",
        _NO_INDUCTION
        | {
            "algorithm": "counts 0",
            "carries": {},
            "strategy": "unigram",
            "is Bayes": True,
            "reliance": ["attention"],
            "lag heads": {},
            "needed alone": ["0.0"],
            "circuit": ["0.0"],
            "restores": [],
            "closed form": "unigram, alpha 1.0, discount 1.00",
        },
        _THREE,
    ),
    Case("counter", _BIGRAM, _THREE),
    Case(
        "counter",
        _counts("4-gram", 3, "1.0", ["0.0", "0.1", "0.2", "1.0"])
        | {
            "lag heads": {"0.0": 1, "0.1": 2, "0.2": 3},
            "edges": [
                "0.0 to k of layer 1",
                "0.0 to q of layer 1",
                "0.1 to k of layer 1",
                "0.1 to q of layer 1",
                "0.2 to k of layer 1",
            ],
            "restores": ["1.0"],
            "readable": ["lag 0", "lag 1", "lag 2", "lag 3"],
        },
        {"order": 3},
    ),
    Case(
        "log-depth",
        _counts("4-gram", 3, "2.0", ["0.0", "1.0", "2.0"])
        | {"restores": ["2.0"], "readable": ["lag 0", "lag 1"]},
        {"order": 3},
    ),
    Case(
        "constant-depth",
        _counts("5-gram", 4, "2.0", ["0.0", "1.0", "2.0"])
        | {
            "lag heads": {"0.0": 3, "1.0": 1},
            "edges": ["1.0 to k of layer 2"],
            "restores": ["2.0"],
        },
        {"order": 4},
    ),
    Case(
        "two-head",
        _counts("4-gram", 3, "1.0", ["0.0", "0.1", "1.0"])
        | {
            "lag heads": {"0.0": 2, "0.1": 3},
            # Both heads reach the match only through the MLP that normalises and gates them.
            "edges": [],
            "restores": ["1.0"],
        },
        {"order": 3},
    ),
    Case(
        "one-head",
        _counts("4-gram", 3, "2.0", ["0.0", "2.0"])
        | {"lag heads": {"0.0": 3}, "restores": ["2.0"]},
        {"order": 3},
    ),
    # The match is exact, and the counts are blurred on their way out.
    Case(
        "compressed",
        {
            "algorithm": "counts 1",
            "carries": {"1.0": 1},
            "strategy": "bigram",
            "is Bayes": False,
            "lag heads": {"0.0": 1},
            "matches": {"1.0": [1]},
            "mechanism": {"1.0": "counts"},
            "circuit": ["0.0", "1.0"],
        },
        {"states": 8, "code_width": 6},
    ),
    Case(
        "uniform-attention", _MEMORISED | _NO_HEAD_MATTERS | {"reliance": ["skip"], "lag heads": {}}
    ),
    Case(
        "previous-token",
        _MEMORISED
        | {
            "algorithm": "table 2",
            "reliance": ["attention"],
            "lag heads": {"0.0": 1},
            "needed alone": ["0.0"],
            "circuit": ["0.0"],
        },
    ),
    Case("both-paths", _MEMORISED | {"reliance": ["either"], "lag heads": {"0.0": 0}}),
    Case(
        "duplicate-token",
        _NO_INDUCTION | {"is Bayes": False, "closed form": "prior", "landscape": "not stationary"},
    ),
    Case(
        "latest-match",
        {
            "is Bayes": False,
            "algorithm": "copies 1",
            "orders": {"1.0": 1},
            "mechanism": {"1.0": "copies"},
            "circuit": ["0.0", "1.0"],
            "edges": ["0.0 to k of layer 1"],
            "closed form": "copies what followed the latest match of the current token",
        },
        _THREE,
    ),
    Case(
        "disconnected",
        _NO_HEAD_MATTERS
        | {
            "algorithm": "constant",
            "carries": {},
            "strategy": "uniform",
            "reliance": ["neither", "neither"],
            "orders": {"1.0": 1},
            "mechanism": {"1.0": "inert"},
            "restores": [],
            "closed form": "prior",
        },
        _THREE,
    ),
    Case(
        "redundant",
        _BIGRAM
        | {
            "reliance": ["both", "attention", "skip"],
            "matches": {"1.0": [1], "1.1": [1]},
            "orders": {"1.0": 1, "1.1": 1},
            "mechanism": {"1.0": "counts", "1.1": "counts"},
            "carries": {"1.0": 1, "1.1": 1},
            "needed alone": ["0.0"],
            "circuit": ["0.0", "1.0 or 1.1"],
            # The head that still reads the corrupt sequence is enough to spoil the answer.
            "restores": [],
        },
        _THREE,
    ),
    Case(
        "lags-1-3",
        {
            "algorithm": "counts 3",
            "carries": {"1.0": 3},
            "strategy": "sparse",
            "is Bayes": True,
            "matches": {"1.0": [1, 3]},
            "orders": {"1.0": 1},
            "mechanism": {"1.0": "counts"},
            "circuit": ["0.0", "0.1", "0.2", "1.0"],
            "edges": ["0.0 to k of layer 1", "0.1 to q of layer 1", "0.2 to k of layer 1"],
            "closed form": "counter at lags 1 and 3, alpha 1.0, discount 1.00",
        },
    ),
    Case(
        "negative-image",
        _NO_INDUCTION
        | {
            "strategy": "bigram",
            # It has no smoothing, so on its first few tokens it is far from any counter.
            "algorithm": "counts 1 (uncertain)",
            "carries": {"1.0": 1},
            "skips": {"0.0": [1]},
            "negative image": True,
            "needed alone": ["0.0", "1.0"],
        },
    ),
    Case("rotated", _BIGRAM, _THREE),
    Case(
        "padded",
        _BIGRAM | _counts("bigram", 1, "1.1", ["0.0", "1.1"]) | {"restores": ["1.1"]},
        _THREE,
    ),
)
