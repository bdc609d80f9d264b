"""From a result to its figure."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import altair as alt
import pandas as pd

from interp.analysis import Comparison
from interp.figures import belief_plots, blend_plots, head_plots, strategy_plots, sweep_plots
from interp.figures.caps import HEAD_PANELS
from interp.figures.circuit_diagram import circuit_diagram
from interp.figures.counts_plot import counts_plot
from interp.figures.decoding_plot import decoding_plot
from interp.figures.faithfulness_plot import faithfulness_plot
from interp.figures.formula_plots import formula_plot
from interp.figures.group_plots import selection_plot
from interp.figures.images import as_image
from interp.figures.machine_plots import machine_plot
from interp.figures.map_plots import map_plot
from interp.figures.phase_plot import phase_plot
from interp.figures.reliance_plots import reliance_plot
from interp.figures.saving import save
from interp.figures.steering_plot import steering_plot
from interp.figures.style import WIDTH, styled
from interp.figures.table_plots import tables_plot
from probes import InputError, Result
from probes.behaviour import BlendResult, ClosedForm, MachineResult, StrategyResult
from probes.causal import CircuitResult, RelianceResult
from probes.heads import InductionResult, SelectionResult, TokenTables
from probes.readouts import BeliefsResult, CountsResult, DecodingResult, SteeringResult
from probes.timelines import Timeline


def _heads_plot(result: InductionResult, width: int) -> Any:
    if len(result.heads) > HEAD_PANELS:
        return head_plots.gain_map(result, width // 2)
    gains = head_plots.gains_plot(result, width // 2)
    if not result.heads:
        return gains
    return gains | head_plots.lags_plot(result, width // 2)


def _beliefs_plot(result: BeliefsResult, width: int) -> Any:
    simplices = belief_plots.simplex_plot(result, width)
    if result.counts is not None:
        return alt.vconcat(simplices, counts_plot(result.counts, width))
    return alt.vconcat(simplices, belief_plots.readouts_plot(result, width))


def _circuit_plot(result: CircuitResult, width: int) -> Any:
    both = circuit_diagram(result, width // 2) | faithfulness_plot(result, width // 2)
    return both.resolve_scale(color="independent")


def _frame_plot(frame: pd.DataFrame, width: int) -> Any:
    columns = set(frame)
    if frame.empty or "step" not in columns:
        raise InputError(
            "There is no figure for this DataFrame. There is one for the rows of a sweep's table, "
            "and for what run.map returns."
        )
    if {"run", "seed", "measure", "value"} <= columns:
        if blend_plots.has_weights(frame):
            return blend_plots.phase_diagram(frame, width)
        return sweep_plots.table_plot(frame, width)
    if {"chains", "strategy", "weight"} <= columns and "seed" not in columns:
        return blend_plots.weights_over_training(frame, width)
    return map_plot(frame, width)


_FIGURES: dict[type, Callable[[Any, int], Any]] = {
    Timeline: phase_plot,
    StrategyResult: strategy_plots.strategy_plot,
    Comparison: strategy_plots.comparison_plot,
    ClosedForm: formula_plot,
    RelianceResult: reliance_plot,
    InductionResult: _heads_plot,
    SelectionResult: selection_plot,
    CircuitResult: _circuit_plot,
    BeliefsResult: _beliefs_plot,
    CountsResult: counts_plot,
    DecodingResult: decoding_plot,
    SteeringResult: steering_plot,
    MachineResult: machine_plot,
    BlendResult: blend_plots.blend_plot,
    TokenTables: tables_plot,
}


def has_figure(result: Any) -> bool:
    """Whether `plot` has a figure for this kind of result."""
    return type(result) in _FIGURES


def plot(result: Result | Any) -> Any:
    """Draw a result, in a way that needs no network.

    Args:
        result: What `timeline`, `compare`, `strategy`, `reliance`, `induction`, `circuit`,
            `token_tables`, `closed_form`, `selection`, `machine`, `beliefs`, `decoding`,
            `steering` or `blend` returned. Or the `.counts` of `decoding`; `{step: beliefs}`, for
            a strip over training; what `run.map` returned, or several such frames with a `seed`
            column; a sweep's table, or some of its rows; or an Altair chart of your own.

    Returns:
        An Altair chart. `.save` writes PDF, SVG or PNG without a browser.
    """
    if has_figure(result):
        result = _FIGURES[type(result)](result, WIDTH)
    elif isinstance(result, Mapping) and {*map(type, result.values())} == {BeliefsResult}:
        result = belief_plots.simplex_strip(result, WIDTH)
    elif isinstance(result, pd.DataFrame):
        result = _frame_plot(result, WIDTH)
    elif not isinstance(result, alt.TopLevelMixin):
        hint = " Plot interp.timeline(run)." if hasattr(result, "checkpoints") else ""
        raise InputError(f"There is no figure for a {type(result).__name__}.{hint}")
    chart = styled(result.copy(deep=False))
    # Altair's own display loads its scripts from a CDN, and code hosts strip inline SVG.
    object.__setattr__(chart, "_repr_mimebundle_", lambda **_: as_image(chart))
    object.__setattr__(chart, "save", partial(save, chart))
    return chart
