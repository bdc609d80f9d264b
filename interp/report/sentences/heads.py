"""Through which heads the model works."""

from collections.abc import Sequence

from interp.analysis import INSIDES, Analysis
from interp.figures.caps import DESCRIBED_HEADS, NAMED_HEADS
from interp.figures.circuit_diagram import CHANNELS
from interp.report.sentences.answer import Answer, unexamined
from probes.causal import AblationResult, CircuitResult
from probes.core import name_lags, series
from probes.heads import (
    MATCH_THRESHOLD,
    CarriersResult,
    HeadCounting,
    HeadResult,
    InductionResult,
    NegativeImage,
    ShiftedMatch,
)
from probes.models import Part

_MECHANISMS = {
    "counts": " and counts its matches",
    "copies": " but copies the latest match instead of counting",
    "selects": " but weighs its matches unevenly",
    "inert": " but what it attends to does not reach the logits",
    "suppresses": " but lowers the logit of what it attends to",
    "unknown": " with too few repeated matches to tell counting from copying",
}


def short_role(head: HeadResult, carries: int | None) -> str:
    if head.matches:
        return f"order-{head.order} induction" if head.order else f"matches lag {head.matches[0]}"
    if carries is not None:
        return f"carries order-{carries} counts"
    if head.reads and head.skips:
        return f"skips {name_lags(head.skips)}"
    return f"looks at {name_lags(head.reads)}" if head.reads else "diffuse"


def heads(analysis: Analysis) -> Answer:
    result, question = analysis.insides.induction, "Through which heads?"
    if result is None:
        return unexamined(question, analysis.why_left_out(INSIDES))
    evidence = {"heads": "heads", "attention": "attention", "circuit": "circuit"}
    if not result.heads:
        return Answer(question, "The model has no attention heads.", [], [], {"heads": "heads"})
    carriers = analysis.insides.carriers
    if carriers is not None and carriers.heads and not any(result[h].order for h in carriers.heads):
        headline, details = _by_function(analysis, result, carriers)
    else:
        headline, details = _by_pattern(analysis, result)
        details += [_carried(carriers)] if carriers is not None and carriers.heads else []
    details += _wiring(analysis.insides.circuit)
    return Answer(question, headline, details, _doubts(analysis, result), evidence)


def _others(analysis: Analysis, result: InductionResult, told: Sequence[HeadResult]) -> list[str]:
    others = [
        head
        for head in sorted(result, key=lambda head: -head.effect)
        if head not in told and head.ablation and (head.matches or head.ablation.changes_strategy)
    ]
    return [_head(head, analysis.counting_of(head)) for head in others[: DESCRIBED_HEADS - 1]]


def _by_pattern(analysis: Analysis, result: InductionResult) -> tuple[str, list[str]]:
    best = result.best
    others = _others(analysis, result, [best] if best else [])
    together = [] if result.together is None else [_together(result.together, result.control)]
    details = others[:1] + together if together else others
    if best is None:
        idle = [] if others else ["Cutting any one head leaves the closest strategy as it is."]
        return _no_induction(result), details + idle
    counting = analysis.counting_of(best)
    if together and not (best.ablation and best.ablation.changes_strategy):
        names = series([head.name for head in result if head.matches][:NAMED_HEADS])
        more = sum(bool(head.matches) for head in result) > NAMED_HEADS
        return together[0], [
            f"The matching heads {'include' if more else 'are'} {names}.",
            _head(best, counting),
        ]
    tested = [] if best.ablation is None else [f"Without it the model {_outcome(best.ablation)}."]
    return f"Head {best.name} {_role(best, counting)}.", tested + details


def _no_induction(result: InductionResult) -> str:
    gains = [
        (gain.value, lag)
        for head in result
        for lag, gain in enumerate(head.gains, start=1)
        if gain is not None
    ]
    gain, lag = max(gains, default=(0, 0))
    if gain >= MATCH_THRESHOLD:
        return f"No head matches the current token, but one has a gain of {gain:.2f} at lag {lag}."
    if sinks := sum(head.gains[0] is None for head in result):
        return (
            f"No induction pattern was found, but {sinks} of the heads could not be measured: on "
            "random tokens they attend almost only to the first."
        )
    return (
        f"No head has an induction pattern: the highest match gain is {gain:z.2f}, and one needs "
        f"{MATCH_THRESHOLD}."
    )


def _subject(heads: Sequence[tuple[int, int]], one: str, several: str) -> str:
    """As in "Heads 1.0 and 1.2 carry"."""
    names = series([f"{layer}.{head}" for layer, head in heads])
    return f"Head {names} {one}" if len(heads) == 1 else f"Heads {names} {several}"


def _restored(carriers: CarriersResult) -> str:
    share = float(carriers.restored or 0)
    return "all" if share >= 0.995 else f"{share:.0%}"


def _carried(carriers: CarriersResult) -> str:
    return (
        f"{_subject(carriers.heads, 'carries', 'carry')} the order-{carriers.order} counts: "
        f"patching that output into another sequence brings {_restored(carriers)} of their effect."
    )


