"""Claims 9 to 12: The Evolution of Statistical Induction Heads (Edelman et al., 2024)."""

from math import nan

import altair as alt
import numpy as np
import pandas as pd

from interp import sources
from interp.figures import sweep_plots
from interp.figures.style import strategy_scale
from interp.runs import Run
from interp.studies.claims.claim import NEW_SEEDS, SEEDS, Check, Claim, Evidence, Outcome
from interp.studies.claims.minimal_model import train_minimal
from interp.studies.claims.protocols import induction_gpt
from probes.behaviour import crossing
from probes.core import mean_divergence, reference_laws
from probes.models import as_predictor

PAPER = "Statistical Induction Heads"
_STAGES = "uniform > unigram > bigram"


def _phases(found: Evidence) -> Outcome:
    checks = []
    for name in ("2 states", "3 states"):
        drop = found.values("two-layers", "step to bigram", name)
        phases = found.values("two-layers", "phases label", name)
        checks += [
            Check(f"{name}: phases are {_STAGES}", phases == _STAGES, 1, 1, "yes"),
            Check(f"{name}: step of the drop", drop),
        ]
        for head in ("0.0", "1.0"):
            formed = found.values("two-layers", f"head {head} formed", name)
            checks.append(
                Check(f"{name}: head {head} formed / the drop", formed / drop, 0.5, 2, "1")
            )
        reached = found.values("one-layer", "phases label", name).str.contains("bigram")
        checks.append(Check(f"{name}, one layer: has a bigram phase", reached, 0, 0, "no"))
    return Outcome(
        checks, {name: sweep_plots.curves(table) for name, table in found.tables.items()}
    )


_PURE, _MIXED = "doubly stochastic", "75% doubly stochastic"
_USEFUL_SHARE, _USEFUL_STEPS = {_PURE: 1.0, _MIXED: 0.75}, 2000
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
    truth, counters = batch.true_law, reference_laws(batch)
    assert truth is not None
    guesses = [as_predictor(model).log_probs(batch.tokens) for _, model in run.checkpoints()]
    guesses += [counters["unigram"].log(), counters["bigram"].log()]
    *curve, unigram, bigram = (mean_divergence(truth, each, "last").mean() for each in guesses)
    return pd.DataFrame({"step": run.steps, "value": curve, "halfway": (unigram + bigram) / 2})


def _drop(curve: pd.DataFrame) -> float:
    """The step at which the curve first falls to `halfway`."""
    heights = (curve["halfway"] - curve["value"]).to_numpy()
    below = np.flatnonzero(heights[1:] >= 0)
    return crossing(curve["step"].tolist(), heights, int(below[0]), 0) if len(below) else nan


def _delay(found: Evidence) -> Outcome:
    curves, drops = [], {}
    for name, share in _USEFUL_SHARE.items():
        own = [last_token_curve(run) for run in found.runs("runs", name)]
        own = [each.assign(step=share * each["step"]) for each in own]
        drops[name] = pd.Series(map(_drop, own))
        seeds = found.values("runs", "run", name).index
        curves += [
            each.assign(series=name, seed=seed) for each, seed in zip(own, seeds, strict=True)
        ]
    # A mixed run that never drops is counted at its end, which understates the delay.
    mixed, pure = drops[_MIXED].fillna(_USEFUL_STEPS), drops[_PURE]
    checks = [
        *(Check(f"{name}: step of the drop", steps) for name, steps in drops.items()),
        Check(f"{_PURE}: drops", pure.notna(), 1, 1, "yes", control=True),
        Check("mean step, mixed / pure", [mixed.mean() / pure.mean()], low=1.1, reference="1.7"),
        Check("mixed is the later, by seed", mixed > pure),
    ]
    history = pd.concat(curves)
    figure = sweep_plots.bands(
        history.assign(setting="steps count only doubly stochastic sequences"),
        "KL(true law || model), nats",
        alt.Scale(range=["#6B4C9A", "#117733"]),
    )
    return Outcome(checks, {"curves": figure}, {"history": history})


