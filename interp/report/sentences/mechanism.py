"""Through which heads the model works, and which paths it needs."""

from itertools import groupby

from interp.analysis import INSIDES, Analysis
from interp.report.formats import nats
from interp.report.sentences.answer import Answer, series
from interp.views.caps import DESCRIBED_HEADS, DESCRIBED_LAYERS, NAMED_HEADS
from interp.views.circuit_diagram import CHANNELS
from probes.core import MIN_LOSS_GAIN, counter_order
from probes.mechanism import (
    MATCH_THRESHOLD,
    AblationResult,
    CircuitResult,
    HeadCounting,
    HeadResult,
    InductionResult,
    LayerReliance,
)
from probes.models import Part

_NEEDS = {
    "skip": "the skip path and not attention",
    "attention": "attention and not the skip path",
    "both": "both attention and the skip path",
    "either": "neither path on its own (either can go)",
}
_MECHANISMS = {
    "counts": " and counts its matches",
    "copies": " but copies the latest match instead of counting",
    "selects": " but weighs its matches unevenly",
    "inert": " but what it attends to does not reach the logits",
    "suppresses": " but lowers the logit of what it attends to",
    "unknown": " with too few repeated matches to tell counting from copying",
}


def short_role(head: HeadResult) -> str:
    if head.matches:
        return f"order-{head.order} induction" if head.order else f"matches lag {head.matches[0]}"
    return f"looks at lag {head.lags.dominant}" if head.lags.focused else "diffuse"


def heads(analysis: Analysis) -> Answer:
    result, question = analysis.insides.induction, "Through which heads?"
    if result is None:
        return _unexamined(question, analysis.why_left_out(INSIDES))
    evidence = {"heads": "heads", "attention": "attention", "circuit": "circuit"}
    if not result.heads:
        return Answer(question, "The model has no attention heads.", [], [], {"heads": "heads"})
    best, doubts = result.best, _doubts(analysis, result)
    others = [
        head
        for head in sorted(result, key=lambda head: -head.effect)
        if head is not best and head.ablation and (head.matches or head.ablation.changes_strategy)
    ]
    details = [_head(head, analysis.counting_of(head)) for head in others[: DESCRIBED_HEADS - 1]]
    together = [] if result.together is None else [_together(result.together, result.control)]
    details = details[:1] + together if together else details
    if best is not None:
        headline = _head(best, analysis.counting_of(best))
        if together and not (best.ablation and best.ablation.changes_strategy):
            names = series([head.name for head in result if head.matches][:NAMED_HEADS])
            more = sum(bool(head.matches) for head in result) > NAMED_HEADS
            details = [f"The matching heads {'include' if more else 'are'} {names}.", headline]
            headline = together[0]
    else:
        gains = [head.gains[0].value for head in result if head.gains[0] is not None]
        highest = (
            f": the highest gain is {max(gains):z.2f}, under {MATCH_THRESHOLD}" if gains else ""
        )
        headline = f"No head has an induction pattern{highest}."
        details += [] if others else ["No single head's ablation changes the strategy."]
    return Answer(question, headline, details + _wiring(analysis.insides.circuit), doubts, evidence)


def _unexamined(question: str, reason: str) -> Answer:
    return Answer(question, "That was not measured.", [reason], [], {})


def _doubts(analysis: Analysis, result: InductionResult) -> list[str]:
    circuit, doubts = analysis.insides.circuit, []
    behaviour, best = counter_order(analysis.strategy.closest) or 0, result.best
    if behaviour > (best.order if best else 0):
        doubts.append(
            f"Behaviour and mechanism disagree: the model is closest to an order-{behaviour} "
            "counter, but no single head matches that many tokens."
        )
    cut = result.together or (best and best.ablation)
    if best and cut and cut.loss_increase.low <= 0:
        doubts.append(
            "Pattern and effect disagree: cutting what matches does not clearly raise the loss."
        )
    if unsure := [head.name for head in result if not head.certain]:
        which = (
            f"head{'s' * (len(unsure) > 1)} {series(unsure)}"
            if len(unsure) <= DESCRIBED_HEADS
            else f"{len(unsure)} heads"
        )
        doubts.append(f"For {which}, a gain is too near {MATCH_THRESHOLD} to be sure of the order.")
    if circuit is not None and not circuit.faithful:
        doubts.append(
            f"On held-out sequences the circuit misses its tolerance, {circuit.tolerance:.3f}."
        )
    return doubts


