"""Results as rows of a sweep's table. Each function takes the last step and one result."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from interp.analysis.takeovers import Takeovers
from probes import Estimate
from probes.behaviour import AlgorithmResult, BlendResult, StrategyResult
from probes.causal import RelianceResult
from probes.core import columns, hedged
from probes.heads import InductionResult
from probes.readouts import BeliefsResult
from probes.timelines import Timeline

Row = dict[str, Any]
RowMaker = Callable[[int, Any], Iterator[Row]]

LEFT_OUT = "left out: "


def row(step: int, measure: str, value: Estimate | float | None, label: str | None = None) -> Row:
    """One row, less the columns that say which run and source it is of."""
    cells = columns(value) if isinstance(value, Estimate) else {"value": value}
    return {"step": step, "measure": measure, **cells, "label": label}


def left_out(last: int, measure: str, reason: str) -> Row:
    """The row of a measure that has no value."""
    return row(last, measure, None, LEFT_OUT + reason)


def of_timeline(last: int, timeline: Timeline) -> Iterator[Row]:
    """The loss and distances at each step; then the closest strategies in turn, and formations."""
    for index, step in enumerate(timeline.steps):
        kl = timeline.kl[index]
        closest = timeline.closest[index]
        yield row(step, "loss", timeline.loss[index])
        yield row(step, "closest", kl[closest], closest)
        for name, distance in kl.items():
            yield row(step, f"kl {name}", distance)
    yield row(last, "phases", None, " > ".join(phase.strategy for phase in timeline.phases))
    for formed in timeline.formations:
        when = Estimate(formed.step, formed.low, formed.high)
        yield row(last, f"head {formed.id} formed", when, formed.role)


def of_takeovers(last: int, found: Takeovers) -> Iterator[Row]:
    """The phases and transitions, as the run's report names and dates them."""
    yield row(last, "checked phases", None, " > ".join(each.name for each in found.phases))
    for change in found.timeline.transitions:
        when = Estimate(change.step, change.low, change.high)
        yield row(last, "transition", when, f"{change.before} > {change.after}")


def of_algorithm(last: int, found: AlgorithmResult) -> Iterator[Row]:
    """The order, with the kind as its label."""
    yield row(last, "algorithm", found.order, hedged(found.kind, found.certain))


def of_blends(last: int, by_step: Mapping[int, BlendResult]) -> Iterator[Row]:
    """Each weight at each step, on the pool's chains and on fresh ones."""
    for step, found in by_step.items():
        for chains, fit in {"source": found.source, "fresh": found.fresh}.items():
            if fit is None:
                continue
            for name, weight in fit.weights.items():
                yield row(step, f"{chains} weight", weight, name)
            yield row(step, f"{chains} unexplained", fit.unexplained, fit.leader)


def of_beliefs(last: int, found: BeliefsResult) -> Iterator[Row]:
    """The read-out's R², and that of its nulls."""
    yield row(last, "beliefs", found.r2, hedged(found.verdict, found.certain))
    yield row(last, "beliefs null", found.null)
    yield row(last, "beliefs all nulls", found.together)


def of_strategy(last: int, found: StrategyResult) -> Iterator[Row]:
    """The Bayes gap. The distances are in the timeline."""
    yield row(last, "bayes gap", found.bayes_gap)


def of_gain(last: int, gain: Estimate) -> Iterator[Row]:
    """The gain in loss over a constant."""
    yield row(last, "gain", gain)


def of_reliance(last: int, found: RelianceResult) -> Iterator[Row]:
    """Each layer's verdict and shares."""
    for layer in found.layers:
        name = f"layer {layer.layer}"
        yield row(last, f"{name} verdict", int(layer.certain), layer.verdict)
        yield row(last, f"{name} attention share", layer.attention_share)
        yield row(last, f"{name} skip share", layer.skip_share)
        yield row(last, f"{name} norm ratio", layer.norm_ratio)


def of_induction(last: int, found: InductionResult) -> Iterator[Row]:
    """The best head's order, and each head's pattern and effect."""
    yield row(last, "induction order", found.best.order if found.best else 0)
    for head in found:
        name = f"head {head.name}"
        yield row(last, f"{name} order", head.order, " ".join(map(str, head.matches)) or None)
        yield row(last, f"{name} dominant lag", head.lags.dominant)
        yield row(last, f"{name} lag ratio", head.lags.ratio)
        yield row(last, f"{name} lag fit", head.lags.fit)
        if cut := head.ablation:
            yield row(last, f"{name} ablation", cut.loss_increase, cut.closest)
