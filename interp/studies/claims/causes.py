"""Claim 18: what causes the transition? Interventions in training, after Singh et al. (2024)."""

from typing import Any

import probes
from interp.analysis import held_out
from interp.figures import sweep_plots
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, Check, Claim, Evidence, Outcome
from interp.studies.claims.statistical_induction_heads import STATES

_PREVIOUS_TOKEN = [{"head": "0.0", "lags": [1]}]
_INTERVENTIONS: dict[str, dict[str, Any]] = {
    "planted": {"plant": _PREVIOUS_TOKEN},
    "forbidden": {"forbid": _PREVIOUS_TOKEN},
    "frozen": {"freeze": ["attention 0"]},
}


def is_negative_image(run: Run) -> bool:
    image = probes.carriers(
        run.model(), held_out(run.source, run.states, run.length)
    ).negative_image
    return image is not None and image.confirmed


def _judge(found: Evidence) -> Outcome:
    def counts(sweep: str, states: str, expected: bool) -> Check:
        values = found.runs_algorithm(sweep, "counts", 1, states)
        what, answer = f"{states}, {sweep}: counts bigrams", "yes" if expected else "no"
        return Check(what, values, expected, expected, answer, control=sweep == "free")

    checks = []
    for states in STATES:
        free, planted = (found.values(s, "step to bigram", states) for s in ("free", "planted"))
        checks += [
            counts("free", states, True),
            Check(f"{states}, free: step of the drop", free),
            counts("planted", states, True),
            Check(f"{states}, planted: step of the drop", planted),
            Check(f"{states}: planted / free", planted / free, high=0.5, reference="< 1"),
            counts("frozen", states, False),
            # With two states, what is missing from an average says which token it was.
            counts("forbidden", states, states == "2 states"),
        ]
    images = map(is_negative_image, found.runs("forbidden", "2 states"))
    checks.append(Check("2 states, forbidden: counts in negative image", images))
    return Outcome(
        checks, {name: sweep_plots.curves(found.tables[name]) for name in _INTERVENTIONS}
    )


_FREE = {"recipe": "bigram", "seeds": NEW_SEEDS, "variants": STATES}

CLAIMS = (
    Claim(
        18,
        "Beyond the papers",
        "The previous-token head causes the transition; with two states, its absence will do.",
        15,
        {"free": _FREE}
        | {
            name: _FREE | {"insides": False, "set": keys | {"checkpoints": 20}}
            for name, keys in _INTERVENTIONS.items()
        },
        _judge,
        figures=tuple(_INTERVENTIONS),
    ),
)
