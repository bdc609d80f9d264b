"""Claim 17: two questions that the papers leave open, each put as a guess that can fail."""

import probes
from interp.claims.claim import SEEDS, Check, Claim, Evidence, Outcome
from interp.sweeps import figures

_LAGS = {"lag 2": [2], "lags 1 and 3": [1, 3]}
_HAZARDS = {"hazard 0.05": 0.05, "hazard 0.02": 0.02, "no switches": 0.0}


def _judge(found: Evidence) -> Outcome:
    checks = []
    for name, lags in _LAGS.items():
        matched = found.values("sparse", "head 1.0 order label", name)
        checks += [
            Check(
                f"{name}: head 1.0 matches just those", matched == " ".join(map(str, lags)), 1, 1
            ),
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
    return Outcome(checks, {"sparse": figures.curves(found.tables["sparse"])})


CLAIMS = (
    Claim(
        17,
        "Beyond the papers",
        "Heads match just a sparse source's lags; on a switching one, old counts are discounted.",
        5,
        {
            "sparse": {
                "recipe": "order-3",
                "seeds": SEEDS,
                "set": {
                    "heads": [4, 1],
                    "positions": "relative-keys",
                    "steps": 4000,
                    "checkpoints": 15,
                },
                "variants": {
                    name: {"source": f"sparse:lags={lags}"} for name, lags in _LAGS.items()
                },
            },
            "switching": {
                "recipe": "bigram",
                "seeds": SEEDS,
                "set": {"source": "switching:states=3", "steps": 2000, "checkpoints": 2},
                "variants": {name: {"source.hazard": hazard} for name, hazard in _HAZARDS.items()},
            },
        },
        _judge,
    ),
)
