"""Views of a sweep's tidy table."""

import pandas as pd

from interp.sweeps.measuring import OWN_SOURCE
from interp.views.grid_keys import grid_keys


def final_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Each run's rows at its last step."""
    last = table.groupby("run")["step"].transform("max")
    return table[(table["step"] == last).fillna(False)]


def by_run(table: pd.DataFrame, probed_on: str = OWN_SOURCE) -> pd.DataFrame:
    """One row a run: its keys, each measure's final value, and labels as "MEASURE label"."""
    keys, rows = ["run", *grid_keys(table), "seed"], []
    final = final_rows(table[table["probed_on"] == probed_on])
    for place, own in final.groupby(keys, sort=False, dropna=False):
        row = dict(zip(keys, place, strict=True))
        for each in own.itertuples():
            name = each.measure
            if name == "transition":
                row[f"step to {each.label.rpartition(' > ')[2]}"] = each.value
            elif name in ("source weight", "fresh weight"):
                row[f"{name} {each.label}"] = each.value
            else:
                row |= {name: each.value, f"{name} label": each.label}
        rows.append(row)
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
