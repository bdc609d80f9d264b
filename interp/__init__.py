"""The laboratory: sources, models, training, stored runs, figures and reports.

The public interface is what `__all__` lists; other submodules are internal. Each name is imported
on first use, so that `--help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from interp.figures.notebook import register_displays

if TYPE_CHECKING:
    from interp import report
    from interp.analysis import compare, timeline
    from interp.constructions import construct
    from interp.figures.attention_view import attention
    from interp.figures.charts import plot
    from interp.models import build_model
    from interp.runs import Recorder, Run, load
    from interp.sources import source
    from interp.sweeps import sweep
    from interp.training import train

__all__ = [
    "Recorder",
    "Run",
    "attention",
    "build_model",
    "compare",
    "construct",
    "load",
    "plot",
    "report",
    "source",
    "sweep",
    "timeline",
    "train",
]

_HOMES = {
    "Recorder": "runs",
    "Run": "runs",
    "attention": "figures.attention_view",
    "build_model": "models",
    "compare": "analysis",
    "construct": "constructions",
    "load": "runs",
    "plot": "figures.charts",
    "source": "sources",
    "sweep": "sweeps",
    "timeline": "analysis",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name == "report":
        return import_module("interp.report")
    if name in _HOMES:
        return getattr(import_module(f"interp.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'interp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


register_displays()