def _by_function(
    analysis: Analysis, result: InductionResult, carriers: CarriersResult
) -> tuple[str, list[str]]:
    """For carriers whose patterns would not have found them."""
    told, image = [result[head] for head in carriers.heads], carriers.negative_image
    if image is not None and image.confirmed:
        return _carried(carriers), _negative_image(image, carriers)
    pattern = _shifted(carriers.shifted) if carriers.shifted else _pattern_of(analysis, told)
    return _carried(carriers), [pattern, *_others(analysis, result, told)]


def _shifted(match: ShiftedMatch) -> str:
    places = "one place" if match.shift == 1 else f"{match.shift} places"
    return (
        f"{_subject([match.head], 'is', 'are')} a shifted induction head: it attends {places} "
        f"after the token that followed each match (gain {match.gain.value:.2f})."
    )


def _pattern_of(analysis: Analysis, carriers: Sequence[HeadResult]) -> str:
    if matching := [head for head in carriers if head.matches]:
        return _head(matching[0], analysis.counting_of(matching[0]))
    gains = [gain.value for head in carriers for gain in head.gains if gain is not None]
    if not gains:
        return "The pattern is not measurable: on random tokens, attention stays near the start."
    if min(gains) <= -MATCH_THRESHOLD:
        return f"Its attention avoids the matches (gain {min(gains):.2f}), which tells it as much."
    return f"It is no induction pattern: the highest gain at any lag is {max(gains):z.2f}."


def _negative_image(image: NegativeImage, carriers: CarriersResult) -> list[str]:
    filled, control = image.filled, image.control
    hole = "the previous one" if filled.lag == 1 else f"the one at lag {filled.lag}"
    return [
        "This is the induction circuit in negative image, so no head has the usual pattern.",
        f"{_subject(image.heads, 'averages', 'average')} the recent tokens, except {hole}.",
        f"{_subject(carriers.heads, 'avoids', 'avoid')} the keys whose average is like the current "
        "token, which leaves more attention for those where the skipped token matches.",
        f"With the hole at lag {filled.lag} filled, the model is closest to {filled.closest} (loss "
        f"{filled.loss_increase.value:+z.3f} nats); with a new hole at lag {control.lag}, it stays "
        f"closest to {control.closest} ({control.loss_increase.value:+z.3f}).",
    ]


def _doubts(analysis: Analysis, result: InductionResult) -> list[str]:
    circuit, carriers, doubts = analysis.insides.circuit, analysis.insides.carriers, []
    found, best = analysis.algorithm, result.best
    counted = set(found.lags or ()) if found.kind == "counts" else set()
    is_carried = carriers is not None and bool(carriers.heads)
    if counted and not is_carried and not any(counted <= {*head.matches} for head in result):
        doubts.append(
            f"Behaviour and mechanism disagree: the model counts at order {found.order}, but no "
            "head was found that matches those tokens or carries the counts."
        )
    if best and not counted:
        doubts.append(
            "A head has an induction pattern, but on fresh chains the model does not count what "
            "follows a context."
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
    tested = "" if head.ablation is None else f"; without it the model {_outcome(head.ablation)}"
    return f"Head {head.name} {_role(head, counting)}{tested}."


def _role(head: HeadResult, counting: HeadCounting | None) -> str:
    gains = ", ".join(f"{gain.value:z.2f}" for lag in head.matches if (gain := head.gains[lag - 1]))
    if head.order and len(head.matches) == head.order:
        role = (
            f"has an order-{head.order} induction pattern (match gain {gains}, where 1 is perfect)"
        )
    elif head.matches:
        role = (
            f"matches the context at lag {series(head.matches)} (gain {gains}; order {head.order})"
        )
    elif head.reads:
        share = sum(head.lags.attention[lag] for lag in head.reads)
        back = "the previous token" if [*head.reads] == [1] else name_lags(head.reads)
        role = f"looks at {back}"
        role += f" ({share:.0%} of its attention)"
        role += f" and skips {name_lags(head.skips)}" if head.skips else ""
    elif head.gains[0] is None:
        role = "attends almost only to the first token, so what it matches is not measurable"
    else:
        role = "matches nothing and spreads its attention"
    if counting is not None:
        role += _MECHANISMS[counting.mechanism] + ("" if counting.certain else " (uncertain)")
    return role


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
    if not circuit.minimal:
        # An edge is named only if cutting it alone clearly does harm.
        harm = {
            edge: circuit.increase[str(edge)] for edge in edges if str(edge) in circuit.increase
        }
        clear = [edge for edge, increase in harm.items() if increase.low > 0]
        edges = sorted(clear, key=lambda edge: -harm[edge].value)[:DESCRIBED_HEADS]
    fed: dict[tuple[Part, Part], list[str]] = {}
    for edge in edges:
        fed.setdefault((edge.sender, edge.receiver), []).append(CHANNELS[edge.channel])
    said = [
        f"{str(sender).capitalize()} feeds the {series(channels)} of {receiver}."
        for (sender, receiver), channels in (fed if len(fed) <= DESCRIBED_HEADS else {}).items()
    ]
    said.append(f"With only {named} left (the circuit), it is {distance}.")
    if not circuit.minimal:
        said.append("It is too large to prune one member at a time, so a part of it may do.")
    for head, others in list(circuit.backups.items())[:1]:
        names = series([Part("head", *other) for other in others], "or")
        said.append(f"{names.capitalize()} could replace {Part('head', *head)}.")
    return said
