"""A user's own probe: its value at the last checkpoint, and its curve over training."""

import json
from functools import partial
from math import isfinite
from typing import Any

import pandas as pd

from interp.analysis import Analysis, UserProbe
from interp.figures.caps import TABLE_COLUMNS, TABLE_ROWS
from interp.figures.map_plots import map_plot
from interp.figures.thumbnails import plots
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Picture, Topic
from probes import Estimate, InputError
from probes.core import columns


def topic_for(probe: UserProbe) -> Topic:
    """The topic of one probe. Its findings go under "probes", by its name."""
    return Topic(
        name=f"probe-{probe.name}",
        title=f"Your probe: {probe.name}",
        needs=[probe.measurement],
        question=f"What does {probe.name} find?",
        answer=partial(_answer, probe),
        picture=partial(_picture, probe),
        section=partial(_section, probe),
        findings={probe.name: partial(_findings, probe)},
    )


def _last(probe: UserProbe, analysis: Analysis) -> Estimate | pd.DataFrame:
    return analysis[probe.measurement][analysis.steps[-1]]


def _frame(probe: UserProbe, result: Estimate | pd.DataFrame) -> pd.DataFrame:
    if isinstance(result, Estimate):
        return pd.DataFrame([columns(result, probe.name)])
    return result


def _answer(probe: UserProbe, analysis: Analysis) -> Answer:
    last = _last(probe, analysis)
    if isinstance(last, Estimate):
        found = str(last)
    elif last.shape == (1, 1):
        found = _cell(last.iloc[0, 0])
    else:
        found = f"a table of {len(last):,} row(s)"
    return Answer([f"It gives {found}."])


def _picture(probe: UserProbe, analysis: Analysis) -> Picture | None:
    results = analysis[probe.measurement].items()
    by_step = {step: each.value for step, each in results if isinstance(each, Estimate)}
    finite = {step: value for step, value in by_step.items() if isfinite(value)}
    return Picture(plots.curve(probe.name, finite)) if len(finite) > 1 else None


def _section(probe: UserProbe, analysis: Analysis) -> list[Item]:
    last = _frame(probe, _last(probe, analysis))
    shown = last.iloc[:TABLE_ROWS, :TABLE_COLUMNS]
    rows = [[_cell(value) for value in row] for row in shown.itertuples(index=False)]
    caption = "At the last checkpoint."
    if shown.shape != last.shape:
        caption += " The table is cut short here; the findings hold it all."
    items: list[Item] = [probe.description] if probe.description else []
    return [*items, _curve(probe, analysis), Table(list(shown), rows, caption)]


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _curve(probe: UserProbe, analysis: Analysis) -> Item:
    by_step = analysis[probe.measurement]
    if len(by_step) == 1:
        return "A curve needs at least two checkpoints."
    frame = pd.concat(_frame(probe, each).assign(step=step) for step, each in by_step.items())
    title = f"{probe.name} over training"
    caption = "The probe at each checkpoint, on the same sequences."
    try:
        return chart(title, partial(map_plot, frame), frame, caption, is_half=False)
    except InputError as reason:
        return f"There is no curve. {reason}"


def _findings(probe: UserProbe, analysis: Analysis) -> Any:
    """An estimate, or rows. What strict JSON cannot hold becomes null or text."""
    last = _last(probe, analysis)
    frame = pd.DataFrame([columns(last)]) if isinstance(last, Estimate) else last
    rows = json.loads(frame.to_json(orient="records", double_precision=15, default_handler=str))
    if not isinstance(last, Estimate):
        return rows
    return None if rows[0]["value"] is None else rows[0]
