"""Makes probe results draw themselves in a notebook."""

import sys
import warnings
from importlib import import_module
from typing import Any


def register_displays() -> None:
    """Have IPython, if it is running, draw results. Nothing is imported until one is shown."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if shell is None:
        return
    # TransformerLens imports tqdm's widgets, which nothing here uses.
    warnings.filterwarnings("ignore", "IProgress not found")
    if "text/html" in shell.display_formatter.active_types:
        formatter = shell.display_formatter.ipython_display_formatter
        formatter.for_type_by_name("probes.core.results", "Result", _show)


def _show(result: Any) -> None:
    """The figure, with the numbers folded away below it; or just the numbers."""
    charts = import_module("interp.figures.charts")
    display = import_module("IPython.display").display
    table = result.to_frame().to_html(index=False, max_rows=12, float_format="{:.4g}".format)
    if charts.has_figure(result):
        display(charts.plot(result))
        table = f"<details><summary>The numbers, from .to_frame()</summary>{table}</details>"
    display({"text/html": table, "text/plain": type(result).__name__}, raw=True)
