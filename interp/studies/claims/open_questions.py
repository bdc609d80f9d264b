"""Claim 17: two questions that the papers leave open, each put as a guess that can fail."""

from math import nan
from typing import Any

import probes
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, Check, Claim, Evidence, curves

_LAGS = {"lag 2": [2], "lags 1 and 3": [1, 3]}
_HAZARDS = {"hazard 0.05": 0.05, "hazard 0.02": 0.02, "no switches": 0.0}


def _curriculum(lags: list[int]) -> dict[str, Any]:
    """The furthest lag alone, and then all of them on longer and longer sequences."""
    stages = [
        {"source": f"sparse:lags={lags[-1:]}", "length": 32, "batch": 32, "steps": 800},
        {"length": 48, "batch": 32, "steps": 1000},
        {"length": 128, "steps": 1200},
    ]
    return {"source": f"sparse:lags={lags}", "stages": stages}


def has_shifted_head(run: Run) -> bool:
    """Whether a head of the run's model matches the counted lags at a shifted key."""
    return probes.carriers(run.model(), run.source.sample(128, run.length, 1)).shifted is not None


def _judge(found: Evidence) -> list[Check]:
    checks = []
    for name, lags in _LAGS.items():
        matches = found.values("sparse", "head 1.0 order label", name) == " ".join(map(str, lags))
        checks += [
            Check(f"{name}: head 1.0 matches just those", matches, low=1, high=1),
            Check(f"{name}: has a shifted head", map(has_shifted_head, found.runs("sparse", name))),
            Check(f"{name}: Bayes gap", found.values("sparse", "bayes gap", name)),
        ]
    for name, hazard in _HAZARDS.items():
        forms = [
            probes.closed_form(run.model(), run.source.sample(256, run.length, 1))
            for run in found.runs("switching", name)
        ]
        discounts = [form.discount.value if form.discount else nan for form in forms]
        what = f"{name}: discount a token"
        if hazard:
            checks.append(Check(what, discounts, high=0.99))
        else:
            checks.append(Check(what, discounts, low=0.995, reference="1", control=True))
        unexplained = [form.unexplained.value for form in forms]
        checks.append(Check(f"{name}: unexplained, nats", unexplained))
    return checks


_SPARSE = {
    "recipe": "order-3",
    "seeds": NEW_SEEDS,
    "set": {"heads": [4, 1], "positions": "relative-keys", "warmup": 30, "checkpoints": 4},
    "variants": {name: _curriculum(lags) for name, lags in _LAGS.items()},
}
_SWITCHING = {
    "recipe": "bigram",
    "seeds": NEW_SEEDS,
    "insides": False,
    "set": {"source": "switching:states=3", "steps": 2000, "checkpoints": 2},
    "variants": {name: {"source.hazard": hazard} for name, hazard in _HAZARDS.items()},
}

CLAIMS = (
    Claim(
        17,
        "Beyond the papers",
        "Heads match just a sparse source's lags; on a switching one, old counts are discounted.",
        minutes=30,
        sweeps={"sparse": _SPARSE, "switching": _SWITCHING},
        judge=_judge,
        figures={"sparse": curves("sparse")},
    ),
)
