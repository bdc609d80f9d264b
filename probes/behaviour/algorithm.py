"""Which kind of algorithm does the model run? Tested where the kinds disagree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd

from probes import core
from probes.behaviour.counters import nearest_counter
from probes.behaviour.lookups import Table, fit_lookup, labelled_table
from probes.behaviour.trials import Trial
from probes.behaviour.unseen_chains import Lags, first_lags, fresh_chains
from probes.behaviour.verdicts import Evidence, Kind, decide, supplied_strategies
from probes.core import Batch, Estimate, InputError, Note, Result, Verdict, probe
from probes.models import Model, Predictor, predictor_for

_FRESH_TOKENS = 12_800
_FRESH_CELLS = 2**20
_FEWEST_SEQUENCES = 16
_MOST_SEQUENCES = 512


@dataclass(frozen=True)
class AlgorithmResult(Result, Verdict):
    """The kind of algorithm that a model runs, and the measures behind that verdict.

    Attributes:
        kind: "constant", "table", "counts", "inference" or "unexplained".
        lags: The earlier tokens that a table or a counter reads; None for the other kinds.
        nearest: The predictor that the model follows or, if it is unexplained, is nearest to.
        explained: That predictor's 1 - KL(predictor || model) / KL(predictor || best constant).
        counting: The squared correlation with `counter` on fresh chains, beyond a fixed table.
        slope: How far the model moves when that counter does; 1 for as far.
        counter: The counter that is most like the model, whatever the verdict.
        variation: How far the tokens move the model's prediction, in nats.
        candidates: `explained` for every predictor that was tried.
        table: For a table that is small enough to list, the law after each context.
        notes: Why the verdict is uncertain, if it is.
    """

    kind: Kind
    lags: Lags | None
    nearest: str
    explained: Estimate | None
    counting: Estimate | None
    slope: Estimate | None
    counter: str
    variation: Estimate
    candidates: Mapping[str, Estimate | None] = field(repr=False)
    table: Table | None = field(repr=False)
    notes: tuple[Note, ...]

    @property
    def order(self) -> int | None:
        """How far back a table or a counter reads; None for the other kinds."""
        return None if self.lags is None else max(self.lags, default=0)

    def counts_like(self, strategy: str) -> bool:
        """Whether the model counts on fresh chains, and as this counter does, such as "bigram"."""
        return self.kind == "counts" and self.counter == strategy

    def to_frame(self) -> pd.DataFrame:
        """One row."""
        row = {name: getattr(self, name) for name in ("kind", "order", "nearest", "certain")}
        for name in ("explained", "counting", "slope", "variation"):
            row |= core.columns(getattr(self, name), name)
        return pd.DataFrame([row])


@probe
def algorithm(
    model: Model, batch: Batch, *, sequences: int | None = None, seed: int = 0
) -> AlgorithmResult:
    """Say whether the model is constant, is a table, counts in context, or does inference.

    On the data that a model was trained on, these predict nearly alike. So it is run on fresh
    chains, where counting still works and memory does not. Only its predictions are used.

    Args:
        model: Any model from token ids to logits.
        batch: Gives the states and the length, and the Bayes law and other strategies that the
            model may be following. Take it from the training source if you know that.
        sequences: How many fresh chains to draw of each order; by default 16 to 512, by length.
        seed: Seeds the fresh chains.

    Returns:
        An `AlgorithmResult`: the `kind` and `order`, and whether they are `certain`.
    """
    predictor = predictor_for(model, batch)
    if sequences is None:
        wanted = min(_FRESH_TOKENS, _FRESH_CELLS // batch.states) // batch.length
        sequences = int(np.clip(wanted, _FEWEST_SEQUENCES, _MOST_SEQUENCES))
    if sequences < 4:
        raise InputError(f"sequences must be at least 4, not {sequences}.")
    compute = partial(_algorithm, predictor, batch, sequences, seed)
    return predictor.cached(("algorithm", batch, sequences, seed), compute)


def _algorithm(model: Predictor, batch: Batch, count: int, seed: int) -> AlgorithmResult:
    @cache
    def on_fresh(lags: Lags) -> Trial:
        tokens = fresh_chains(batch.states, lags, count, batch.length, batch.alpha, seed)
        return Trial.of(model, tokens)

    on_random = Trial.of(model, core.iid_tokens(batch.states, count, batch.length, seed))
    on_batch = Trial.of(model, batch.tokens)
    # On i.i.d. tokens the last few say nothing of the earlier ones, so only a real table fits.
    unseen = [on_random, *(on_fresh(first_lags(order)) for order in range(3))]
    counter = nearest_counter(on_fresh, on_random, batch)
    variations = [trial.variation for trial in (*unseen, on_batch)]
    evidence = Evidence(
        variation=core.mean(max(variations, key=np.mean)),
        counter=counter,
        lookup=fit_lookup(unseen),
        supplied=supplied_strategies(batch, on_batch),
        batch=batch,
        on_batch=on_batch,
    )
    verdict = decide(evidence)
    table = None
    if verdict.kind == "table":
        table = labelled_table(unseen, batch.labels, evidence.lookup.order)
    return AlgorithmResult(
        kind=verdict.kind,
        lags=verdict.lags,
        nearest=verdict.nearest,
        explained=evidence.candidates.get(verdict.nearest),
        counting=counter.counting,
        slope=counter.slope,
        counter=counter.name,
        variation=evidence.variation,
        candidates=evidence.candidates,
        table=table,
        notes=tuple(Note(text, "algorithm") for text in verdict.doubts),
    )
