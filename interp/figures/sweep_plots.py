"""Figures of a sweep's table."""

import re
from collections.abc import Sequence
from textwrap import wrap
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import SWEEP_PANELS
from interp.figures.grid_keys import has_row_label, setting, varying_keys
from interp.figures.labels import with_two_digits
from interp.figures.marks import KL_TITLE, STEP_TITLE
from interp.figures.panels import curve_panels, in_panels, over_seeds, seeds_note
from interp.figures.style import INK, WIDTH, panel_columns, series_scale, strategy_scale, styled
from probes import InputError
from probes.core import is_narrow

# In pixels.
_LINE = 14
_LETTER = 7

# Labels that are cut short all look alike, so long ones take several lines.
_IN_LINES: dict[str, Any] = {"labelExpr": "split(datum.label, '\\n')", "labelLimit": 0}
_ROWS = alt.Axis(
    **_IN_LINES, labelOffset=alt.ExprRef("-7 * (length(split(datum.value, '\\n')) - 1)")
)


def _wrapped(labels: pd.Series, letters: int = 24) -> pd.Series:
    """Each label in short lines, which end after a comma, a colon, a dot or a sign if they can."""

    def lines_of(label: Any) -> str:
        lines = [""]
        for piece in re.split(r"(?<=[,:=])|(?<=\.)(?=[a-z])", str(label)):
            if len(lines[-1] + piece) > letters:
                lines.append("")
            lines[-1] += piece
        return "\n".join(short for line in lines for short in wrap(line.strip(), letters))

    return labels.map(lines_of)


def _row_height(labels: pd.Series, least: int = 24) -> alt.Step:
    return alt.Step(least + _LINE * int(labels.str.count("\n").max()))


def seed_curves(
    frame: pd.DataFrame, title: str, scale: alt.Scale, width: int = WIDTH, is_log: bool = False
) -> Any:
    """Curves of the mean and range over seeds, from columns setting, series, step and value."""
    summary = over_seeds(frame.assign(panel=frame["setting"]), ["panel", "series", "step"])
    return styled(curve_panels(summary, title, scale, width, seeds_note(summary), is_log))


