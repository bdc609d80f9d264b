"""Claims 19 and 20: beliefs about a hidden chain, and retrieval against counting on a pool."""

from collections.abc import Sequence

import pandas as pd

import probes
from interp.analysis import batch_for_beliefs
from interp.figures.blend_plots import leading_algorithms
from interp.figures.charts import plot
from interp.runs import Run
from interp.studies.claims.claim import Check, Claim, Evidence, Table
from interp.studies.claims.protocols import FEW_NEW_SEEDS
from probes.core import POOL, UNIGRAM_RETRIEVAL
from probes.readouts import NEXT_TOKEN, PAST_TOKENS, BeliefsResult

SIZES = (4, 16, 64, 256)
MOST = 0.5


def first_and_last_beliefs(run: Run) -> tuple[BeliefsResult, BeliefsResult]:
    """What `probes.beliefs` finds before training and after it, on one batch."""
    batch = batch_for_beliefs(run.source.sample(256, run.length, 1), run.source)
    return probes.beliefs(run.model(0), batch), probes.beliefs(run.model(), batch)


def _baselines(name: str, found: Evidence, start: Sequence[BeliefsResult]) -> list[Check]:
    return [
        Check(f"{name}: R^2 before training", [each.r2.value for each in start]),
        Check(f"{name}: R^2 from the next-token law", [e.nulls[NEXT_TOKEN].value for e in start]),
        Check(f"{name}: Bayes gap", found.values("runs", "bayes gap", name)),
    ]


def _geometry(found: Evidence) -> list[Check]:
    mess3_start, mess3 = zip(*map(first_and_last_beliefs, found.runs("runs", "mess3")), strict=True)
    rrxor_start, rrxor = zip(*map(first_and_last_beliefs, found.runs("runs", "rrxor")), strict=True)
    errors = [(1 - each.r2.value) / (1 - each.nulls[PAST_TOKENS].value) for each in mess3]
    best = [max(map(float, each.layers)) for each in rrxor]
    return [
        Check("mess3: R^2", [each.r2.value for each in mess3], low=0.99, reference="1"),
        Check("mess3: its error / that from the past tokens", errors, high=0.5),
        *_baselines("mess3", found, mess3_start),
        Check.yes("rrxor: shows more than the nulls", [each.verdict == "more" for each in rrxor]),
        Check("rrxor: R^2", [each.r2.value for each in rrxor]),
        Check("rrxor: R^2 of the best layer alone", best),
        Check("rrxor: R^2 from all the nulls", [each.together.value for each in rrxor]),
        *_baselines("rrxor", found, rrxor_start),
    ]


def _weight(found: Evidence, size: int, chains: str, *strategies: str) -> pd.Series:
    return sum(found.values("runs", f"{chains} weight {s}", f"{size} chains") for s in strategies)


def _competition(found: Evidence) -> list[Check]:
    few, *_, many = SIZES
    retrieval = {size: _weight(found, size, "source", POOL, UNIGRAM_RETRIEVAL) for size in SIZES}
    changes = pd.DataFrame(retrieval).diff(axis="columns").iloc[:, 1:]
    table = found.tables["runs"]
    is_leader = (table["measure"] == "source unexplained") & (table["variant"] == f"{few} chains")
    leaders = table[is_leader].groupby("seed")["label"]
    begins = [UNIGRAM_RETRIEVAL in set(names) and names.iloc[-1] == POOL for _, names in leaders]
    recalls = _weight(found, few, "fresh", POOL, UNIGRAM_RETRIEVAL)
    counts = _weight(found, many, "fresh", "bigram")
    on_fresh = "{} chains: weight of {}, on fresh ones"
    return [
        Check(on_fresh.format(few, "retrieval"), recalls, low=MOST, reference="1"),
        Check.yes(f"{few} chains: unigram retrieval leads, and later pool", begins),
        Check(on_fresh.format(many, "bigram"), counts, low=MOST, reference="1"),
        Check.yes("retrieval falls with each larger pool", (changes < 0).all(axis="columns")),
        *(Check(f"{n} chains: weight of retrieval, on its own", retrieval[n]) for n in SIZES),
    ]


def _leaders(found: Evidence) -> pd.DataFrame:
    return leading_algorithms(found.tables["runs"])


_SWEEP = {"seeds": FEW_NEW_SEEDS, "insides": False}
_RRXOR = {"source": "rrxor", "length": 10, "layers": 4, "heads": 4, "width": 32, "steps": 5000}
_HIDDEN = {"recipe": "mess3", "set": {"checkpoints": 2}, "variants": {"mess3": {}, "rrxor": _RRXOR}}
_POOLS = {"recipe": "pool", "variants": {f"{size} chains": {"source.size": size} for size in SIZES}}

CLAIMS = (
    Claim(
        19,
        "Belief State Geometry",
        "The residual stream holds a hidden chain's beliefs; for RRXOR, beyond the next token.",
        minutes=5,
        sweeps={"runs": _SWEEP | _HIDDEN},
        judge=_geometry,
    ),
    Claim(
        20,
        "Competition Dynamics",
        "As a pool of chains grows, retrieval gives way to counting.",
        minutes=10,
        sweeps={"runs": _SWEEP | _POOLS},
        judge=_competition,
        figures={"phases": lambda found: plot(found.tables["runs"])},
        tables={"leaders": Table(_leaders, ("setting", "chains", "step", "strategy", "weight"))},
    ),
)
