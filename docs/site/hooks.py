"""What the site adds to the Markdown: files from outside docs/, the claims' tables, the API."""

import re
from collections.abc import Iterator
from html import escape
from inspect import isclass
from pathlib import Path
from typing import Any

import pandas as pd
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import interp
import probes
from interp.figures.attention_view import AttentionView
from probes.behaviour import Copying, Transition
from probes.heads import HeadResult, Role
from probes.readouts.affine_maps import AffineMap

ROOT = Path(__file__).parents[2]

_FROM_OUTSIDE = ("CHANGELOG.md", "CONTRIBUTING.md", "notebooks/*.md", "notebooks/*.ipynb")
_CHECKS = re.compile(r"\[The checks\]\(\.\./(data/claims/claim-\d+/checks\.csv)\)")
_REFERENCE = "<!-- The site adds the reference here. -->"
_PUBLIC_MEMBERS = {
    "Adapter": ["log_probs"],
    "Run": [
        *("steps", "model", "checkpoints", "source", "length"),
        *("stages", "config", "metrics", "assumptions", "map"),
    ],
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
    results = {*_subclasses(probes.Result), interp.report.Report, AttentionView}
    results |= {AffineMap, Copying, HeadResult, Role, Transition}
    for result in sorted(results, key=lambda each: each.__name__):
        yield _entry(result, result.__name__)


def _subclasses(base: type) -> Iterator[type]:
    for child in base.__subclasses__():
        yield child
        yield from _subclasses(child)


def _entry(subject: Any, heading: str) -> str:
    """One docstring, under its public name."""
    options = {"heading": heading, "toc_label": heading}
    if isclass(subject) and subject.__name__ in _PUBLIC_MEMBERS:
        options["members"] = str(_PUBLIC_MEMBERS[subject.__name__])
    written = "".join(f"\n      {key}: {value}" for key, value in options.items())
    return f"::: {subject.__module__}.{subject.__qualname__}\n    options:{written}"
