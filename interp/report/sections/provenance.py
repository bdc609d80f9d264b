"""The section on where a report came from."""

import csv
import io
import json
import shlex
from collections.abc import Mapping
from typing import Any

from interp.analysis import Analysis
from interp.report.layout import Command, Item, Section, Table
from interp.runs import Run, installed_versions
from interp.sources import MarkovSource

_LONGEST = 600


def provenance(analysis: Analysis) -> Section:
    run, items = analysis.run, _remaking(analysis)
    records: dict[str, Any] = {"probed with": installed_versions()}
    if run is not None:
        records = {
            key: value for key, value in run.config.items() if key != "source_name"
        } | records
    rows = [[key, _brief(value)] for key, value in records.items() if value not in (None, {})]
    return Section("provenance", "Provenance", [*items, Table(["record", "value"], rows)])


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if key != "table"}
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ..."


def _remaking(analysis: Analysis) -> list[Item]:
    words = None if analysis.run is None else _command(analysis, analysis.run)
    if words is None:
        return [
            "The model, its config or its source was in memory, so no command remakes this page."
        ]
    return ["This command remakes the page:", Command(shlex.join(words))]


def _command(analysis: Analysis, run: Run) -> list[str] | None:
    origin = run.origin
    is_own = origin.source is None and analysis.has_runs_source
    if isinstance(origin.config, Mapping) or not (
        is_own or isinstance(analysis.source, MarkovSource)
    ):
        return None
    flags = {
        "--source": None if is_own else analysis.source,
        "--config": origin.config,
        "--tokens": None if origin.tokens is None else _joined(origin.tokens),
        "--bos": origin.bos,
        "--length": analysis.batch.length,
        "--sequences": len(analysis.batch),
    }
    given = (word for flag, value in flags.items() if value is not None for word in (flag, value))
    return ["python", "-m", "interp.report", origin.name, *map(str, given)]


def _joined(tokens: Any) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(tokens)
    return line.getvalue()
