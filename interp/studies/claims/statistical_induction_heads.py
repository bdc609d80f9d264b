"""Claims 9 to 12: The Evolution of Statistical Induction Heads (Edelman et al., 2024)."""

from math import nan
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from interp import sources
from interp.figures import sweep_plots
from interp.figures.style import strategy_scale
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, SEEDS, Check, Claim, Evidence, Table, curves
from interp.studies.claims.minimal_model import SHARES, train_minimal
from interp.studies.claims.protocols import induction_gpt
from probes.behaviour import crossing
from probes.core import mean_divergence, reference_laws
from probes.models import as_predictor

PAPER = "Statistical Induction Heads"
STATES = {"2 states": {"source.states": 2, "steps": 2000}, "3 states": {}}
_STAGES = "uniform > unigram > bigram"
_STRATEGIES = ("uniform", "unigram", "bigram", "trigram")
_TWO_COLOURS = alt.Scale(range=["#6B4C9A", "#117733"])


def _phases(found: Evidence) -> list[Check]:
    checks = []
    for name in STATES:
        drop = found.values("two-layers", "step to bigram", name)
        phases = found.values("two-layers", "phases label", name)
        checks.append(Check.yes(f"{name}: phases are {_STAGES}", phases == _STAGES))
        checks.append(Check(f"{name}: step of the drop", drop))
        for head in ("0.0", "1.0"):
            ratio = found.values("two-layers", f"head {head} formed", name) / drop
            checks.append(Check(f"{name}: head {head} formed / the drop", ratio, 0.5, 2, "1"))
        reached = found.values("one-layer", "phases label", name).str.contains("bigram")
        checks.append(Check(f"{name}, one layer: has a bigram phase", reached, 0, 0, "no"))
    return checks


_PURE = "doubly stochastic"
_MIXED = "75% doubly stochastic"
_USEFUL_SHARE = {_PURE: 1.0, _MIXED: 0.75}
_USEFUL_STEPS = 2000
_PRIORS = {
    _PURE: {"steps": _USEFUL_STEPS},
    _MIXED: {
        "source": "mixture:parts=[doubly-stochastic:states=4;iid:states=4],weights=[3,1]",
        "steps": round(_USEFUL_STEPS / _USEFUL_SHARE[_MIXED]),
    },
}


def last_token_curve(run: Run) -> pd.DataFrame:
    """The authors' measure, KL(true law || model) on Dirichlet chains, at each checkpoint.

    `halfway` is midway between the unigram counter's and the bigram counter's.
    """
    batch = sources.source("dirichlet:states=4,start=stationary").sample(512, run.length, 1)
    counters = reference_laws(batch)
    truth = batch.true_law
    assert truth is not None
    guesses = [as_predictor(model).log_probs(batch.tokens) for _, model in run.checkpoints()]
    guesses += [counters["unigram"].log(), counters["bigram"].log()]
    *curve, unigram, bigram = (mean_divergence(truth, each, "last").mean() for each in guesses)
    return pd.DataFrame({"step": run.steps, "value": curve, "halfway": (unigram + bigram) / 2})


def _drop(curve: pd.DataFrame) -> float:
    """The step at which the curve first falls to `halfway`."""
    heights = (curve["halfway"] - curve["value"]).to_numpy()
    below = np.flatnonzero(heights[1:] >= 0)
    if not len(below):
        return nan
    return crossing(curve["step"].tolist(), heights, int(below[0]), 0)


def _useful_curves(found: Evidence) -> pd.DataFrame:
    """Each run's curve, against steps that count only its doubly stochastic sequences."""
    rows = []
    for name, share in _USEFUL_SHARE.items():
        seeds = found.values("runs", "run", name).index
        for seed, run in zip(seeds, found.runs("runs", name), strict=True):
            curve = last_token_curve(run)
            rows.append(curve.assign(step=share * curve["step"], series=name, seed=seed))
    return pd.concat(rows)


def _delay(found: Evidence) -> list[Check]:
    drops = {}
    for name, runs in found.tables["history"].groupby("series", sort=False):
        drops[name] = pd.Series([_drop(curve) for _, curve in runs.groupby("seed", sort=False)])
    pure = drops[_PURE]
    # A mixed run that never drops is counted at its end, which understates the delay.
    mixed = drops[_MIXED].fillna(_USEFUL_STEPS)
    return [
        *(Check(f"{name}: step of the drop", steps) for name, steps in drops.items()),
        Check.yes(f"{_PURE}: drops", pure.notna(), control=True),
        Check("mean step, mixed / pure", [mixed.mean() / pure.mean()], low=1.1, reference="1.7"),
        Check("mixed is the later, by seed", mixed > pure),
    ]


