"""Whether each layer needs its attention, or the skip path around it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from interp.analysis import Analysis, behaviour, history, mechanism
from interp.figures.caps import DESCRIBED_LAYERS
from interp.figures.reliance_plots import (
    HIGHEST_SHARE,
    by_path,
    reliance_history_plot,
    reliance_plot,
)
from interp.figures.thumbnails import plots
from interp.figures.thumbnails.sketch import FAINT
from interp.report.formats import fraction, nats
from interp.report.layout import Item, Table, chart
from interp.report.topic import Answer, Picture, Topic, uncertain
from interp.report.topics.fit import is_worse_than_constant
from probes import Estimate
from probes.causal import SHARE_THRESHOLD, LayerReliance, RelianceResult
from probes.core import MIN_LOSS_GAIN, hedged, name_numbers

_NEEDS = {
    "skip": "the skip path, but not attention",
    "attention": "attention, but not the skip path",
    "both": "both attention and the skip path",
    "either": "only one of attention and the skip path, and either will do",
}
_BRIEFLY = {
    "skip": "only the skip path",
    "attention": "only attention",
    "both": "both",
    "either": "either one",
}


def _answer(analysis: Analysis) -> Answer:
    result = analysis[mechanism.reliance]
    doubts = []
    if unsure := [layer.layer for layer in result.layers if not layer.certain]:
        where = name_numbers("layer", unsure)
        doubts.append(f"In {where}, an interval reaches a threshold, so the verdict is uncertain.")
    if is_worse_than_constant(analysis):
        said = ["Neither: it is worse than a constant guess, so it has no gain to lose."]
        brief = "Neither: it is worse than a constant guess."
    elif result.layers[0].verdict == "neither":
        said = [
            f"Neither: its gain over the best constant prediction, {nats(result.gain)} nats, is "
            f"under {MIN_LOSS_GAIN} or within noise."
        ]
        brief = "Neither: it has no clear gain over a constant guess."
    else:
        said = [_headline(result.layers, _NEEDS), *_details(result)]
        brief = _headline(result.layers, _BRIEFLY)
    return Answer(said, doubts, uncertain(brief) if doubts else brief)


def _picture(analysis: Analysis) -> Picture:
    result = analysis[mechanism.reliance]
    if result.layers[0].verdict != "neither":
        return Picture(plots.reliance(result))
    bars = [plots.Bar("this model", result.gain.value), plots.Bar("needed", MIN_LOSS_GAIN, FAINT)]
    return Picture(plots.bars("gain over a constant guess, nats", bars, None, "z.3f"))


def _headline(layers: Sequence[LayerReliance], needs: Mapping[str, str]) -> str:
    by_verdict = defaultdict(list)
    for layer in layers:
        by_verdict[layer.verdict].append(layer.layer)
    clauses = []
    for verdict, numbers in by_verdict.items():
        verb = "needs" if len(numbers) == 1 else "need"
        clauses.append(f"{name_numbers('layer', numbers)} {verb} {needs[verdict]}")
    return "; ".join(clauses).capitalize() + "."


def _details(result: RelianceResult) -> list[str]:
    described = result.layers
    if len(described) > DESCRIBED_LAYERS:
        described = (max(described, key=lambda layer: float(layer.attention_share or 0)),)
    said = [f"Its gain in loss over a constant guess is {nats(result.gain)} nats."]
    said += [
        f"In layer {layer.layer}, cutting attention {_loses(layer.attention_share)}; cutting "
        f"the skip path {_loses(layer.skip_share)}."
        for layer in described
    ]
    dispensable = [layer for layer in result.layers if layer.verdict in ("skip", "either")]
    if len(dispensable) > 1:
        said.append("Layers are cut one at a time, so one's attention may stand in for another's.")
    return said


def _loses(share: Estimate | None) -> str:
    assert share is not None
    percent = round(100 * share.value)
    if percent > 100:
        return "leaves it worse than a constant guess"
    if percent == 100:
        return "loses all of that gain"
    if percent <= 0:
        return "loses none of that gain"
    return f"loses {percent}% of that gain"


def _section(analysis: Analysis) -> list[Item]:
    result = analysis[mechanism.reliance]
    gain = f"The model's gain over the best constant prediction is {nats(result.gain)} nats."
    if result.layers[0].verdict == "neither":
        too_little = f"{gain} That is too little to share out among paths."
        return [too_little, _over_training(analysis), _verdicts(result)]
    by_layer = chart(
        "Reliance by layer",
        partial(reliance_plot, result),
        result.to_frame(),
        f"A path is needed if cutting it loses at least {SHARE_THRESHOLD} of the gain (dashed)."
        + _on_the_scale(by_path(result.to_frame())),
    )
    return [gain, by_layer, _over_training(analysis), _verdicts(result), _direct(result)]


def _on_the_scale(shares: pd.DataFrame) -> str:
    said = ""
    if shares["share"].max() > 1:
        said += " Above 1, the cut model is worse than a constant."
    if shares["share_high"].max() > HIGHEST_SHARE:
        said += f" The scale stops at {HIGHEST_SHARE}."
    return said


def _over_training(analysis: Analysis) -> Item:
    if skipped := analysis.skipped(history.reliance):
        return skipped.reason
    by_step = analysis[history.reliance]
    frame = pd.concat(each.to_frame().assign(step=step) for step, each in by_step.items())
    shares = by_path(frame)
    if shares.empty:
        return "No checkpoint has a gain, so there is no reliance to follow over training."
    sequences = len(history.small_batch(analysis))
    return chart(
        "Reliance over training",
        partial(reliance_history_plot, shares, list(by_step)),
        frame,
        f"The share of the gain that is lost without each path, on {sequences} sequences. "
        "A point is a checkpoint at which the model has a gain." + _on_the_scale(shares),
    )


def _verdicts(result: RelianceResult) -> Table:
    return Table(
        ["layer", "verdict", "attention share", "skip share", "MLP share", "norm ratio"],
        [
            [
                each.layer,
                hedged(each.verdict, each.certain),
                *map(fraction, (each.attention_share, each.skip_share, each.mlp_share)),
                f"{each.norm_ratio:.3f}",
            ]
            for each in result.layers
        ],
        "The norm ratio, ‖attention‖ / ‖attention + skip‖, is for reference: size is not need.",
    )


def _direct(result: RelianceResult) -> Item:
    if result.notes:
        return result.notes[0].text
    return Table(
        ["layer", "attention, direct", "skip, direct", "MLP, direct"],
        [
            [each.layer, *map(fraction, (each.attention_direct, each.skip_direct, each.mlp_direct))]
            for each in result.layers
        ],
        "The share that is lost when only the logits lose the path, and later layers keep it.",
    )


def _findings(analysis: Analysis) -> Sequence[LayerReliance]:
    result = analysis.get(mechanism.reliance)
    return result.layers if result else []


TOPIC = Topic(
    name="reliance",
    title="Skip path or attention",
    needs=[behaviour.loss_gain, mechanism.reliance, history.reliance],
    question="Does it need attention or the skip path?",
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"reliance": _findings},
)
