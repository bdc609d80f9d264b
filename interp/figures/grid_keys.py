"""The keys of a sweep's tidy table, and names for their settings."""

from collections.abc import Sequence

import pandas as pd


def grid_keys(table: pd.DataFrame) -> list[str]:
    return list(table.columns[1 : table.columns.get_loc("seed")])


def varying_keys(table: pd.DataFrame) -> list[str]:
    return [key for key in grid_keys(table) if table[key].nunique() > 1]


def setting(frame: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """A short name for each row's values of `keys`."""
    prefixes = ["" if key == "variant" else f"{key.rpartition('.')[2]}=" for key in keys]
    names = (
        ", ".join(map("{}{}".format, prefixes, row)) for row in frame[list(keys)].to_numpy(object)
    )
    return pd.Series([name or "all runs" for name in names], frame.index, dtype=str)
