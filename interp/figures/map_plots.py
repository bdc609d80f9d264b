"""The figure of what `run.map` returns, or of several such frames with a `seed` column."""

from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_float_dtype, is_numeric_dtype

from interp.figures.grid_keys import setting
from interp.figures.panels import curve_panels, over_seeds, seeds_note
from interp.figures.style import series_scale
from probes import InputError


def map_plot(frame: pd.DataFrame, width: int) -> Any:
    """A panel for each measure, and a curve for each row of one checkpoint's result."""
    frame = frame.reset_index(drop=True)
    keys = _series_keys(frame)
    series = ""
    if keys == ["strategy"]:
        series = frame["strategy"]
    elif keys:
        series = setting(frame, keys)
    measures = _measures(frame.drop(columns=["step", "seed", *keys], errors="ignore"))
    long = pd.concat(
        pd.DataFrame(
            {
                "panel": name,
                "series": series,
                "step": frame["step"],
                "value": frame[name],
                "low": frame.get(f"{name}_low", frame[name]),
                "high": frame.get(f"{name}_high", frame[name]),
            }
        )
        for name in measures
    ).dropna(subset="value")
    note = ""
    if "seed" in frame and frame["seed"].nunique() > 1:
        long = over_seeds(long, ["panel", "series", "step"])
        note = seeds_note(long)
    elif (long["low"] < long["high"]).any():
        note = "Bands are 95% intervals."
    return curve_panels(long, None, series_scale(long["series"]), width, note)


def _series_keys(frame: pd.DataFrame) -> list[str]:
    """The first columns that tell a checkpoint's rows apart, such as layer and head."""
    place = [name for name in ("step", "seed") if name in frame]
    keys: list[str] = []
    for name in frame.columns.drop(place):
        if is_float_dtype(frame[name]):
            break
        # Cells may be lists, which cannot be grouped by.
        frame = frame.assign(**{name: frame[name].map(str)})
        if frame.groupby([*place, *keys])[name].nunique().max() > 1:
            keys.append(name)
    if frame.duplicated([*place, *keys]).any():
        raise InputError(
            "Several rows have the same step. If they are of several runs, add a seed column, as "
            "in pd.concat(run.map(...).assign(seed=i) for i, run in enumerate(runs)). Otherwise "
            "put a column that names them before the numbers."
        )
    return keys


def _measures(frame: pd.DataFrame) -> list[str]:
    """The columns to draw: those with intervals if there are any, or else all of numbers."""
    numbers = [
        name
        for name, column in frame.items()
        if is_numeric_dtype(column) and not is_bool_dtype(column) and column.notna().any()
    ]
    if not numbers:
        raise InputError("There is no figure for this DataFrame: it has no numbers to draw.")
    return [name for name in numbers if f"{name}_low" in frame] or numbers
