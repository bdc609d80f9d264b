"""A sweep's tidy table: its columns, and views of it."""

from io import BytesIO

import pandas as pd

from interp.figures.grid_keys import grid_keys, has_row_label
from interp.support.files import BYTE_ORDER_MARK
from interp.support.outputs import Kind
from interp.sweeps.grid import RUN_NAME
from interp.sweeps.measuring import OWN_SOURCE

COLUMNS = ["probed_on", "step", "measure", "value", "low", "high", "label"]

_STARTS = (b"run,", f"{BYTE_ORDER_MARK}run,".encode())


def _is_table_of_runs(content: bytes) -> bool:
    names = pd.read_csv(BytesIO(content), usecols=["run", "seed"], dtype=str)["run"]
    return len(names) > 0 and bool(names.str.fullmatch(RUN_NAME, na=False).all())


def _is_tidy_table(content: bytes) -> bool:
    header = content.partition(b"\n")[0].decode()
    return header.endswith(",".join(["", "seed", *COLUMNS])) and _is_table_of_runs(content)


TIDY_TABLE = Kind("table of a sweep", _STARTS, _is_tidy_table)
TABLE_BY_RUN = Kind("table of runs", _STARTS, _is_table_of_runs)


def by_run(table: pd.DataFrame, probed_on: str = OWN_SOURCE) -> pd.DataFrame:
    """One row a run: its keys, each measure's final value, and labels as "MEASURE label".

    A measure with several rows at a step has a column for each, "MEASURE LABEL".
    """
    keys = ["run", *grid_keys(table), "seed"]
    table = table[table["probed_on"] == probed_on]
    is_final = table["step"] == table.groupby("run")["step"].transform("max")
    final = table.assign(has_row_label=has_row_label(table))[is_final.fillna(False)]
    rows = []
    for place, own in final.groupby(keys, sort=False, dropna=False):
        row = dict(zip(keys, place, strict=True))
        for each in own.itertuples():
            if each.measure == "transition":
                row[f"step to {each.label.rpartition(' > ')[2]}"] = each.value
            elif each.has_row_label:
                row[f"{each.measure} {each.label}"] = each.value
            elif each.measure in keys:
                # A user's probe may share its name with a key.
                row[f"{each.measure} value"] = each.value
            else:
                row |= {each.measure: each.value, f"{each.measure} label": each.label}
        rows.append(row)
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
