"""A run's stored rows, kept with all that they were measured from."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from interp.sources import MarkovSource
from interp.support.files import parse_json
from interp.support.outputs import Kind, write_output
from interp.sweeps.grid import Job
from interp.sweeps.measuring import OWN_SOURCE, Row

RECORD = Kind("record of a run", (b'{"measured": ',), lambda content: True)

_MEASURED = 3
"""Raise this when measures change, so that stored rows are measured again."""


def record_path(runs: Path, job: Job) -> Path:
    """The file of a job's rows, beside its run."""
    return runs / f"{job.name}.json"


def error_in(rows: list[Row]) -> str | None:
    """The message with which a job failed, if it did."""
    return rows[-1]["label"] if rows[-1]["measure"] == "error" else None


def store_rows(runs: Path, job: Job, rows: list[Row]) -> None:
    """Write a job's rows, with digests of the sources and checkpoints behind them."""
    record = {
        "measured": _MEASURED,
        "insides": job.insides,
        "sources": {name: _source_digest(source) for name, source in job.probe_on.items()},
        "tensors": _tensor_digests(runs / job.name),
        "rows": rows,
    }
    write_output(record_path(runs, job), RECORD, json.dumps(record).encode())


def stored_rows(runs: Path, job: Job) -> list[Row] | None:
    """A job's stored rows; None if it failed, or anything that they came from has changed."""
    try:
        record = parse_json(record_path(runs, job).read_bytes())
        is_current = (
            record["measured"] == _MEASURED
            and record["insides"] == job.insides
            and all(_was_probed_on(record, *each) for each in job.probe_on.items())
            and _has_same_tensors(record, runs / job.name)
        )
        if not is_current or error_in(record["rows"]):
            return None
        wanted = {OWN_SOURCE, *job.probe_on}
        return [row for row in record["rows"] if row["probed_on"] in wanted]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _was_probed_on(record: dict[str, Any], name: str, source: MarkovSource) -> bool:
    return record["sources"].get(name) == _source_digest(source)


def _has_same_tensors(record: dict[str, Any], run: Path) -> bool:
    """Rows outlive checkpoints that were deleted to save room, but not the whole run."""
    found = _tensor_digests(run)
    return bool(found) and found.items() <= record["tensors"].items()


def _source_digest(source: MarkovSource) -> str:
    return _digest(source.model_dump_json().encode())


def _tensor_digests(run: Path) -> dict[str, str]:
    return {path.name: _digest(path.read_bytes()) for path in sorted(run.rglob("*.safetensors"))}


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]
