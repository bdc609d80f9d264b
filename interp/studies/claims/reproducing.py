"""Training what claims need, judging them, and writing down the evidence."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from interp.figures.images import to_svg
from interp.figures.rendering import CANNOT_DRAW
from interp.figures.saving import FIGURE, write_figure
from interp.studies.claims import (
    attention_with_markov,
    attention_with_markov_as_run,
    causes,
    constant_depth,
    hidden_sources,
    open_questions,
    statistical_induction_heads,
)
from interp.studies.claims.claim import Claim, Evidence, Outcome, verdict
from interp.support.console import say
from interp.support.files import csv_text
from interp.support.outputs import Kind, check_outputs, write_output
from interp.sweeps.grid import read_jobs
from interp.sweeps.running import run_jobs
from interp.sweeps.tables import TABLE_BY_RUN, by_run
from probes import InputError

_GROUPS = (
    attention_with_markov,
    attention_with_markov_as_run,
    statistical_induction_heads,
    constant_depth,
    open_questions,
    causes,
    hidden_sources,
)
CLAIMS = dict(sorted((claim.number, claim) for group in _GROUPS for claim in group.CLAIMS))
_CHECK_COLUMNS = ("check", "theory", "ours: mean [range]", "rule", "seeds", "values")


def listing() -> str:
    lines = ["claim  minutes on 2 cores"]
    for paper in dict.fromkeys(claim.paper for claim in CLAIMS.values()):
        own = (claim for claim in CLAIMS.values() if claim.paper == paper)
        lines += ["", paper, *(f"{c.number:5}  {c.minutes:3g}  {c.statement}" for c in own)]
    return "\n".join(lines)


def select(names: Sequence[str]) -> list[Claim]:
    known = {str(number): [claim] for number, claim in CLAIMS.items()} | {"all": [*CLAIMS.values()]}
    for name in names:
        if name not in known:
            raise InputError(
                f"There is no claim {name!r}. Give numbers from 1 to {len(CLAIMS)}, or all."
            )
    return [claim for name in dict.fromkeys(names) for claim in known[name]]


def check_evidence_files(claim: Claim, folder: Path) -> None:
    """Refuse if a file that is not ours stands where the claim's evidence will go."""
    kinds = {"checks.csv": _table_kind(_CHECK_COLUMNS)}
    kinds |= {f"{name}.csv": TABLE_BY_RUN for name in claim.sweeps}
    kinds |= {f"{name}.csv": _table_kind(columns) for name, columns in claim.tables.items()}
    kinds |= {f"{name}.svg": FIGURE for name in claim.figures}
    check_outputs((_home(claim, folder) / name, kind) for name, kind in kinds.items())


def _home(claim: Claim, folder: Path) -> Path:
    return folder / f"claim-{claim.number:02d}"


def _table_kind(columns: Iterable[str]) -> Kind:
    header = csv_text(pd.DataFrame(columns=list(columns))).encode()
    return Kind("table of a claim", (header,), lambda content: True)


def reproduce(
    claim: Claim, folder: Path, scheduler: str | None = None, workers: int | None = None
) -> str:
    """The claim's verdict and checks, as text. Its tables and figures go into `folder`."""
    check_evidence_files(claim, folder)
    sweeps = {name: read_jobs(grid) for name, grid in claim.sweeps.items()}
    # All at once first, so that no core idles between one sweep and the next.
    everything = run_jobs(
        [job for jobs in sweeps.values() for job in jobs], folder, scheduler, workers
    )
    if len(failed := everything[everything["measure"] == "error"]):
        raise InputError(
            f"Claim {claim.number} cannot be judged, as a run failed: {failed['label'].iloc[0]}"
        )
    tables = {name: run_jobs(jobs, folder, progress=False) for name, jobs in sweeps.items()}
    outcome = claim.judge(Evidence(tables, folder))
    home = _home(claim, folder)
    checks = _checks_frame(outcome)
    for name, table in tables.items():
        _write_table(home / f"{name}.csv", TABLE_BY_RUN, by_run(table))
    for name, table in {"checks": checks, **outcome.tables}.items():
        _write_table(home / f"{name}.csv", _table_kind(table.columns), table)
    for name, figure in outcome.figures.items():
        if svg := to_svg(figure):
            write_figure(home / f"{name}.svg", svg.encode())
        else:
            say(f"note: {name}.svg was not written. {CANNOT_DRAW}")
    shown = checks.drop(columns="values")
    widths = {name: max(len(name), *map(len, shown[name])) for name in shown}
    lines = [
        "  ".join(map(str.ljust, row, widths.values())).rstrip()
        for row in [list(shown), *shown.to_numpy()]
    ]
    heading = f"Claim {claim.number} ({claim.paper}): {claim.statement}"
    return "\n  ".join([heading, *lines, f"Verdict: {verdict(outcome.checks)}. Evidence: {home}"])


def _write_table(path: Path, kind: Kind, table: pd.DataFrame) -> None:
    write_output(path, kind, csv_text(table, float_format="%.5g").encode())


def _checks_frame(outcome: Outcome) -> pd.DataFrame:
    rows = [
        (
            check.what + " (control)" * check.control,
            check.reference,
            check.ours,
            check.rule,
            f"{sum(check.passes)} of {len(check.passes)}" if check.is_judged else "",
            " ".join(f"{value:.5g}" for value in check.values),
        )
        for check in outcome.checks
    ]
    return pd.DataFrame(rows, columns=_CHECK_COLUMNS)
