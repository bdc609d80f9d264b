"""Figures of a sweep's table."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from interp.figures.caps import SWEEP_PANELS
from interp.figures.grid_keys import has_row_label, setting, varying_keys
from interp.figures.marks import KL_TITLE, STEP_TITLE
from interp.figures.panels import curve_panels, in_panels, over_seeds, seeds_note
from interp.figures.style import INK, WIDTH, panel_columns, series_scale, strategy_scale, styled
from probes import InputError
from probes.core import is_narrow

# A line for each key, since settings that are cut short all look alike.
_SETTINGS = alt.Axis(
    labelExpr="split(datum.label, ', ')",
    labelLimit=200,
    labelOffset=alt.ExprRef("-7 * (length(split(datum.value, ', ')) - 1)"),
)


def _row_height(settings: pd.Series) -> alt.Step:
    return alt.Step(24 + 14 * int(settings.str.count(", ").max()))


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
    y = alt.Y("series:N", title=None, sort=None, axis=_SETTINGS)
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
    means["text"] = means["value"].map("{:z.3f}".format)
    base = alt.Chart().encode(
        alt.X("x:O", title=x, axis=alt.Axis(labelAngle=0)), alt.Y("y:O", title=y, sort="descending")
    )
    scale = alt.Scale(range=["#FFFFFF", "#9C86C4"])
    legend = alt.Legend(title=value, orient="top", tickCount=3)
    cells = base.mark_rect().encode(alt.Color("value:Q", scale=scale, legend=legend))
    chart = alt.layer(cells, base.mark_text(color=INK).encode(text=alt.Text("text:N")), data=means)
    sized = chart.properties(width=alt.Step(56), height=alt.Step(34))
    if not panels:
        return styled(sized)
    facet = alt.Facet("setting:N", sort=shown, title=None)
    return styled(sized.facet(facet, columns=panel_columns(width)))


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
    base = alt.Chart(frame).encode(
        alt.Y("setting:N", title=None, sort=None, axis=_SETTINGS),
        alt.Color("to:N", scale=strategy_scale(frame["to"]), legend=legend),
    )
    x: dict[str, Any] = {"scale": alt.Scale(type="sqrt"), "title": STEP_TITLE}
    ranges = base.mark_rule(strokeWidth=4, opacity=0.3).encode(
        alt.X("low:Q", **x), x2=alt.X2("high:Q")
    )
    points = base.mark_point(filled=True, size=50).encode(alt.X("step:Q", **x))
    return (ranges + points).properties(width=width - 90, height=_row_height(frame["setting"]))
