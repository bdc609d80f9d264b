"""Claims 1 to 3 and 5: Attention with Markov (Makkuva et al., 2025), on our own recipes."""

from typing import Any

import altair as alt
import pandas as pd

import probes
from interp.constructions import assemble
from interp.figures import sweep_plots
from interp.studies.claims.claim import SEEDS, Check, Claim, Evidence, Outcome
from interp.studies.claims.fraction_learnt import LEARNT, TRAPPED, learns, sticks

PAPER = "Attention with Markov"
NEAR = 0.005

_TIED_OR_NOT = {"tied": {"tied": True}, "untied": {"tied": False}}
_RATES = [0.1, 0.3, 0.6, 0.8]


def _sweep(
    recipe: str, variants: dict[str, Any], grid: Any = None, **settings: Any
) -> dict[str, Any]:
    """Only the ends of these runs matter, unless `checkpoints` says otherwise."""
    settings = {"steps": 2000, "checkpoints": 2} | settings
    return {
        "recipe": recipe,
        "seeds": SEEDS,
        "set": settings,
        "variants": variants,
        "grid": grid or {},
    }


def _entropy_rate(found: Evidence) -> Outcome:
    return Outcome(
        [
            Check(
                f"{name}: loss above the entropy rate",
                found.values("runs", "bayes gap", name),
                high=NEAR,
                reference="0",
            )
            for name in found.finals("runs")["variant"].unique()
        ]
    )


def _trap(found: Evidence) -> Outcome:
    plane, sizes = found.finals("plane"), found.finals("sizes")
    # Near p + q = 1 there is almost nothing to learn, so those cells are drawn but not judged.
    excess, tied = plane["source.p"] + plane["source.q"] - 1, plane["variant"] == "tied"

    def by_seed(rows: pd.Series) -> Any:
        return plane[rows].groupby("seed")["learnt"]

    checks = [
        sticks(found, "point", "tied"),
        learns(found, "point", "untied"),
        Check(
            "tied, p+q >= 1.2: most learnt",
            by_seed(tied & (excess > 0.15)).max(),
            high=TRAPPED,
            reference="0",
        ),
        Check(
            "untied, p+q >= 1.2: least learnt",
            by_seed(~tied & (excess > 0.15)).min(),
            low=LEARNT,
            reference="1",
        ),
        Check(
            "p+q <= 0.7: least learnt",
            by_seed(excess < -0.15).min(),
            low=LEARNT,
            reference="1",
            control=True,
        ),
    ]
    maps = {
        "plane": sweep_plots.heat_map(plane, "source.p", "source.q", "learnt", ["variant"]),
        "sizes": sweep_plots.heat_map(sizes, "width", "layer_norm", "learnt"),
    }
    return Outcome(checks, maps)


def _landscape(found: Evidence) -> Outcome:
    def at(model: Any, source: Any, seed: int) -> Any:
        return probes.landscape(model, source.sample(256, 128, seed))

    tied, untied = (
        [at(*assemble("stationary", tied=on), seed) for seed in SEEDS] for on in (True, False)
    )
    trained = [at(run.model(), run.source, 1) for run in found.runs("point", "tied")]
    return Outcome(
        [
            Check("tied: is a minimum", [each.verdict == "minimum" for each in tied], 1, 1, "yes"),
            Check("tied: lowest curvature", [each.lowest.value for each in tied], reference="0"),
            Check(
                "untied: is a saddle", [each.verdict == "saddle" for each in untied], 1, 1, "yes"
            ),
            Check(
                "untied: lowest curvature",
                [each.lowest.value for each in untied],
                -0.076,
                -0.066,
                "-0.071",
            ),
            Check(
                "where tied training ends: is a minimum",
                [each.verdict == "minimum" for each in trained],
                1,
                1,
                "yes",
            ),
        ]
    )


def _skip_path(found: Evidence) -> Outcome:
    histories = [
        run.map(probes.reliance, run.source.sample(64, run.length, 1)).assign(
            seed=run.config["seed"]
        )
        for run in found.runs("runs", "with attention")
    ]
    ratios = [each["norm_ratio"] for each in histories]
    history = pd.concat(histories)[["seed", "step", "norm_ratio"]]
    frame = history.assign(setting="with attention", series="layer 0", value=history["norm_ratio"])
    checks = [
        Check(
            "norm ratio: peak / start",
            [each.max() / each.iloc[0] for each in ratios],
            low=2,
            reference="rises",
        ),
        Check(
            "norm ratio: peak / end",
            [each.max() / each.iloc[-1] for each in ratios],
            low=2,
            reference="falls",
        ),
        Check("norm ratio at the end", [each.iloc[-1] for each in ratios]),
        Check(
            "attention share",
            found.values("runs", "layer 0 attention share", "with attention"),
            high=0.1,
            reference="0",
        ),
        Check(
            "skip share",
            found.values("runs", "layer 0 skip share", "with attention"),
            low=0.9,
            reference="1",
        ),
        learns(found, "runs", "MLP only"),
    ]
    figure = sweep_plots.bands(frame, "norm ratio", alt.Scale(range=["#6B4C9A"]))
    return Outcome(checks, {"norm-ratio": figure}, {"norm-ratio": history})


_POINT = _sweep("trapped", _TIED_OR_NOT)

CLAIMS = (
    Claim(
        1,
        PAPER,
        "For p+q < 1, one layer reaches the entropy rate, tied or not.",
        2,
        {"runs": _sweep("skip", _TIED_OR_NOT | {"tied, T=1024": {"length": 1024, "steps": 1000}})},
        _entropy_rate,
    ),
    Claim(
        2,
        PAPER,
        "For p+q > 1, a tied model is trapped at the stationary law, and an untied one escapes.",
        6,
        {
            "point": _POINT,
            "plane": _sweep("trapped", _TIED_OR_NOT, {"source.p": _RATES, "source.q": _RATES}),
            "sizes": _sweep("trapped", {}, {"width": [4, 8, 16, 32], "layer_norm": [False, True]}),
        },
        _trap,
        figures=("plane", "sizes"),
    ),
    Claim(
        3,
        PAPER,
        "The trap is a local minimum when tied, and a saddle when untied.",
        1,
        {"point": _POINT},
        _landscape,
    ),
    Claim(
        5,
        PAPER,
        "The norm ratio rises and falls; the skip path is needed, not attention; an MLP will do.",
        1,
        {
            "runs": _sweep(
                "skip",
                {"with attention": {"checkpoints": 30}, "MLP only": {"heads": 0}},
                steps=8000,
            )
        },
        _skip_path,
        figures=("norm-ratio",),
        tables={"norm-ratio": ("seed", "step", "norm_ratio")},
    ),
)
