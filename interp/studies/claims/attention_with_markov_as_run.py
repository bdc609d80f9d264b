"""Claims 4 and 6 to 8: Attention with Markov and its follow-up, on the authors' protocols."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from interp.figures import sweep_plots
from interp.figures.style import styled
from interp.sources.fixed import Binary
from interp.studies.claims.attention_with_markov import PAPER
from interp.studies.claims.claim import NEW_SEEDS, SEEDS, Check, Claim, Evidence, Outcome
from interp.studies.claims.fraction_learnt import LEARNT, learns, stalls, sticks
from interp.studies.claims.merged_states import merging
from interp.studies.claims.protocols import FEW_NEW_SEEDS, markov_gpt
from interp.studies.claims.three_scalar import descend

_FIGURE_STEPS = 600
_DEPTHS = {f"{layers} layer{'s' * (layers > 1)}": {"layers": layers} for layers in (1, 2, 4, 8)}
_SHALLOW = {name: keys for name, keys in _DEPTHS.items() if keys["layers"] <= 2}


def _depth(found: Evidence) -> Outcome:
    checks = [
        learns(found, "runs", name)
        if keys["layers"] > 1
        else sticks(found, "runs", name, control=True)
        for name, keys in _DEPTHS.items()
    ]
    for name in _SHALLOW:
        escapes = found.values("no-norm", "learnt", name) >= LEARNT
        checks.append(Check(f"{name}, no layer norm: escapes", escapes))
    return Outcome(checks)


def _five_states(found: Evidence) -> Outcome:
    groups, best = zip(*map(merging, found.runs("runs", "p=0.9, tied")), strict=True)
    return Outcome(
        [
            stalls(found, "runs", "p=0.9, tied", theirs="0.23"),
            Check("p=0.9, tied: groups of states told apart", groups),
            Check("p=0.9, tied: most that those groups allow", best),
            learns(found, "runs", "p=0.9, untied"),
            learns(found, "runs", "p=0.1, tied", control=True),
        ],
        {"curves": sweep_plots.curves(found.tables["runs"])},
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
        sticks(found, "runs", "Gaussian start"),
        _where_their_figure_ends(found, "Gaussian start"),
        learns(found, "runs", "constant start"),
        _where_their_figure_ends(found, "constant start"),
    ]
    return Outcome(
        checks,
        {"basins": styled(figure.facet(alt.Facet("chain:N", title=None)))},
        {"basins": basins},
    )


def _window(found: Evidence) -> Outcome:
    checks = [
        learns(found, "runs", "window 3"),
        stalls(found, "runs", "window 101", theirs="0.13"),
        sticks(found, "runs", "full attention"),
    ]
    return Outcome(checks, {"curves": sweep_plots.curves(found.tables["runs"])})


_FIXED_CHAIN = {"insides": False}
"""Only the loss of these long runs matters."""

_HARD = "binary:p=0.5,q=0.8"
_LAG_2 = "chain:kernel=[[0.8,0.2],[0.3,0.7]],lags=[2]"
_SIMPLE: dict[str, Any] = {"layer_norm": False, "activation": "relu"}
_ONE_LOGIT: dict[str, Any] = _SIMPLE | {"embedding": "binary"}
_CONSTANTS = {"e": 0.5, "W_pos": -0.25, "W_in": 2, "W_out": -2}

CLAIMS = (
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
        figures=("curves",),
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
        figures=("basins",),
        tables={"basins": ("e", "w", "learnt", "chain")},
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
        figures=("curves",),
    ),
)
