"""Where a report came from, and the command that remakes it. Every report has this."""

import csv
import io
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from interp.analysis import Analysis
from interp.report.layout import Command, Item, Table
from interp.report.topic import Topic
from interp.runs import installed_versions
from interp.sources import MarkovSource

_LONGEST = 600


@dataclass(frozen=True)
class Request:
    """What the user chose. A default is not the same as its value: beliefs draw more sequences."""

    only: Sequence[str] | None
    length: int | None
    sequences: int | None
    device: str


def topic_for(request: Request, has_user_probes: bool) -> Topic:
    """The topic for a report that was asked for in this way."""
    section = partial(_section, request=request, has_user_probes=has_user_probes)
    return Topic(name="provenance", title="Provenance", section=section)


def _section(analysis: Analysis, request: Request, has_user_probes: bool) -> list[Item]:
    records = analysis.run.config if analysis.run else {}
    records.pop("source_name", None)
    records["probed with"] = installed_versions()
    rows = [[key, _brief(value)] for key, value in records.items() if value not in (None, {}, [])]
    table = Table(["record", "value"], rows)
    if has_user_probes:
        return ["The page has probes of your own, so no command remakes it.", table]
    words = _command(analysis, request)
    if words is None:
        reason = "The model, its config or its source was in memory"
        return [f"{reason}, so no command remakes this page.", table]
    return ["This command remakes the page:", Command(shlex.join(words)), table]


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if key != "table"}
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ..."


def _command(analysis: Analysis, request: Request) -> list[str] | None:
    if analysis.run is None or isinstance(analysis.run.origin.config, Mapping):
        return None
    origin = analysis.run.origin
    if callable(origin.model):
        return None
    needs_source = origin.source is not None or not analysis.has_runs_source
    if needs_source and not isinstance(analysis.source, MarkovSource):
        return None
    flags = {
        "--source": analysis.source if needs_source else None,
        "--model": origin.model,
        "--config": origin.config,
        "--tokens": _joined(origin.tokens),
        "--bos": origin.bos,
        "--length": request.length or origin.length,
        "--sequences": request.sequences,
        "--only": _joined(request.only),
        "--device": None if request.device == "cpu" else request.device,
    }
    words = ["python", "-m", "interp.report", origin.name]
    for flag, value in flags.items():
        if value is not None:
            words += [flag, str(value)]
    return words


def _joined(values: Sequence[str | int] | None) -> str | None:
    if values is None:
        return None
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return line.getvalue()
