"""Does a model run the strategy that it is nearest to? The verdict on the algorithm decides."""

from weakref import WeakKeyDictionary

from torch import Tensor

from interp.analysis import behaviour
from interp.analysis.measurement import Analysis
from probes import Batch
from probes.behaviour import AlgorithmResult
from probes.core import (
    FREQUENCY_INFERENCE,
    POOL,
    UNIGRAM_RETRIEVAL,
    Tokens,
    counter_order,
    law_of,
)
from probes.models import predictor_for

_KINDS = {
    "uniform": "constant",
    "stationary": "constant",
    "kernel": "table",
    POOL: "inference",
    UNIGRAM_RETRIEVAL: "inference",
    FREQUENCY_INFERENCE: "inference",
}
_LEAST_CHANCE = 1e-12

_own_verdicts: WeakKeyDictionary[Batch, dict[str, AlgorithmResult]] = WeakKeyDictionary()


def agrees(found: AlgorithmResult, strategy: str, analysis: Analysis) -> bool:
    """Whether `found` is the verdict that the strategy itself would get.

    The analysis must hold `behaviour.algorithm`.
    """
    if counter_order(strategy) is not None:
        return found.counts_like(strategy)
    if _KINDS.get(strategy) == "constant":
        return found.kind == "constant"
    name = _name_in_verdict(strategy, analysis)
    if name is None or found.kind == "unexplained":
        return False
    if found.kind == "inference":
        return found.nearest == name
    if name in _KINDS:
        return found.kind == _KINDS[name]
    # A Bayes law or a user's strategy may itself be a table, a counter or a copier.
    last = analysis[behaviour.algorithm]
    if (last.kind, last.nearest) == ("inference", name):
        return False
    own = _own_verdict(name, analysis)
    return own is not None and (own.kind, own.lags) == (found.kind, found.lags)


def _name_in_verdict(strategy: str, analysis: Analysis) -> str | None:
    """The verdict knows the training source's strategies, and not those of a new source."""
    if not analysis.is_on_new_source:
        return strategy
    judged = analysis.training_batch.strategy_functions
    function = analysis.batch.strategy_functions.get(strategy)
    names = (strategy, strategy.removeprefix("trained "))
    return next((name for name in names if name in judged and judged[name] is function), None)


def _own_verdict(name: str, analysis: Analysis) -> AlgorithmResult | None:
    """The verdict on a strategy, as if it were the model; None if it cannot take other tokens."""
    batch = analysis.training_batch
    function = batch.strategy_functions.get(name)
    if function is None:
        return None

    def logits(tokens: Tokens) -> Tensor:
        return law_of(name, function, tokens, batch.states).clamp(min=_LEAST_CHANCE).log()

    known = _own_verdicts.setdefault(batch, {})
    if name not in known:
        known[name] = behaviour.algorithm.function(predictor_for(logits, batch), analysis)
    return known[name]