def _trigrams(found: Evidence) -> Outcome:
    phases, stages = found.values("runs", "phases label"), f"{_STAGES} > trigram"
    checks = [
        Check(f"phases are {stages}", phases == stages, 1, 1, "yes"),
        Check("order of the best head", found.values("runs", "induction order"), 2, 2, "2"),
        Check("step to bigram", found.values("runs", "step to bigram")),
        Check("step to trigram", found.values("runs", "step to trigram")),
    ]
    return Outcome(checks, {"curves": sweep_plots.curves(found.tables["runs"])})


def _minimal(found: Evidence) -> Outcome:
    histories, phases = zip(*map(train_minimal, SEEDS), strict=True)

    def halfway(history: pd.DataFrame, measure: str) -> float:
        """The step at which the measure is halfway from its start to its ideal, 1."""
        there = history[history[measure] >= (history[measure].iloc[0] + 1) / 2]
        return there["step"].iloc[0] if len(there) else nan

    shares = ["W on its diagonal", "v at lag 1"]
    w, v = (pd.Series([halfway(each, measure) for each in histories]) for measure in shares)
    checks = [
        Check(
            f"phases are {_STAGES}", [" > ".join(each) == _STAGES for each in phases], 1, 1, "yes"
        ),
        Check("step at which W is diagonal", w),
        Check("step at which v is at lag 1", v),
        Check("the second of those / the first", v / w, low=1.1, reference="> 1"),
    ]
    history = pd.concat(histories)
    long = history.melt(["seed", "step"], var_name="series").assign(setting="minimal model")
    is_share = long["series"].isin(shares)
    charts = {
        "curves": sweep_plots.bands(
            long[~is_share], "KL(strategy ‖ model), nats", strategy_scale(long[~is_share]["series"])
        ),
        "weights": sweep_plots.bands(
            long[is_share], "share of the squared norm", alt.Scale(range=["#6B4C9A", "#117733"])
        ),
    }
    return Outcome(checks, charts, {"history": history})


STATES = {"2 states": {"source.states": 2, "steps": 2000}, "3 states": {}}

CLAIMS = (
    Claim(
        9,
        PAPER,
        "Two layers go uniform, unigram, bigram, with heads forming at the drop; one never does.",
        9,
        {
            "two-layers": {"recipe": "bigram", "seeds": NEW_SEEDS, "variants": STATES},
            "one-layer": {
                "recipe": "unigram",
                "seeds": NEW_SEEDS,
                "insides": False,
                "set": {"steps": 3000, "checkpoints": 25},
                "variants": {"2 states": {"source.states": 2}, "3 states": {}},
            },
        },
        _phases,
        figures=("one-layer", "two-layers"),
    ),
    Claim(
        10,
        PAPER,
        "The unigram solution delays the bigram one.",
        50,
        {
            "runs": induction_gpt("doubly-stochastic:states=4", checkpoints=40)
            | {"seeds": NEW_SEEDS, "insides": False, "variants": _PRIORS}
        },
        _delay,
        figures=("curves",),
        tables={"history": ("step", "value", "halfway", "series", "seed")},
    ),
    Claim(
        11,
        PAPER,
        "Trigrams add a further stage.",
        7,
        {
            "runs": induction_gpt(
                "dirichlet:states=3,order=2,start=stationary",
                heads=[2, 1],
                width=32,
                batch=128,
                learning_rate=4e-3,
                steps=500,
            )
            | {"seeds": NEW_SEEDS[:5]}
        },
        _trigrams,
        figures=("curves",),
    ),
    Claim(
        12,
        PAPER,
        "The minimal model has the same phases, and learns its second layer first.",
        1,
        {},
        _minimal,
        figures=("curves", "weights"),
        tables={
            "history": (
                "seed",
                "step",
                "uniform",
                "unigram",
                "bigram",
                "trigram",
                "W on its diagonal",
                "v at lag 1",
            )
        },
    ),
)
