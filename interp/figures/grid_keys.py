"""Reading a sweep's tidy table: its keys, and names for their settings."""

from collections.abc import Sequence

import pandas as pd


def grid_keys(table: pd.DataFrame) -> list[str]:
    """The columns that hold the grid's keys: those between `run` and `seed`."""
    return list(table.columns[1 : table.columns.get_loc("seed")])


def varying_keys(table: pd.DataFrame) -> list[str]:
    """The grid's keys that have more than one value in the table."""
    return [key for key in grid_keys(table) if table[key].nunique() > 1]


def setting(frame: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """A short name for each row's values of `keys`."""
    prefixes = {key: f"{_short_key(key, keys)}=" for key in keys} | {"variant": ""}
    names = []
    for row in frame[list(keys)].to_numpy(object):
        parts = (f"{prefixes[key]}{value}" for key, value in zip(keys, row, strict=True))
        names.append(", ".join(parts) or "all runs")
    return pd.Series(names, frame.index, dtype=str)


def _short_key(key: str, keys: Sequence[str]) -> str:
    """Its last word, unless that would hide a stage or be another key's too."""
    word = key.rpartition(".")[2]
    is_shared = sum(other.rpartition(".")[2] == word for other in keys) > 1
    return key if is_shared or key.startswith("stages.") else word


def has_row_label(table: pd.DataFrame) -> pd.Series:
    """Whether a row's label tells it from other rows of the same measure, run and step."""
    place = [name for name in ("run", "probed_on", "step", "measure") if name in table]
    label_counts = table.groupby(place)["label"].nunique(dropna=False)
    found = label_counts[label_counts > 1].index.get_level_values("measure")
    measures = ["transition", "source weight", "fresh weight", *found.unique()]
    return table["measure"].isin(measures) & table["label"].notna()
