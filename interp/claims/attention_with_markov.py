"""Claims 1 to 8: Attention with Markov (Makkuva et al., 2025) and its follow-up."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

import probes
from interp.claims.claim import NEW_SEEDS, SEEDS, Check, Claim, Evidence, Outcome
from interp.claims.merged_states import merging
from interp.claims.protocols import FEW_NEW_SEEDS, markov_gpt
from interp.claims.three_scalar import descend
from interp.constructions import assemble
from interp.sources.fixed import Binary
from interp.sweeps import figures
from interp.views.style import styled

PAPER = "Attention with Markov"
NEAR, TRAPPED, STALLED, LEARNT = 0.005, 0.1, 0.5, 0.9

_TIED_OR_NOT = {"tied": {"tied": True}, "untied": {"tied": False}}
_FIGURE_STEPS = 600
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


def _learns(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, low=LEARNT, reference="1", control=control)


def _sticks(found: Evidence, sweep: str, variant: str, control: bool = False) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(
        f"{variant}: fraction learnt", values, high=TRAPPED, reference="0", control=control
    )


def _stalls(found: Evidence, sweep: str, variant: str, theirs: str) -> Check:
    values = found.values(sweep, "learnt", variant)
    return Check(f"{variant}: fraction learnt", values, high=STALLED, reference=theirs)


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
        _sticks(found, "point", "tied"),
        _learns(found, "point", "untied"),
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
        "plane": figures.heat_map(plane, "source.p", "source.q", "learnt", ["variant"]),
        "sizes": figures.heat_map(sizes, "width", "layer_norm", "learnt"),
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


_DEPTHS = {f"{layers} layer{'s' * (layers > 1)}": {"layers": layers} for layers in (1, 2, 4, 8)}


_SHALLOW = {name: keys for name, keys in _DEPTHS.items() if keys["layers"] <= 2}


def _depth(found: Evidence) -> Outcome:
    checks = [
        _learns(found, "runs", name)
        if keys["layers"] > 1
        else _sticks(found, "runs", name, control=True)
        for name, keys in _DEPTHS.items()
    ]
    for name in _SHALLOW:
        escapes = found.values("no-norm", "learnt", name) >= LEARNT
        checks.append(Check(f"{name}, no layer norm: escapes", escapes))
    return Outcome(checks)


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
        _learns(found, "runs", "MLP only"),
    ]
    figure = figures.bands(frame, "norm ratio", alt.Scale(range=["#6B4C9A"]))
    return Outcome(checks, {"norm-ratio": figure}, {"norm-ratio": history})


def _five_states(found: Evidence) -> Outcome:
    groups, best = zip(*map(merging, found.runs("runs", "p=0.9, tied")), strict=True)
    return Outcome(
        [
            _stalls(found, "runs", "p=0.9, tied", theirs="0.23"),
            Check("p=0.9, tied: groups of states told apart", groups),
            Check("p=0.9, tied: most that those groups allow", best),
            _learns(found, "runs", "p=0.9, untied"),
            _learns(found, "runs", "p=0.1, tied", control=True),
        ],
        {"curves": figures.curves(found.tables["runs"])},
    )


def _where_their_figure_ends(found: Evidence, variant: str) -> Check:
    table = found.tables["runs"]
    is_early = (table["measure"] == "kl kernel") & (table["step"] <= _FIGURE_STEPS)
    gaps = table[is_early & (table["variant"] == variant)].groupby("seed")["value"].last()
    whole = found.values("runs", "gain", variant) + found.values("runs", "bayes gap", variant)
    return Check(f"{variant}: the same, just before step {_FIGURE_STEPS}", 1 - gaps / whole)


def _starts(found: Evidence) -> Outcome:
    hard, easy = Binary(p=0.5, q=0.8), Binary(p=0.2, q=0.3)

    def escaping(chain: Binary) -> list[float]:
        starts = (np.random.default_rng(seed).normal(0, 0.1, (2, 200)) for seed in SEEDS)
        return [(descend(chain, *start)["learnt"] > LEARNT).mean() for start in starts]

    plane = [axis.ravel() for axis in np.meshgrid(*[np.linspace(-1.9, 1.9, 20)] * 2)]
    basins = pd.concat(
        descend(chain, *plane).assign(chain=str(chain)) for chain in (easy, hard)
    ).round(3)
    chart = alt.Chart(basins).mark_square(size=150, opacity=1).properties(width=250, height=250)
    learnt = alt.Color("learnt:Q", scale=alt.Scale(domain=[0, 1], range=["#EEEEEE", "#6B4C9A"]))
    figure = chart.encode(
        alt.X("e:Q", title="e at the start"), alt.Y("w:Q", title="w at the start"), learnt
    )
    checks = [
        Check(
            "three scalars, p+q > 1: small starts that escape",
            escaping(hard),
            high=0.05,
            reference="0",
        ),
        Check(
            "three scalars, p+q < 1: small starts that escape",
            escaping(easy),
            low=0.95,
            reference="1",
        ),
        _sticks(found, "runs", "Gaussian start"),
        _where_their_figure_ends(found, "Gaussian start"),
        _learns(found, "runs", "constant start"),
        _where_their_figure_ends(found, "constant start"),
    ]
    return Outcome(
        checks,
        {"basins": styled(figure.facet(alt.Facet("chain:N", title=None)))},
        {"basins": basins},
    )


def _window(found: Evidence) -> Outcome:
    checks = [
        _learns(found, "runs", "window 3"),
        _stalls(found, "runs", "window 101", theirs="0.13"),
        _sticks(found, "runs", "full attention"),
    ]
    return Outcome(checks, {"curves": figures.curves(found.tables["runs"])})


_FIXED_CHAIN = {"insides": False}
"""Only the loss of these long runs matters."""

_POINT = _sweep("trapped", _TIED_OR_NOT)
_HARD = "binary:p=0.5,q=0.8"
_LAG_2 = "chain:kernel=[[0.8,0.2],[0.3,0.7]],lags=[2]"
_SIMPLE: dict[str, Any] = {"layer_norm": False, "activation": "relu"}
_ONE_LOGIT: dict[str, Any] = _SIMPLE | {"embedding": "binary"}
_CONSTANTS = {"e": 0.5, "W_pos": -0.25, "W_in": 2, "W_out": -2}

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
        4,
        PAPER,
        "With two or more layers, a tied model escapes.",
        13,
        {
            "runs": _FIXED_CHAIN
            | markov_gpt(_HARD, 512, 500)
            | {"seeds": NEW_SEEDS, "variants": _DEPTHS},
            "no-norm": _FIXED_CHAIN
            | markov_gpt(_HARD, 512, 500, layer_norm=False)
            | {"seeds": NEW_SEEDS, "variants": _SHALLOW},
        },
        _depth,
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
    ),
    Claim(
        6,
        PAPER,
        "With five states, tying stalls a model part of the way.",
        19,
        {
            "runs": _FIXED_CHAIN
            | markov_gpt("symmetric:states=5,p=0.9", 1024, 5000, checkpoints=10, **_SIMPLE)
            | {
                "seeds": FEW_NEW_SEEDS,
                "variants": {
                    "p=0.9, tied": {},
                    "p=0.9, untied": {"tied": False},
                    "p=0.1, tied": {"source.p": 0.1},
                },
            }
        },
        _five_states,
    ),
    Claim(
        7,
        PAPER,
        "The start decides: a small one lies in the bad basin, and a chosen constant one escapes.",
        16,
        {
            "runs": _FIXED_CHAIN
            | markov_gpt(_HARD, 1024, 5000, learning_rate=1e-3, checkpoints=10, **_ONE_LOGIT)
            | {
                # Seeds 10 to 12 were used on the model with two logits.
                "seeds": NEW_SEEDS[3:6],
                "variants": {
                    "Gaussian start": {},
                    "constant start": {"init_constants": _CONSTANTS, "init_scaled": False},
                },
            }
        },
        _starts,
    ),
    Claim(
        8,
        PAPER,
        "On a chain that depends on lag 2, a short window learns where full attention stalls.",
        14,
        {
            "runs": _FIXED_CHAIN
            | markov_gpt(_LAG_2, 1024, 800, width=32, checkpoints=6)
            | {
                "seeds": NEW_SEEDS,
                "variants": {
                    "window 3": {"window": 3},
                    "window 101": {"window": 101},
                    "full attention": {},
                },
            }
        },
        _window,
    ),
)