def distance_rows(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Each strategy's distance from the model, in the columns that `bands` takes."""
    rows = table[table["measure"].str.startswith("kl ")]
    named = rows.assign(setting=setting(rows, keys), series=rows["measure"].str[3:])
    return named[["setting", "series", "seed", "step", "value"]]


def curves(table: pd.DataFrame, keys: Sequence[str] = (), width: int = WIDTH) -> Any:
    """The distances over training, with a panel for each setting of `keys` or of all that vary."""
    frame = distance_rows(table, keys or varying_keys(table))
    return seed_curves(frame, KL_TITLE, strategy_scale(frame["series"]), width, is_log=True)


def table_plot(table: pd.DataFrame, width: int) -> Any:
    """Draw a sweep's table: the distances from the strategies if it has them, or else its rows."""
    keys = varying_keys(table)
    if "probed_on" in table and table["probed_on"].nunique() > 1:
        keys.append("probed_on")
    rows = table.dropna(subset="value")
    if rows.empty:
        raise InputError("There is no figure for these rows of a sweep: none has a value.")
    if rows["measure"].str.startswith("kl ").any():
        return curves(rows, keys, width)
    names = rows["measure"].replace("transition", "step")
    # Several rows at one step must not be averaged as if they were seeds.
    names = names.mask(has_row_label(rows), names + " of " + rows["label"].astype(str))
    rows = rows.assign(panel=names, series=setting(rows, keys))
    if rows.groupby(["run", "panel"])["step"].nunique().max() == 1:
        rows = rows.reset_index(drop=True).assign(value=_known_values)
        note = "A circle is a seed, and a bar their mean."
        if rows["value"].hasnans:
            note += " A band spans two distant checkpoints."
        return in_panels(rows, _final_values, width, note)
    summary = over_seeds(rows, ["panel", "series", "step"])
    return curve_panels(summary, None, series_scale(summary["series"]), width, seeds_note(summary))


def _final_values(name: str, rows: pd.DataFrame) -> Any:
    rows = rows.assign(series=_wrapped(rows["series"]))
    y = alt.Y("series:N", title=None, sort=None, axis=_ROWS)
    base = alt.Chart().encode(y)
    x: dict[str, Any] = {"title": name, "axis": alt.Axis(tickCount=4)}
    layers = [
        base.mark_rule().encode(alt.X("min(value):Q", **x), x2=alt.X2("max(value):Q")),
        base.mark_point(color=INK, size=25).encode(alt.X("value:Q", **x)),
        base.mark_tick(color=INK, thickness=2).encode(alt.X("mean(value):Q", **x)),
    ]
    columns = ["series", "value"]
    if rows["value"].hasnans:
        band = base.transform_filter("!isValid(datum.value)").mark_rule(strokeWidth=4, opacity=0.3)
        layers.append(band.encode(alt.X("low:Q", **x), x2=alt.X2("high:Q")))
        columns += ["low", "high"]
    return alt.layer(*layers, data=rows[columns], height=_row_height(rows["series"]))


def heat_map(
    runs: pd.DataFrame, x: str, y: str, value: str, panels: Sequence[str] = (), width: int = WIDTH
) -> Any:
    """The mean over seeds of a column of `by_run`, with a panel for each setting of `panels`."""
    # Vega-Lite reads a dot in a column's name as nesting, so the keys get plain names.
    frame = pd.DataFrame(
        {"x": runs[x], "y": runs[y], "value": runs[value], "setting": setting(runs, panels)}
    )
    shown = list(dict.fromkeys(frame["setting"]))[:SWEEP_PANELS]
    frame = frame[frame["setting"].isin(shown)]
    means = frame.groupby(["setting", "x", "y"], sort=False).mean().reset_index()
    means["text"] = means["value"].map(with_two_digits)
    columns = _wrapped(pd.Series(sorted(set(means["x"]), key=_in_order), dtype=object), 14)
    rows = _wrapped(pd.Series(sorted(set(means["y"]), key=_in_order), dtype=object))
    means = means.assign(x=_wrapped(means["x"], 14), y=_wrapped(means["y"]))
    letters = max(len(line) for label in columns for line in label.splitlines())
    # An upright title is as long as its key, and may be longer than a panel is high.
    y_title = _wrapped(pd.Series([y]), 14)[0].splitlines()
    base = alt.Chart().encode(
        alt.X("x:O", title=x, sort=list(columns), axis=alt.Axis(**_IN_LINES, labelAngle=0)),
        alt.Y("y:O", title=y_title, sort=list(rows)[::-1], axis=_ROWS),
    )
    scale = alt.Scale(range=["#FFFFFF", "#9C86C4"])
    legend = alt.Legend(title=value, orient="top", tickCount=3)
    cells = base.mark_rect().encode(alt.Color("value:Q", scale=scale, legend=legend))
    chart = alt.layer(cells, base.mark_text(color=INK).encode(text=alt.Text("text:N")), data=means)
    cell = alt.Step(max(56, _LETTER * letters + 8))
    sized = chart.properties(width=cell, height=_row_height(rows, 34))
    if not panels:
        return styled(sized)
    header = alt.Header(labelExpr="split(datum.label, ', ')")
    facet = alt.Facet("setting:N", sort=shown, title=None, header=header)
    return styled(sized.facet(facet, columns=panel_columns(width)))


def _in_order(value: Any) -> tuple[bool, Any]:
    """Numbers by size, and then text."""
    return isinstance(value, str), value


def _known_values(rows: pd.DataFrame) -> pd.Series:
    """The values, less each step that was interpolated between checkpoints that are far apart."""
    steps = rows[rows["measure"].str.fullmatch(r"transition|head \S+ formed")]
    bounds = steps.reindex(columns=["low", "high"]).dropna()
    unknown = [index for index, low, high in bounds.itertuples() if not is_narrow(low, high)]
    return rows["value"].mask(rows.index.isin(unknown))


def transition_rows(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """A row for each transition of each run. It has no step if its checkpoints are far apart."""
    rows = table[table["measure"] == "transition"]
    return pd.DataFrame(
        {
            "setting": setting(rows, keys),
            "transition": rows["label"],
            "to": [label.rpartition(" > ")[2] for label in rows["label"]],
            "seed": rows["seed"],
            "step": _known_values(rows),
            "low": rows["low"],
            "high": rows["high"],
        }
    )


def transition_steps(frame: pd.DataFrame, width: int) -> Any:
    """The step of each transition, by setting, from `transition_rows`."""
    legend = alt.Legend(title="transition to", orient="top", columns=width // 100, symbolOpacity=1)
    frame = frame.assign(setting=_wrapped(frame["setting"]))
    base = alt.Chart(frame).encode(
        alt.Y("setting:N", title=None, sort=None, axis=_ROWS),
        alt.Color("to:N", scale=strategy_scale(frame["to"]), legend=legend),
    )
    x: dict[str, Any] = {"scale": alt.Scale(type="sqrt"), "title": STEP_TITLE}
    ranges = base.mark_rule(strokeWidth=4, opacity=0.3).encode(
        alt.X("low:Q", **x), x2=alt.X2("high:Q")
    )
    points = base.mark_point(filled=True, size=50).encode(alt.X("step:Q", **x))
    return (ranges + points).properties(width=width - 90, height=_row_height(frame["setting"]))
