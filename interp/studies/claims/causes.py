"""Claim 18: what causes the transition? Interventions in training, after Singh et al. (2024)."""

from typing import Any

import probes
from interp.analysis import held_out
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, Check, Claim, Evidence, curves
from interp.studies.claims.statistical_induction_heads import STATES

_PREVIOUS_TOKEN = [{"head": "0.0", "lags": [1]}]
_INTERVENTIONS: dict[str, dict[str, Any]] = {
    "planted": {"plant": _PREVIOUS_TOKEN},
    "forbidden": {"forbid": _PREVIOUS_TOKEN},
    "frozen": {"freeze": ["attention 0"]},
}


def is_negative_image(run: Run) -> bool:
    """Whether the run's model counts by leaving the previous token out of an average."""
    batch = held_out(run.source, run.states, run.length)
    image = probes.carriers(run.model(), batch).negative_image
    return image is not None and image.confirmed


def _judge(found: Evidence) -> list[Check]:
    def counts(sweep: str, states: str, expected: bool) -> Check:
        values = found.runs_algorithm(sweep, "counts", 1, states)
        what = f"{states}, {sweep}: counts bigrams"
        if expected:
            return Check.yes(what, values, control=sweep == "free")
        return Check(what, values, low=0, high=0, reference="no")

    checks = []
    for states in STATES:
        free = found.values("free", "step to bigram", states)
        planted = found.values("planted", "step to bigram", states)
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
    return [*checks, Check("2 states, forbidden: counts in negative image", images)]


_FREE = {"recipe": "bigram", "seeds": NEW_SEEDS, "variants": STATES}
_INTERVENED = {
    name: _FREE | {"insides": False, "set": keys | {"checkpoints": 20}}
    for name, keys in _INTERVENTIONS.items()
}

CLAIMS = (
    Claim(
        18,
        "Beyond the papers",
        "The previous-token head causes the transition; with two states, its absence will do.",
        minutes=15,
        sweeps={"free": _FREE} | _INTERVENED,
        judge=_judge,
        figures={name: curves(name) for name in _INTERVENTIONS},
    ),
)
