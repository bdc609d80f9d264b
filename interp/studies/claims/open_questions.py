"""Claim 17: two questions that the papers leave open, each put as a guess that can fail."""

from typing import Any

import probes
from interp.figures import sweep_plots
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, Check, Claim, Evidence, Outcome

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
    return probes.carriers(run.model(), run.source.sample(128, run.length, 1)).shifted is not None


def _judge(found: Evidence) -> Outcome:
    checks = []
    for name, lags in _LAGS.items():
        matched = found.values("sparse", "head 1.0 order label", name)
        checks += [
            Check(
                f"{name}: head 1.0 matches just those", matched == " ".join(map(str, lags)), 1, 1
            ),
            Check(f"{name}: has a shifted head", map(has_shifted_head, found.runs("sparse", name))),
            Check(f"{name}: Bayes gap", found.values("sparse", "bayes gap", name)),
        ]
    for name, hazard in _HAZARDS.items():
        runs = found.runs("switching", name)
        forms = [
            probes.closed_form(run.model(), run.source.sample(256, run.length, 1)) for run in runs
        ]
        discounts = [form.discount.value if form.discount else float("nan") for form in forms]
        what = f"{name}: discount a token"
        checks += [
            Check(what, discounts, high=0.99)
            if hazard
            else Check(what, discounts, low=0.995, reference="1", control=True),
            Check(f"{name}: unexplained, nats", [form.mixture_unexplained.value for form in forms]),
        ]
    return Outcome(checks, {"sparse": sweep_plots.curves(found.tables["sparse"])})


CLAIMS = (
    Claim(
        17,
        "Beyond the papers",
        "Heads match just a sparse source's lags; on a switching one, old counts are discounted.",
        30,
        {
            "sparse": {
                "recipe": "order-3",
                "seeds": NEW_SEEDS,
                "set": {
                    "heads": [4, 1],
                    "positions": "relative-keys",
                    "warmup": 30,
                    "checkpoints": 4,
                },
                "variants": {name: _curriculum(lags) for name, lags in _LAGS.items()},
            },
            "switching": {
                "recipe": "bigram",
                "seeds": NEW_SEEDS,
                "insides": False,
                "set": {"source": "switching:states=3", "steps": 2000, "checkpoints": 2},
                "variants": {name: {"source.hazard": hazard} for name, hazard in _HAZARDS.items()},
            },
        },
        _judge,
        figures=("sparse",),
    ),
)
