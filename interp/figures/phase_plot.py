"""The phase plot: distance from each strategy, and the loss, over training."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import PHASE_POINTS
from interp.figures.marks import KL_TITLE, band_and_line, step_axis
from interp.figures.style import INK, legend_above, strategy_scale
from probes.behaviour import Transition
from probes.core import columns, is_narrow
from probes.heads import Formation
from probes.timelines import Timeline


def phase_plot(timeline: Timeline, width: int, names: Sequence[str] = ()) -> Any:
    """Each strategy's distance from the model above the loss, with the phases shaded.

    `names` label the phases, in place of their strategies.
    """
    steps = timeline.steps
    drawn = {*steps[:: ceil(len(steps) / PHASE_POINTS)], steps[-1]}
    frame = timeline.to_frame().pipe(lambda rows: rows[rows["step"].isin(drawn)])
    step = step_axis(steps, ticks=7 if width > 400 else 5)
    scale = strategy_scale(frame["strategy"])
    colour = alt.Color("strategy:N", scale=scale, legend=legend_above(width))
    spans = phase_spans(timeline, names)
    shading = alt.Chart(spans).mark_rect(opacity=0.1).encode(step, colour, x2=alt.X2("end:Q"))
    curves = alt.Chart(frame).encode(step, colour)
    distances = alt.layer(
        shading,
        _phase_names(spans, step, width),
        *_stage_marks(timeline, step, width),
        *band_and_line(curves, "kl", "kl_", point={"size": 12}, title=KL_TITLE),
    )
    losses = alt.layer(shading, *_loss_layers(timeline, frame, step), *_formations(timeline, step))
    return alt.vconcat(
        distances.properties(width=width, height=210), losses.properties(width=width, height=150)
    )


def phase_table(timeline: Timeline) -> pd.DataFrame:
    """All that the plot draws: a row for each checkpoint and strategy, then one for each event."""
    rows = timeline.to_frame().assign(**columns(timeline.bayes_loss, "bayes_floor"))
    events = [
        ("transition", f"{each.before} > {each.after}", _known_step(each), each.low, each.high)
        for each in timeline.transitions
    ]
    events += [
        ("formation", _formation_label(each), _known_step(each), each.low, each.high)
        for each in timeline.formations
    ]
    events += [("stage", f"stage {i}", s, s, s) for i, s in enumerate(timeline.stage_starts)]
    listed = pd.DataFrame(events, columns=["event", "label", "step", "step_low", "step_high"])
    whole = pd.concat([rows, listed.assign(closest=False)], ignore_index=True)
    return whole.astype(dict.fromkeys(["step", "step_low", "step_high"], "Int64"))


def _known_step(event: Transition | Formation) -> int | None:
    return round(event.step) if is_narrow(event.low, event.high) else None


def _limits(event: Transition | Formation) -> tuple[float, float]:
    """Its step twice, or the checkpoints around it if they are too far apart to say."""
    if is_narrow(event.low, event.high):
        return event.step, event.step
    return event.low, event.high


def phase_spans(timeline: Timeline, names: Sequence[str]) -> pd.DataFrame:
    """Where each phase is shaded: over its own checkpoints, and no others."""
    limits = [_limits(each) for each in timeline.transitions]
    starts = [timeline.steps[0], *(high for _, high in limits)]
    ends = [*(low for low, _ in limits), timeline.steps[-1]]
    rows = []
    for phase, start, end in zip(timeline.phases, starts, ends, strict=True):
        # The next phase's verdict may come late, and the checkpoints until then are in neither.
        is_apart = any(phase.end < step <= end for step in timeline.steps)
        rows.append(
            (
                phase.strategy,
                min(start, phase.start),
                phase.end if is_apart else max(end, phase.end),
            )
        )
    spans = pd.DataFrame(rows, columns=["strategy", "step", "end"])
    return spans.assign(name=list(names) or spans["strategy"])


def _formation_label(formed: Formation) -> str:
    return f"head {formed.id}: {formed.role}"


def _phase_names(spans: pd.DataFrame, step: alt.X, width: int) -> Any:
    """The name of each phase that is wide enough to hold it."""
    starts = spans["step"] ** 0.5
    ends = spans["end"] ** 0.5
    pixels = width * (ends - starts) / (ends.max() - starts.min())
    has_room = pixels > 6 * spans["name"].str.len()
    middles = spans.assign(step=((starts + ends) / 2) ** 2)[has_room]
    names = alt.Chart(middles).mark_text(y=-8, fontSize=12, fontStyle="italic")
    return names.encode(step, text=alt.Text("name:N"))


def _stage_marks(timeline: Timeline, step: alt.X, width: int) -> list[Any]:
    """A line where each stage began, and its name or number if there is room."""
    first = timeline.steps[0]
    last = timeline.steps[-1]
    stages = pd.DataFrame({"step": timeline.stage_starts}).rename_axis("stage").reset_index()
    stages = stages[stages["step"].between(first, last, inclusive="left")]
    if stages.empty:
        return []
    starts = stages["step"] ** 0.5
    pixels = width * (starts.shift(-1, fill_value=last**0.5) - starts) / (last**0.5 - first**0.5)
    numbers = stages["stage"].astype(str)
    stages["label"] = ("stage " + numbers).where(pixels > 48, numbers.where(pixels > 12, ""))
    marks = alt.Chart(stages).encode(step)
    return [
        marks.mark_rule(color=INK, opacity=0.35),
        marks.mark_text(align="left", dx=3, y=8, fontSize=11).encode(text=alt.Text("label:N")),
    ]


def _loss_layers(timeline: Timeline, frame: pd.DataFrame, step: alt.X) -> list[Any]:
    y: dict[str, Any] = {"scale": alt.Scale(zero=False), "title": "loss, nats"}
    loss = alt.Chart(frame[frame["closest"]]).encode(step)
    layers = [
        loss.mark_area(opacity=0.15, color=INK).encode(
            alt.Y("loss_low:Q", **y), y2=alt.Y2("loss_high:Q")
        ),
        loss.mark_line(color=INK).encode(alt.Y("loss:Q", **y)),
    ]
    if timeline.bayes_loss is not None:
        level = pd.DataFrame({"loss": [timeline.bayes_loss.value], "label": ["Bayes floor"]})
        floor = alt.Chart(level).encode(alt.Y("loss:Q", **y))
        layers.append(floor.mark_rule(strokeDash=[4, 4], color=INK))
        layers.append(floor.mark_text(align="left", x=4, dy=-7).encode(text=alt.Text("label:N")))
    return layers


def _formations(timeline: Timeline, step: alt.X) -> list[Any]:
    """A labelled line where each of the first heads formed: along the steps, if it is a range."""
    layers = []
    for row, formed in enumerate(timeline.formations[:6]):
        label = _formation_label(formed)
        low, high = _limits(formed)
        place = pd.DataFrame({"step": [high], "earliest": [low], "label": [label]})
        mark = alt.Chart(place).encode(step)
        if high > timeline.steps[-1] / 4:
            text = mark.mark_text(align="right", dx=-4, y=8 + 14 * row)
        else:
            text = mark.mark_text(align="left", dx=4, y=8 + 14 * row)
        dotted: dict[str, Any] = {"strokeDash": [1, 3], "color": INK}
        if low == high:
            layers.append(mark.mark_rule(y=2 + 14 * row, y2="height", **dotted))
        else:
            layers.append(mark.mark_rule(y=15 + 14 * row, **dotted).encode(x2=alt.X2("earliest:Q")))
        layers.append(text.encode(text=alt.Text("label:N")))
    return layers
