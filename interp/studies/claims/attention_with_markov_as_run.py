"""Claims 4 and 6 to 8: Attention with Markov and its follow-up, on the authors' protocols."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from interp.figures.style import styled
from interp.sources.fixed import Binary
from interp.studies.claims.attention_with_markov import PAPER
from interp.studies.claims.claim import NEW_SEEDS, SEEDS, Check, Claim, Evidence, Table, curves
from interp.studies.claims.fraction_learnt import LEARNT, is_trapped, learns, stalls
from interp.studies.claims.merged_states import merging
from interp.studies.claims.protocols import FEW_NEW_SEEDS, markov_gpt
from interp.studies.claims.three_scalar import descend

_FIGURE_STEPS = 600
_EASY = Binary(p=0.2, q=0.3)
_HARD = Binary(p=0.5, q=0.8)
_SHALLOW = {"1 layer": {"layers": 1}, "2 layers": {"layers": 2}}
_DEPTHS = _SHALLOW | {"4 layers": {"layers": 4}, "8 layers": {"layers": 8}}


def _depth(found: Evidence) -> list[Check]:
    checks = [is_trapped(found, "runs", "1 layer", control=True)]
    checks += [learns(found, "runs", name) for name in _DEPTHS if name != "1 layer"]
    for name in _SHALLOW:
        escapes = found.values("no-norm", "learnt", name) >= LEARNT
        checks.append(Check(f"{name}, no layer norm: escapes", escapes))
    return checks


def _five_states(found: Evidence) -> list[Check]:
    groups, best = zip(*map(merging, found.runs("runs", "p=0.9, tied")), strict=True)
    return [
        stalls(found, "runs", "p=0.9, tied", theirs="0.23"),
        Check("p=0.9, tied: groups of states told apart", groups),
        Check("p=0.9, tied: most that those groups allow", best),
        learns(found, "runs", "p=0.9, untied"),
        learns(found, "runs", "p=0.1, tied", control=True),
    ]


def _where_their_figure_ends(found: Evidence, variant: str) -> Check:
    table = found.tables["runs"]
    is_early = (table["measure"] == "kl kernel") & (table["step"] <= _FIGURE_STEPS)
    gaps = table[is_early & (table["variant"] == variant)].groupby("seed")["value"].last()
    whole = found.values("runs", "gain", variant) + found.values("runs", "bayes gap", variant)
    return Check(f"{variant}: the same, just before step {_FIGURE_STEPS}", 1 - gaps / whole)


def _shares_escaping(chain: Binary) -> list[float]:
    starts = (np.random.default_rng(seed).normal(0, 0.1, (2, 200)) for seed in SEEDS)
    return [(descend(chain, *start)["learnt"] > LEARNT).mean() for start in starts]


def _starts(found: Evidence) -> list[Check]:
    hard = _shares_escaping(_HARD)
    easy = _shares_escaping(_EASY)
    return [
        Check("three scalars, p+q > 1: small starts that escape", hard, high=0.05, reference="0"),
        Check("three scalars, p+q < 1: small starts that escape", easy, low=0.95, reference="1"),
        is_trapped(found, "runs", "Gaussian start"),
        _where_their_figure_ends(found, "Gaussian start"),
        learns(found, "runs", "constant start"),
        _where_their_figure_ends(found, "constant start"),
    ]


def _basins(found: Evidence) -> pd.DataFrame:
    axis = np.linspace(-1.9, 1.9, 20)
    e, w = map(np.ravel, np.meshgrid(axis, axis))
    ends = [descend(chain, e, w).assign(chain=str(chain)) for chain in (_EASY, _HARD)]
    return pd.concat(ends).round(3)


def _basins_map(found: Evidence) -> Any:
    squares = alt.Chart(found.tables["basins"]).mark_square(size=150, opacity=1)
    chart = squares.properties(width=250, height=250).encode(
        alt.X("e:Q", title="e at the start"),
        alt.Y("w:Q", title="w at the start"),
        alt.Color("learnt:Q", scale=alt.Scale(domain=[0, 1], range=["#EEEEEE", "#6B4C9A"])),
    )
    return styled(chart.facet(alt.Facet("chain:N", title=None)))


def _window(found: Evidence) -> list[Check]:
    return [
        learns(found, "runs", "window 3"),
        stalls(found, "runs", "window 101", theirs="0.13"),
        is_trapped(found, "runs", "full attention"),
    ]


def _sweep(protocol: dict[str, Any], seeds: Sequence[int], variants: Any) -> dict[str, Any]:
    """Only the loss of these long runs matters."""
    return protocol | {"insides": False, "seeds": seeds, "variants": variants}


_HARD_SPEC = "binary:p=0.5,q=0.8"
_SIMPLE: dict[str, Any] = {"checkpoints": 10, "layer_norm": False, "activation": "relu"}
_NO_NORM = markov_gpt(_HARD_SPEC, 512, 500, layer_norm=False)
_FIVE_STATES = markov_gpt("symmetric:states=5,p=0.9", 1024, 5000, **_SIMPLE)
_TYING = {"p=0.9, tied": {}, "p=0.9, untied": {"tied": False}, "p=0.1, tied": {"source.p": 0.1}}
_ONE_LOGIT = markov_gpt(_HARD_SPEC, 1024, 5000, learning_rate=1e-3, embedding="binary", **_SIMPLE)
_CONSTANTS = {"e": 0.5, "W_pos": -0.25, "W_in": 2, "W_out": -2}
_STARTS = {
    "Gaussian start": {},
    "constant start": {"init_constants": _CONSTANTS, "init_scaled": False},
}
_LAG_2_SPEC = "chain:kernel=[[0.8,0.2],[0.3,0.7]],lags=[2]"
_LAG_2 = markov_gpt(_LAG_2_SPEC, 1024, 800, width=32, checkpoints=6)
_WINDOWS = {"window 3": {"window": 3}, "window 101": {"window": 101}, "full attention": {}}

CLAIMS = (
    Claim(
        4,
        PAPER,
        "With two or more layers, a tied model escapes.",
        minutes=13,
        sweeps={
            "runs": _sweep(markov_gpt(_HARD_SPEC, 512, 500), NEW_SEEDS, _DEPTHS),
            "no-norm": _sweep(_NO_NORM, NEW_SEEDS, _SHALLOW),
        },
        judge=_depth,
    ),
    Claim(
        6,
        PAPER,
        "With five states, tying stalls a model part of the way.",
        minutes=19,
        sweeps={"runs": _sweep(_FIVE_STATES, FEW_NEW_SEEDS, _TYING)},
        judge=_five_states,
        figures={"curves": curves("runs")},
    ),
    Claim(
        7,
        PAPER,
        "The start decides: a small one lies in the bad basin, and a chosen constant one escapes.",
        minutes=16,
        # Seeds 10 to 12 were used on the model with two logits.
        sweeps={"runs": _sweep(_ONE_LOGIT, NEW_SEEDS[3:6], _STARTS)},
        judge=_starts,
        figures={"basins": _basins_map},
        tables={"basins": Table(_basins, ("e", "w", "learnt", "chain"))},
    ),
    Claim(
        8,
        PAPER,
        "On a chain that depends on lag 2, a short window learns where full attention stalls.",
        minutes=14,
        sweeps={"runs": _sweep(_LAG_2, NEW_SEEDS, _WINDOWS)},
        judge=_window,
        figures={"curves": curves("runs")},
    ),
)
