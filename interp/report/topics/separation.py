"""On a hidden chain: which of its states the model tells apart, and when it learnt each."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from interp.analysis import Analysis, machines
from interp.figures.machine_plots import separations_frame, separations_plot
from interp.figures.thumbnails import plots
from interp.report.formats import NONE, fraction
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Picture, Topic
from probes import Estimate
from probes.behaviour import TOLD_APART, SeparationResult, crossing
from probes.core import name_numbers, name_step, series

_SPOKEN_PAIRS = 4
_NOTABLE_CHANCE = 0.03


def _last(analysis: Analysis) -> SeparationResult:
    return analysis[machines.separations][analysis.steps[-1]]


def _learnt(by_step: Mapping[int, SeparationResult]) -> dict[int, Estimate]:
    """When each state passed a half for good, within the checkpoints that are clearly either side.

    A state that had passed it at the first checkpoint has that step for all three.
    """
    steps = sorted(by_step)
    learnt = {}
    for state, last in by_step[steps[-1]].by_state.items():
        if last.low <= TOLD_APART:
            continue
        curve = [by_step[step].by_state[state] for step in steps]
        values = np.array([each.value for each in curve])
        if values.min() >= TOLD_APART:
            learnt[state] = Estimate(steps[0], steps[0], steps[0])
            continue
        before = np.flatnonzero(values < TOLD_APART)[-1]
        low = max((n for n, each in enumerate(curve) if each.high < TOLD_APART), default=0)
        high = max(n for n, each in enumerate(curve) if each.low <= TOLD_APART) + 1
        learnt[state] = Estimate(
            crossing(steps, values, before, TOLD_APART), steps[low], steps[high]
        )
    return learnt


def _when(step: Estimate) -> str:
    if step.low == step.high:
        return f"by step {step.low:.0f}, the first checkpoint"
    return name_step(step.value, step.low, step.high)


def _pairs(pairs: list[tuple[int, int]], joint: str) -> str:
    named = [f"{i} {joint} {j}" for i, j in pairs[:_SPOKEN_PAIRS]]
    if len(pairs) > _SPOKEN_PAIRS:
        named.append(f"{len(pairs) - _SPOKEN_PAIRS} more")
    return series(named)


def _answer(analysis: Analysis) -> Answer:
    found = _last(analysis)
    whose = "its own machine's" if analysis.has_inferred_source else "the source's"
    count = len(found.laws)
    doubts = []
    if found.unclear:
        doubts.append(f"It is unclear whether it tells state {_pairs(found.unclear, 'from')}.")
    if len(found.merged) == len(found.pairs):
        return Answer([f"It tells none of {whose} {count} hidden states apart."])
    if found.merged:
        headline = (
            f"Of {whose} {count} hidden states, it has merged {_pairs(found.merged, 'with')}."
        )
    elif found.unclear:
        headline = f"Uncertain: it has not clearly merged any of {whose} {count} hidden states."
    else:
        headline = f"It tells all {count} of {whose} hidden states apart."
    return Answer([headline, *_wrong_law(analysis, found), *_history(analysis)], doubts)


def _picture(analysis: Analysis) -> Picture | None:
    by_state = _last(analysis).by_state
    bars = [plots.Bar(f"state {state}", least.value) for state, least in by_state.items()]
    bars.sort(key=lambda bar: round(bar.value, 2))
    return Picture(plots.bars("separation from the nearest state", bars)) if bars else None


def _wrong_law(analysis: Analysis, found: SeparationResult) -> list[str]:
    """Where it is clearly furthest from the source, of the states that it tells from the rest."""
    misses = {
        (state, token): max(own.low - true, true - own.high)
        for state, least in found.by_state.items()
        if least.low > TOLD_APART
        for token, (own, true) in enumerate(
            zip(found.laws[state], found.true_laws[state], strict=True)
        )
    }
    if analysis.has_inferred_source or max(misses.values(), default=0) < _NOTABLE_CHANCE:
        return []
    state, token = max(misses, key=misses.__getitem__)
    return [
        f"In state {state} it expects the token {analysis.batch.labels[token]} with a chance of "
        f"{fraction(found.laws[state][token])}, where the source has "
        f"{found.true_laws[state][token]:.2f}."
    ]


def _history(analysis: Analysis) -> list[str]:
    by_step = analysis[machines.separations]
    together = defaultdict(list)
    for state, step in sorted(_learnt(by_step).items(), key=lambda item: item[1].value):
        together[_when(step)].append(state)
    if len(by_step) == 1 or not together:
        return []
    parts = [f"{name_numbers('state', sorted(states))} {when}" for when, states in together.items()]
    return [f"Each is dated by when it was half separated from the rest: {series(parts)}."]


def _section(analysis: Analysis) -> list[Item]:
    by_step = analysis[machines.separations]
    found = _last(analysis)
    learnt = _learnt(by_step)
    header = ["state", "nearest state", "separation"]
    rows = [
        [state, found.nearest(state), fraction(least)] for state, least in found.by_state.items()
    ]
    caption = (
        "A separation is 1 if the futures that the model expects differ between two states as "
        "the Bayes law's do, and 0 if it has merged them."
    )
    if len(by_step) == 1:
        return [Table(header, rows, caption)]
    for row, state in zip(rows, found.by_state, strict=True):
        row.append(_when(learnt[state]) if state in learnt else NONE)
    curves = chart(
        "When each state was learnt",
        partial(separations_plot, by_step),
        separations_frame(by_step),
        "A state is learnt when it is over half separated from every other.",
    )
    return [curves, Table([*header, "learnt"], rows, caption)]


def _findings(analysis: Analysis) -> dict[str, Any]:
    found = _last(analysis)
    by_step = analysis[machines.separations]
    learnt = _learnt(by_step) if len(by_step) > 1 else {}
    return {
        "pairs": [{"states": pair, "separation": each} for pair, each in found.pairs.items()],
        "merged": found.merged,
        "unclear": found.unclear,
        "learnt": [{"state": state, "step": step} for state, step in learnt.items()],
    }


TOPIC = Topic(
    name="separation",
    title="Hidden states",
    needs=[machines.separations],
    question="Which hidden states has it learnt?",
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"separation": _findings},
)