def _delay_plot(found: Evidence) -> Any:
    frame = found.tables["history"].assign(setting="steps count only doubly stochastic sequences")
    return sweep_plots.seed_curves(frame, "KL(true law || model), nats", _TWO_COLOURS)


def _trigrams(found: Evidence) -> list[Check]:
    stages = f"{_STAGES} > trigram"
    return [
        Check.yes(f"phases are {stages}", found.values("runs", "phases label") == stages),
        Check("order of the best head", found.values("runs", "induction order"), 2, 2, "2"),
        Check("step to bigram", found.values("runs", "step to bigram")),
        Check("step to trigram", found.values("runs", "step to trigram")),
    ]


def _halfway(history: pd.DataFrame, measure: str) -> float:
    """The step at which the measure is halfway from its start to its ideal, 1."""
    there = history[history[measure] >= (history[measure].iloc[0] + 1) / 2]
    return there["step"].iloc[0] if len(there) else nan


def _minimal(found: Evidence) -> list[Check]:
    histories, phases = zip(*map(train_minimal, SEEDS), strict=True)
    w, v = (pd.Series([_halfway(each, share) for each in histories]) for share in SHARES)
    return [
        Check.yes(f"phases are {_STAGES}", [" > ".join(each) == _STAGES for each in phases]),
        Check("step at which W is diagonal", w),
        Check("step at which v is at lag 1", v),
        Check("the second of those / the first", v / w, low=1.1, reference="> 1"),
    ]


def _minimal_history(found: Evidence) -> pd.DataFrame:
    return pd.concat(history for history, _ in map(train_minimal, SEEDS))


def _minimal_rows(found: Evidence, series: tuple[str, ...]) -> pd.DataFrame:
    rows = found.tables["history"].melt(["seed", "step"], series, var_name="series")
    return rows.assign(setting="minimal model")


def _minimal_distances(found: Evidence) -> Any:
    rows = _minimal_rows(found, _STRATEGIES)
    return sweep_plots.seed_curves(
        rows, "KL(strategy ‖ model), nats", strategy_scale(rows["series"])
    )


def _minimal_weights(found: Evidence) -> Any:
    rows = _minimal_rows(found, SHARES)
    return sweep_plots.seed_curves(rows, "share of the squared norm", _TWO_COLOURS)


_DOUBLY_STOCHASTIC = induction_gpt("doubly-stochastic:states=4", checkpoints=40)
_ORDER_2 = "dirichlet:states=3,order=2,start=stationary"
_TRIGRAM = induction_gpt(_ORDER_2, heads=[2, 1], width=32, batch=128, learning_rate=4e-3, steps=500)

CLAIMS = (
    Claim(
        9,
        PAPER,
        "Two layers go uniform, unigram, bigram, with heads forming at the drop; one never does.",
        minutes=9,
        sweeps={
            "two-layers": {"recipe": "bigram", "seeds": NEW_SEEDS, "variants": STATES},
            "one-layer": {
                "recipe": "unigram",
                "seeds": NEW_SEEDS,
                "insides": False,
                "set": {"steps": 3000, "checkpoints": 25},
                "variants": {"2 states": {"source.states": 2}, "3 states": {}},
            },
        },
        judge=_phases,
        figures={name: curves(name) for name in ("two-layers", "one-layer")},
    ),
    Claim(
        10,
        PAPER,
        "The unigram solution delays the bigram one.",
        minutes=50,
        sweeps={
            "runs": _DOUBLY_STOCHASTIC | {"seeds": NEW_SEEDS, "insides": False, "variants": _PRIORS}
        },
        judge=_delay,
        figures={"curves": _delay_plot},
        tables={"history": Table(_useful_curves, ("step", "value", "halfway", "series", "seed"))},
    ),
    Claim(
        11,
        PAPER,
        "Trigrams add a further stage.",
        minutes=7,
        sweeps={"runs": _TRIGRAM | {"seeds": NEW_SEEDS[:5]}},
        judge=_trigrams,
        figures={"curves": curves("runs")},
    ),
    Claim(
        12,
        PAPER,
        "The minimal model has the same phases, and learns its second layer first.",
        minutes=1,
        sweeps={},
        judge=_minimal,
        figures={"curves": _minimal_distances, "weights": _minimal_weights},
        tables={"history": Table(_minimal_history, ("seed", "step", *_STRATEGIES, *SHARES))},
    ),
)
