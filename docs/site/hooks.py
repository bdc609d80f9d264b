"""What the site adds to the Markdown: files from outside docs/, the claims' tables, the API."""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from html import escape
from inspect import getmembers, isclass
from pathlib import Path
from typing import Any, get_args, get_type_hints

import pandas as pd
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import interp
import probes
from interp.figures.attention_view import AttentionView

ROOT = Path(__file__).parents[2]

_FROM_OUTSIDE = ("CHANGELOG.md", "CONTRIBUTING.md", "notebooks/*.md", "notebooks/*.ipynb")
_CHECKS = re.compile(r"\[The checks\]\(\.\./(data/claims/claim-\d+/checks\.csv)\)")
_REFERENCE = "<!-- The site adds the reference here. -->"
_PUBLIC_MEMBERS = {
    "Adapter": "log_probs",
    "AffineMap": "__call__ activations",
    "AttentionView": "html save",
    "Batch": "from_tokens with_strategies with_groups",
    "Estimate": "value low high",
    "Note": "text",
    "Recorder": "save",
    "Report": "findings summary html failures save save_json",
    "Result": "to_frame",
    "Run": "steps model checkpoints source length stages config metrics assumptions map",
    "Source": "sample",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the changelog, the guide for contributors and the notebooks."""
    for pattern in _FROM_OUTSIDE:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Fill in the tables and the reference. On the site, docs/ and the root are one folder."""
    markdown = _CHECKS.sub(lambda link: _table(ROOT / link[1]), markdown)
    if _REFERENCE in markdown:
        markdown = markdown.replace(_REFERENCE, "\n\n".join(_reference()))
    return markdown.replace("](../", "](").replace("](docs/", "](")


def _table(path: Path) -> str:
    checks = pd.read_csv(path, dtype=str, keep_default_na=False).drop(columns="values")
    # The CSV marks some text with an apostrophe, for spreadsheets.
    rows = [[escape(cell.removeprefix("'")) for cell in row] for row in checks.to_numpy()]
    lines = [list(checks), ["---"] * len(checks.columns), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _reference() -> Iterator[str]:
    for package in (interp, probes):
        yield f"## {package.__name__}"
        for name in package.__all__:
            if name == "report":
                yield _entry(interp.report.build, "interp.report.build")
            else:
                yield _entry(getattr(package, name), f"{package.__name__}.{name}")
    yield "## Results"
    results = {interp.report.Report, AttentionView}
    for result in probes.Result.__subclasses__():
        results |= set(_records_in(result))
    for result in sorted(results, key=lambda each: each.__name__):
        if result.__name__ not in probes.__all__:
            yield _entry(result, result.__name__)


def _records_in(hint: Any) -> Iterator[type]:
    """Every dataclass that a type names, and those in their fields."""
    for argument in get_args(hint):
        yield from _records_in(argument)
    if isclass(hint) and is_dataclass(hint) and hint.__name__ not in probes.__all__:
        yield hint
        for name, inner in get_type_hints(hint).items():
            if not name.startswith("_") and hint.__name__ not in str(inner):
                yield from _records_in(inner)


def _members(record: type) -> list[str]:
    """Of a result: its fields, its properties and its frames."""
    if record.__name__ in _PUBLIC_MEMBERS:
        return _PUBLIC_MEMBERS[record.__name__].split()
    names = [field.name for field in fields(record)] if is_dataclass(record) else []
    # A field that the docstring lists needs no entry of its own.
    names = [name for name in names if f"    {name}: " not in (record.__doc__ or "")]
    for name, member in getmembers(record):
        if isinstance(member, property) or name.endswith("_frame"):
            names.append(name)
    return [name for name in names if not name.startswith("_")]


def _entry(subject: Any, heading: str) -> str:
    """One docstring, under its public name."""
    options: dict[str, Any] = {"heading": heading, "toc_label": heading}
    if isclass(subject):
        options["members"] = _members(subject)
    written = "".join(f"\n      {key}: {value}" for key, value in options.items())
    return f"::: {subject.__module__}.{subject.__qualname__}\n    options:{written}"
