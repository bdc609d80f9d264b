"""Which reference strategy the model is closest to on its source, and how far to believe that."""

from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour
from interp.figures.strategy_plots import position_plot, strategy_plot
from interp.figures.style import colour_of
from interp.figures.thumbnails import plots
from interp.report.formats import nats, percentage
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Picture, Topic
from interp.report.topics import algorithm
from interp.sources import HiddenSource
from probes import Estimate
from probes.core import counter_order, series

FAR_SHARE = 0.7
"""A predictor that explains less than this share is a poor description of the model."""

_MEANINGS = {
    "uniform": "the same chance for every state",
    "unigram": "counting each state in the context",
    "bigram": "counting, in the context, what has followed the current token",
}


def _meaning(analysis: Analysis, strategy: str) -> str:
    if strategy in _MEANINGS:
        return _MEANINGS[strategy]
    if order := counter_order(strategy):
        return f"counting, in the context, what has followed the last {order} tokens"
    if strategy in analysis.trained_strategies:
        return algorithm.meaning(strategy.removeprefix("trained "), "its training source")
    if analysis.is_on_new_source:
        return algorithm.meaning(strategy, "this source, which it has not seen")
    return algorithm.meaning(strategy, "the source")


def _answer(analysis: Analysis) -> Answer:
    result = analysis[behaviour.strategy]
    verdict = analysis[behaviour.algorithm]
    name = result.closest
    distance = f"at a KL of {nats(result.distance)} nats"
    doubts = []
    if counter_order(name) is not None and not verdict.counts_like(name):
        said = [f"On this source it is nearest to {name}, {distance}."]
        doubts.append(f"It is only nearest to {name} here: on fresh chains it is not that counter.")
    else:
        said = [f"On this source it is closest to {name} ({_meaning(analysis, name)}), {distance}."]
    if verdict.kind != "constant" and float(result.explained or 0) < FAR_SHARE:
        doubts.append(
            f"On this source, none of the reference strategies describes it well: {name} explains "
            f"{percentage(result.explained)} of it."
        )
    if result.rivals:
        doubts.append(f"This batch cannot tell {name} from {series(result.rivals, 'or')}.")
    if gap := _bayes_gap(analysis):
        bayes = "Bayes" if result.bayes_exact else "approximate Bayes"
        said.append(f"Its expected loss is {nats(gap)} nats above the best possible ({bayes}).")
    return Answer(said, doubts, f"On this source it is nearest to {name}.")


def _picture(analysis: Analysis) -> Picture:
    distances = analysis[behaviour.strategy].kl
    bars = [plots.Bar(name, kl.value, colour_of(name)) for name, kl in distances.items()]
    bars.sort(key=lambda bar: bar.value)
    return Picture(plots.bars("KL from each strategy, nats", bars, None, "z.3f"), is_fallback=True)


def _bayes_gap(analysis: Analysis) -> Estimate | None:
    """A machine that was fitted to the model says nothing of how well that could have done."""
    if analysis.has_inferred_source and isinstance(analysis.source, HiddenSource):
        return None
    return analysis[behaviour.strategy].bayes_gap


def _section(analysis: Analysis) -> list[Item]:
    result = analysis[behaviour.strategy]
    distances = chart(
        "Distance from each strategy",
        partial(strategy_plot, result),
        result.to_frame(),
        "A shorter bar is a closer strategy, and 0 is the same one.",
    )
    rows = [[f"KL from {name}", nats(kl)] for name, kl in result.kl.items()]
    gap = _bayes_gap(analysis)
    rows.append(["Bayes gap", nats(gap) if gap else "unknown"])
    rows.append(["loss", nats(result.loss)])

    losses = analysis[behaviour.losses]
    caption = "A loss that falls along the context shows learning in context."
    if "Bayes" in set(losses["predictor"]):
        caption += " No predictor can beat Bayes."
    draw = partial(position_plot, losses)
    by_position = chart("Loss by context position", draw, losses, caption, is_half=False)
    return [distances, Table(["measure", "nats"], rows), by_position]


def _findings(analysis: Analysis) -> dict[str, Any]:
    result = analysis[behaviour.strategy]
    return {name: getattr(result, name) for name in ("closest", "explained", "rivals", "kl")}


TOPIC = Topic(
    name="strategy",
    title="Strategy",
    needs=[behaviour.algorithm, behaviour.strategy, behaviour.losses],
    question=algorithm.QUESTION,
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={
        "loss": lambda analysis: analysis[behaviour.strategy].loss,
        "bayes_gap": _bayes_gap,
        "strategy": _findings,
    },
)
