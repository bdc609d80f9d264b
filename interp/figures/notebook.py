"""Makes probe results draw themselves in a notebook."""

import sys
import warnings
from importlib import import_module
from typing import Any


def register_displays() -> None:
    """Does nothing outside IPython, and imports nothing until a result is shown."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        # TransformerLens imports tqdm's widgets, which nothing here uses.
        warnings.filterwarnings("ignore", "IProgress not found")
    if shell is not None and "text/html" in shell.display_formatter.active_types:
        formatter = shell.display_formatter.ipython_display_formatter
        formatter.for_type_by_name("probes.core.results", "Result", _show)


def _show(result: Any) -> None:
    """The figure, with the numbers folded away below it; or just the numbers."""
    charts, display = (
        import_module("interp.figures.charts"),
        import_module("IPython.display").display,
    )
    table = result.to_frame().to_html(index=False, max_rows=12, float_format="{:.4g}".format)
    if charts.has_figure(result):
        display(charts.plot(result))
        table = f"<details><summary>The numbers, from .to_frame()</summary>{table}</details>"
    display({"text/html": table, "text/plain": type(result).__name__}, raw=True)
