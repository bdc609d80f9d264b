"""The science: each probe takes a model and a batch, and returns a frozen result with intervals.

The public interface is what `__all__` lists; submodules are internal.
"""

from probes.behaviour import algorithm, blend, closed_form, machine, separation, strategy
from probes.causal import ablated, ablation, circuit, counterfactuals, patching, reliance
from probes.core import Batch, Estimate, InputError, Result, Source, bootstrap
from probes.heads import carriers, counting, induction, selection, token_tables
from probes.models import Adapter
from probes.readouts import (
    attribution,
    beliefs,
    composition,
    decoding,
    landscape,
    logit_lens,
    steering,
)
from probes.timelines import transitions

__all__ = [
    "Adapter",
    "Batch",
    "Estimate",
    "InputError",
    "Result",
    "Source",
    "ablated",
    "ablation",
    "algorithm",
    "attribution",
    "beliefs",
    "blend",
    "bootstrap",
    "carriers",
    "circuit",
    "closed_form",
    "composition",
    "counterfactuals",
    "counting",
    "decoding",
    "induction",
    "landscape",
    "logit_lens",
    "machine",
    "patching",
    "reliance",
    "selection",
    "separation",
    "steering",
    "strategy",
    "token_tables",
    "transitions",
]
