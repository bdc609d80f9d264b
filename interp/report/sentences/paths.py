"""Which paths the model needs."""

from itertools import groupby

from interp.analysis import Analysis
from interp.figures.caps import DESCRIBED_LAYERS
from interp.report.formats import nats
from interp.report.sentences.answer import Answer, unexamined
from probes.causal import LayerReliance
from probes.core import MIN_LOSS_GAIN, name_numbers

_NEEDS = {
    "skip": "the skip path, but not attention",
    "attention": "attention, but not the skip path",
    "both": "both attention and the skip path",
    "either": "only one of attention and the skip path, and either will do",
}


def reliance(analysis: Analysis) -> Answer:
    result, question = analysis.insides.reliance, "Does it need attention or the skip path?"
    if result is None:
        return unexamined(question, analysis.why_left_out("reliance on paths"))
    layers, evidence = result.layers, {"reliance": "reliance"}
    doubts = []
    if unsure := [layer.layer for layer in layers if not layer.certain]:
        doubts.append(
            f"In {_named(unsure)}, an interval reaches a threshold, so the verdict is uncertain."
        )
    if analysis.is_worse_than_constant:
        headline = "Neither: it is worse than a constant guess, so it has no gain to lose."
        return Answer(question, headline, [], doubts, evidence)
    if layers[0].verdict == "neither":
        headline = (
            f"Neither: its gain over the best constant prediction, {nats(result.gain)} nats, is "
            f"under {MIN_LOSS_GAIN} or within noise."
        )
        return Answer(question, headline, [], doubts, evidence)
    ordered = sorted(layers, key=lambda layer: list(_NEEDS).index(layer.verdict))
    clauses = []
    for verdict, group in groupby(ordered, key=lambda layer: layer.verdict):
        numbers = [layer.layer for layer in group]
        clauses.append(
            (numbers[0], f"{_named(numbers)} need{'s' * (len(numbers) == 1)} {_NEEDS[verdict]}")
        )
    headline = "; ".join(clause for _, clause in sorted(clauses)).capitalize() + "."
    most = max(layers, key=lambda layer: float(layer.attention_share or 0))
    details = [f"Its gain in loss over a constant guess is {nats(result.gain)} nats."]
    details += map(_shares, layers if len(layers) <= DESCRIBED_LAYERS else [most])
    if sum(layer.verdict in ("skip", "either") for layer in layers) > 1:
        details.append(
            "Layers are cut one at a time, so one's attention may stand in for another's."
        )
    return Answer(question, headline, details, doubts, evidence)


def _named(layers: list[int]) -> str:
    return name_numbers("layer", layers)


def _shares(layer: LayerReliance) -> str:
    assert layer.attention_share is not None and layer.skip_share is not None
    return (
        f"In layer {layer.layer}, cutting attention {_loses(layer.attention_share.value)}; cutting "
        f"the skip path {_loses(layer.skip_share.value)}."
    )


def _loses(share: float) -> str:
    percent = round(100 * share)
    if percent > 100:
        return "leaves it worse than a constant guess"
    part = "none" if percent <= 0 else "all" if percent == 100 else f"{percent}%"
    return f"loses {part} of that gain"
