"""Claims 1 to 3 and 5: Attention with Markov (Makkuva et al., 2025), on our own recipes."""

from typing import Any

import altair as alt
import pandas as pd

import probes
from interp.constructions import assemble
from interp.figures import sweep_plots
from interp.studies.claims.claim import SEEDS, Check, Claim, Evidence, Table
from interp.studies.claims.fraction_learnt import LEARNT, TRAPPED, is_trapped, learns

PAPER = "Attention with Markov"
NEAR = 0.005


def _entropy_rate(found: Evidence) -> list[Check]:
    checks = []
    for name in found.finals("runs")["variant"].unique():
        gap = found.values("runs", "bayes gap", name)
        checks.append(Check(f"{name}: loss above the entropy rate", gap, high=NEAR, reference="0"))
    return checks


def _trap(found: Evidence) -> list[Check]:
    plane = found.finals("plane")
    # Near p + q = 1 there is almost nothing to learn, so those cells are drawn but not judged.
    excess = plane["source.p"] + plane["source.q"] - 1
    is_tied = plane["variant"] == "tied"
    tied = plane[is_tied & (excess > 0.15)].groupby("seed")["learnt"].max()
    untied = plane[~is_tied & (excess > 0.15)].groupby("seed")["learnt"].min()
    easy = plane[excess < -0.15].groupby("seed")["learnt"].min()
    return [
        is_trapped(found, "point", "tied"),
        learns(found, "point", "untied"),
        Check("tied, p+q >= 1.2: most learnt", tied, high=TRAPPED, reference="0"),
        Check("untied, p+q >= 1.2: least learnt", untied, low=LEARNT, reference="1"),
        Check("p+q <= 0.7: least learnt", easy, low=LEARNT, reference="1", control=True),
    ]


def _plane_map(found: Evidence) -> Any:
    plane = found.finals("plane")
    return sweep_plots.heat_map(plane, "source.p", "source.q", "learnt", ["variant"])


def _sizes_map(found: Evidence) -> Any:
    return sweep_plots.heat_map(found.finals("sizes"), "width", "layer_norm", "learnt")


def _landscape(found: Evidence) -> list[Check]:
    def at(model: Any, source: probes.Source, seed: int) -> Any:
        return probes.landscape(model, source.sample(256, 128, seed))

    tied = [at(*assemble("stationary", tied=True), seed) for seed in SEEDS]
    untied = [at(*assemble("stationary", tied=False), seed) for seed in SEEDS]
    lowest = [each.lowest.value for each in untied]
    ends = [at(run.model(), run.source, 1).verdict for run in found.runs("point", "tied")]
    return [
        Check.yes("tied: is a minimum", [each.verdict == "minimum" for each in tied]),
        Check("tied: lowest curvature", [each.lowest.value for each in tied], reference="0"),
        Check.yes("untied: is a saddle", [each.verdict == "saddle" for each in untied]),
        Check("untied: lowest curvature", lowest, low=-0.076, high=-0.066, reference="-0.071"),
        Check.yes("where tied training ends: is a minimum", [end == "minimum" for end in ends]),
    ]


def _norm_ratios(found: Evidence) -> pd.DataFrame:
    histories = []
    for run in found.runs("runs", "with attention"):
        history = run.map(probes.reliance, run.source.sample(64, run.length, 1))
        histories.append(history.assign(seed=run.config["seed"]))
    return pd.concat(histories)


def _norm_ratio_plot(found: Evidence) -> Any:
    history = found.tables["norm-ratio"]
    frame = history.assign(setting="with attention", series="layer 0", value=history["norm_ratio"])
    return sweep_plots.seed_curves(frame, "norm ratio", alt.Scale(range=["#6B4C9A"]))


def _skip_path(found: Evidence) -> list[Check]:
    ratios = found.tables["norm-ratio"].groupby("seed", sort=False)["norm_ratio"]
    start = ratios.agg(lambda each: each.iloc[0])
    end = ratios.agg(lambda each: each.iloc[-1])
    attention = found.values("runs", "layer 0 attention share", "with attention")
    skip = found.values("runs", "layer 0 skip share", "with attention")
    return [
        Check("norm ratio: peak / start", ratios.max() / start, low=2, reference="rises"),
        Check("norm ratio: peak / end", ratios.max() / end, low=2, reference="falls"),
        Check("norm ratio at the end", end),
        Check("attention share", attention, high=0.1, reference="0"),
        Check("skip share", skip, low=0.9, reference="1"),
        learns(found, "runs", "MLP only"),
    ]


def _sweep(recipe: str, variants: dict[str, Any], steps: int = 2000) -> dict[str, Any]:
    """Only the ends of these runs matter, unless a variant sets `checkpoints`."""
    settings = {"steps": steps, "checkpoints": 2}
    return {"recipe": recipe, "seeds": SEEDS, "set": settings, "variants": variants}


_TIED_OR_NOT = {"tied": {"tied": True}, "untied": {"tied": False}}
_LONG = {"tied, T=1024": {"length": 1024, "steps": 1000}}
_ATTENTION_OR_NOT = {"with attention": {"checkpoints": 30}, "MLP only": {"heads": 0}}
_RATES = [0.1, 0.3, 0.6, 0.8]
_SIZES = {"width": [4, 8, 16, 32], "layer_norm": [False, True]}
_POINT = _sweep("trapped", _TIED_OR_NOT)

CLAIMS = (
    Claim(
        1,
        PAPER,
        "For p+q < 1, one layer reaches the entropy rate, tied or not.",
        minutes=2,
        sweeps={"runs": _sweep("skip", _TIED_OR_NOT | _LONG)},
        judge=_entropy_rate,
    ),
    Claim(
        2,
        PAPER,
        "For p+q > 1, a tied model is trapped at the stationary law, and an untied one escapes.",
        minutes=6,
        sweeps={
            "point": _POINT,
            "plane": _POINT | {"grid": {"source.p": _RATES, "source.q": _RATES}},
            "sizes": _sweep("trapped", {}) | {"grid": _SIZES},
        },
        judge=_trap,
        figures={"plane": _plane_map, "sizes": _sizes_map},
    ),
    Claim(
        3,
        PAPER,
        "The trap is a local minimum when tied, and a saddle when untied.",
        minutes=1,
        sweeps={"point": _POINT},
        judge=_landscape,
    ),
    Claim(
        5,
        PAPER,
        "The norm ratio rises and falls; the skip path is needed, not attention; an MLP will do.",
        minutes=1,
        sweeps={"runs": _sweep("skip", _ATTENTION_OR_NOT, steps=8000)},
        judge=_skip_path,
        figures={"norm-ratio": _norm_ratio_plot},
        tables={"norm-ratio": Table(_norm_ratios, ("seed", "step", "norm_ratio"))},
    ),
)