def _together(cut: AblationResult, control: AblationResult | None) -> str:
    others = "" if control is None else f"; without as many others it {_outcome(control)}"
    count = len(cut.parts)
    return f"{count} heads match the context. Without them all, the model {_outcome(cut)}{others}."


def _outcome(cut: AblationResult) -> str:
    verb = "is" if cut.changes_strategy else "stays"
    return f"{verb} closest to {cut.closest} (loss {cut.loss_increase.value:+z.3f} nats)"


def _head(head: HeadResult, counting: HeadCounting | None) -> str:
    gains = ", ".join(f"{gain.value:z.2f}" for lag in head.matches if (gain := head.gains[lag - 1]))
    if head.order and len(head.matches) == head.order:
        role = f"has an order-{head.order} induction pattern (gain {gains} of 1)"
    elif head.matches:
        role = (
            f"matches the context at lag {series(head.matches)} (gain {gains}; order {head.order})"
        )
    elif head.lags.focused:
        role = f"is a lag-{head.lags.dominant} head ({head.lags.peak.value:.0%} of its attention)"
    else:
        role = "matches nothing and spreads its attention"
    if counting is not None:
        role += _MECHANISMS[counting.mechanism] + ("" if counting.certain else " (uncertain)")
    tested = "" if head.ablation is None else f"; without it the model {_outcome(head.ablation)}"
    return f"Head {head.name} {role}{tested}."


def _wiring(circuit: CircuitResult | None) -> list[str]:
    if circuit is None:
        return []
    members = [str(Part("head", *head)) for head in circuit.heads]
    members += [f"MLP {layer}" for layer in circuit.mlps]
    distance = f"{circuit.faithfulness.value:.3f} nats from the whole model"
    if not members:
        return [f"The circuit is empty: the embedding and skip paths alone are {distance}."]
    named = (
        series(members) if len(members) <= 2 * DESCRIBED_HEADS else f"{len(members)} heads and MLPs"
    )
    edges = [edge for edge in circuit.edges if edge.sender.kind == "head"]
    fed: dict[tuple[Part, Part], list[str]] = {}
    for edge in edges:
        fed.setdefault((edge.sender, edge.receiver), []).append(CHANNELS[edge.channel])
    said = [
        f"{str(sender).capitalize()} feeds the {series(channels)} of {receiver}."
        for (sender, receiver), channels in (fed if len(fed) <= DESCRIBED_HEADS else {}).items()
    ]
    said.append(f"The circuit, {named}, is {distance}.")
    for head, others in list(circuit.backups.items())[:1]:
        names = series([Part("head", *other) for other in others], "or")
        said.append(f"{names.capitalize()} could replace {Part('head', *head)}.")
    return said


def reliance(analysis: Analysis) -> Answer:
    result, question = analysis.insides.reliance, "Does it need attention or the skip path?"
    if result is None:
        return _unexamined(question, analysis.why_left_out("reliance on paths"))
    layers, evidence = result.layers, {"reliance": "reliance"}
    doubts = []
    if unsure := [layer.layer for layer in layers if not layer.certain]:
        doubts.append(
            f"In {_named(unsure)}, an interval reaches a threshold, so the verdict is uncertain."
        )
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
    details = [f"Its gain over a constant prediction is {nats(result.gain)} nats."]
    details += map(_shares, layers if len(layers) <= DESCRIBED_LAYERS else [most])
    if sum(layer.verdict in ("skip", "either") for layer in layers) > 1:
        details.append(
            "Layers are cut one at a time, so one's attention may stand in for another's."
        )
    return Answer(question, headline, details, doubts, evidence)


def _named(layers: list[int]) -> str:
    """As in "layers 0 to 2, 4 and 5"."""
    words: list[object] = []
    for _, pairs in groupby(enumerate(layers), key=lambda pair: pair[1] - pair[0]):
        run = [layer for _, layer in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return f"layer{'s' * (len(layers) > 1)} {series(words)}"


def _shares(layer: LayerReliance) -> str:
    assert layer.attention_share is not None and layer.skip_share is not None
    return (
        f"In layer {layer.layer}, cutting attention loses {layer.attention_share.value:z.0%} of "
        f"it, and cutting the skip path {layer.skip_share.value:z.0%}."
    )
