"""The section on attention against the skip path."""

from functools import partial

import pandas as pd

from interp.analysis import Analysis, History
from interp.figures.reliance_plots import (
    HIGHEST_SHARE,
    by_path,
    reliance_history_plot,
    reliance_plot,
)
from interp.report.formats import fraction, nats
from interp.report.layout import Item, Section, Table, chart
from probes.causal import SHARE_THRESHOLD, RelianceResult


def reliance(analysis: Analysis) -> Section:
    result, title = analysis.insides.reliance, "Skip path or attention"
    if result is None:
        return Section("reliance", title, [analysis.why_left_out("reliance on paths")])
    gain = f"The model's gain over the best constant prediction is {nats(result.gain)} nats."
    if result.layers[0].verdict == "neither":
        items: list[Item] = [f"{gain} That is too little to share out among paths."]
        items += [_over_training(analysis.history), _verdicts(result)]
    else:
        by_layer = chart(
            "Reliance by layer",
            partial(reliance_plot, result),
            result.to_frame(),
            f"A path is needed if cutting it loses at least {SHARE_THRESHOLD} of the gain (dashed)."
            + _beyond_one(by_path(result.to_frame())),
        )
        items = [
            gain,
            by_layer,
            _over_training(analysis.history),
            _verdicts(result),
            result.notes[0].text if result.notes else _direct(result),
        ]
    return Section("reliance", title, items)


def _beyond_one(shares: pd.DataFrame) -> str:
    worse = " Above 1, the cut model is worse than a constant." if shares["share"].max() > 1 else ""
    stops = f" The scale stops at {HIGHEST_SHARE}."
    return worse + (stops if shares["share_high"].max() > HIGHEST_SHARE else "")


def _over_training(history: History | None) -> Item:
    if history is None:
        return "Reliance over training needs at least two checkpoints."
    if history.reliance is None:
        return "The model is too large for reliance to be measured over training."
    if (shares := by_path(history.reliance)).empty:
        return "No checkpoint has a gain, so there is no reliance to follow over training."
    return chart(
        "Reliance over training",
        partial(reliance_history_plot, shares, history.steps),
        history.reliance,
        f"The share of the gain that is lost without each path, on {history.sequences} sequences. "
        "A point is a checkpoint at which the model has a gain." + _beyond_one(shares),
    )


def _verdicts(result: RelianceResult) -> Table:
    return Table(
        ["layer", "verdict", "attention share", "skip share", "MLP share", "norm ratio"],
        [
            [
                each.layer,
                each.verdict + ("" if each.certain else " (uncertain)"),
                *map(fraction, (each.attention_share, each.skip_share, each.mlp_share)),
                f"{each.norm_ratio:.3f}",
            ]
            for each in result.layers
        ],
        "The norm ratio, ‖attention‖ / ‖attention + skip‖, is for reference: size is not need.",
    )


def _direct(result: RelianceResult) -> Table:
    return Table(
        ["layer", "attention, direct", "skip, direct", "MLP, direct"],
        [
            [each.layer, *map(fraction, (each.attention_direct, each.skip_direct, each.mlp_direct))]
            for each in result.layers
        ],
        "The share that is lost when only the logits lose the path, and later layers keep it.",
    )
