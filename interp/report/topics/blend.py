"""On a pool of chains: how much the model retrieves, and how much it counts."""

from functools import partial

import pandas as pd

from interp.analysis import Analysis, hidden
from interp.figures import blend_plots
from interp.report.formats import fraction
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Topic
from interp.report.topics import algorithm
from probes.behaviour import UNSEEN_POOLS, Blend, BlendResult

_NAMED_WEIGHT = 0.05


def _last(analysis: Analysis) -> BlendResult:
    return analysis[hidden.blends][analysis.steps[-1]]


def _answer(analysis: Analysis) -> Answer:
    found = _last(analysis)
    said = f"As a blend, on the pool's chains it is {_terms(found.source)}"
    if found.fresh is not None:
        said += f"; on fresh ones it is {_terms(found.fresh)}"
    return Answer([f"{said}.", *_control(found)])


def _control(found: BlendResult) -> list[str]:
    if found.remembered != ():
        return []
    return [
        f"It shows no memory of its pool, which fits it little or no better than {UNSEEN_POOLS} "
        "unseen ones."
    ]


def _terms(fit: Blend) -> str:
    if fit.leader is None:
        return "poorly described"
    ranked = sorted(fit.weights.items(), key=lambda item: -item[1].value)
    return " + ".join(f"{w.value:.2f} {name}" for name, w in ranked if w.value >= _NAMED_WEIGHT)


def _section(analysis: Analysis) -> list[Item]:
    by_step = analysis[hidden.blends]
    last = _last(analysis)
    frame = pd.concat(each.to_frame().assign(step=step) for step, each in by_step.items())
    draw = partial(blend_plots.blend_plot, last)
    if len(by_step) > 1:
        draw = partial(blend_plots.weights_over_training, frame)
    caption = "Each weight is a strategy's part in the blend that best fits the model. "
    caption += f"Retrieval has weight only where it beats {UNSEEN_POOLS} unseen pools. "
    caption += blend_plots.meanings(frame["strategy"])
    figure = chart("Weights of the competing algorithms", draw, frame, caption, is_half=False)

    fits = {"on the pool's chains": last.source}
    if last.fresh is not None:
        fits["on fresh chains"] = last.fresh
    rows = [
        [name, *(fraction(fit.weights[name]) for fit in fits.values())]
        for name in last.source.weights
    ]
    rows.append(["share unexplained", *(fraction(fit.unexplained) for fit in fits.values())])
    return [figure, Table(["weight", *fits], rows, "At the last checkpoint, over every position.")]


TOPIC = Topic(
    name="blend",
    title="Retrieval or counting",
    needs=[hidden.blends],
    question=algorithm.QUESTION,
    answer=_answer,
    section=_section,
    findings={"blend": _last},
)
