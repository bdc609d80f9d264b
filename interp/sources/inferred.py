"""With no source given, the model is the source: it generates what it was trained on."""

from dataclasses import dataclass, field

import numpy as np
import torch

from interp.sources.specs import source
from interp.sources.stationary import Kernel
from probes import Batch, Source, algorithm, machine
from probes.behaviour import (
    AlgorithmResult,
    MachineResult,
    first_lags,
    on_prefixes,
    own_samples,
)
from probes.core import Note, OutOfScope, iid_tokens
from probes.models import Predictor

_DECIMALS = 4
_MOST_WEIGHTS = 10_000_000
"""The search for a machine takes hundreds of passes, which is minutes for a larger model."""


@dataclass(frozen=True, eq=False)
class OwnSamples:
    """A model's own sequences, after a uniform first token. Its predictions are their true law."""

    model: Predictor = field(repr=False)
    states: int

    def sample(self, count: int, length: int = 100, seed: int = 0) -> Batch:
        rng = np.random.default_rng(seed)
        drafts = rng.integers(self.states, size=(count, length))
        drawn = own_samples(on_prefixes(self.model, length, length), drafts, self.states, rng)
        tokens = torch.from_numpy(drawn.tokens)
        return Batch(tokens, self.states, true_law=torch.from_numpy(drawn.law))

    def __str__(self) -> str:
        return "the model's own samples"


@dataclass(frozen=True)
class Inferred:
    """A source that was inferred from a model, and the note that says how.

    Attributes:
        machine: What the search for a hidden machine found, if there was cause for one.
    """

    source: Source
    note: Note
    machine: MachineResult | None = None


def infer_source(model: Predictor, length: int) -> Inferred:
    """The source that a model seems to have been trained on, judging by its algorithm."""
    states = model.count_states(length)
    batch = Batch(iid_tokens(states, 16, length, 0), states)
    found = algorithm(model, batch)
    hidden = _machine_if_in_doubt(model, batch, found)
    inferred: Source
    if hidden is not None and _is_best_account(hidden, found):
        inferred = source(str(hidden.source))
        how = (
            f"It follows a hidden machine of {hidden.verdict}, so it is probed on that machine, "
            "which it fits by design. There is no Bayes gap."
        )
    elif found.kind == "counts" or (found.kind == "copies" and found.by_match and found.lags):
        inferred = _counted(found, states)
        how = f"It {found.kind} in context, so it is probed on {inferred}; that alpha is assumed."
    elif found.kind == "copies" and found.copying is not None:
        shortest, longest = found.copying.periods
        inferred = source("repeat", states=states, shortest=shortest, longest=longest)
        how = f"It copies repeats, so it is probed on {inferred}, whose periods it copies best."
    elif found.table is not None and found.certain:
        inferred = _looked_up(np.array(list(found.table.values())), found.lags or ())
        how = (
            "It is a table, so it is probed on that chain, where its Bayes gap is near 0 by design."
        )
    else:
        inferred = OwnSamples(model, states)
        how = "It is not clearly a counter, table or machine, so it is probed on its own samples."
    text = f"The source is unknown, so it was inferred from the model (or set --source). {how}"
    return Inferred(inferred, Note(text, "source"), hidden)


def _machine_if_in_doubt(
    model: Predictor, batch: Batch, found: AlgorithmResult
) -> MachineResult | None:
    """Inference over a hidden chain can pass for a table, or for a counter that forgets."""
    is_plain = (
        found.certain and found.kind in ("constant", "table", "counts") and found.memory is None
    )
    if is_plain or found.kind == "copies" or model.weight_count > _MOST_WEIGHTS:
        return None
    try:
        return machine(model, batch)
    except OutOfScope:
        return None


def _is_best_account(hidden: MachineResult, found: AlgorithmResult) -> bool:
    if hidden.states is None or hidden.order is not None:
        return False
    return hidden.certain or found.kind != "counts"


def _counted(found: AlgorithmResult, states: int) -> Source:
    if not found.lags:
        return source("iid", states=states)
    if found.lags == first_lags(len(found.lags)):
        return source("dirichlet", states=states, order=found.order)
    return source("sparse", states=states, lags=found.lags)


def _looked_up(table: Kernel, lags: tuple[int, ...]) -> Source:
    if lags == first_lags(len(lags)):
        return source("chain", kernel=_rounded(table))
    return source("chain", kernel=_rounded(table), lags=lags)


def _rounded(table: Kernel) -> Kernel:
    """Short enough to read in a spec. No entry is 0, so the chain stays in one piece."""
    units = (table * 10**_DECIMALS).round().clip(min=1)
    units[np.arange(len(units)), units.argmax(1)] += 10**_DECIMALS - units.sum(1)
    return units / 10**_DECIMALS
