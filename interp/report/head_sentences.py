"""How the topics on heads speak of one head, and of what cutting it does."""

from collections.abc import Collection

from interp.analysis import Analysis, grouping, mechanism
from interp.figures.caps import DESCRIBED_HEADS
from interp.report.formats import bare_nats
from probes.causal import AblationResult
from probes.core import MIN_LOSS_GAIN, Head, Label, hedged, name_lags, series
from probes.heads import HeadCounting, HeadResult, Role, role_of

QUESTION = "Through which heads?"

ROLE_NEEDS = (mechanism.induction, mechanism.carriers, grouping.selection)
"""What `role` reads. The sentences read `mechanism.counting` too."""

_MECHANISMS = {
    "counts": "and counts its matches",
    "copies": "but copies the latest match instead of counting",
    "selects": "but weighs its matches unevenly",
    "inert": "but what it attends to does not reach the logits",
    "suppresses": "but lowers the logit of what it attends to",
    "unknown": "with too few repeated matches to tell counting from copying",
}


def carries(analysis: Analysis, head: Head) -> int | None:
    """The order of the counts that the head was found to carry."""
    carriers = analysis.get(mechanism.carriers)
    return None if carriers is None else carriers.carries(*head)


def selects(analysis: Analysis, head: Head) -> tuple[Label, ...] | None:
    """The values of what the source hides among which the head was found to select."""
    selection = analysis.get(grouping.selection)
    return None if selection is None else selection[head].selects


def role(analysis: Analysis, head: Head) -> Role:
    """The head's role, by its pattern, by what it carries and by what it selects among."""
    selection = analysis.get(grouping.selection)
    among = selection.among(head) if selection else None
    return role_of(analysis[mechanism.induction][head], carries(analysis, head), among)


def counting_of(analysis: Analysis, head: Head) -> HeadCounting | None:
    """Whether the head counts or copies, if it was examined."""
    counting = analysis.get(mechanism.counting)
    examined = counting.heads if counting else ()
    return next((each for each in examined if each.id == head), None)


def outcome(cut: AblationResult) -> str:
    """As in "is closest to unigram (loss +0.120 nats)"."""
    verb = "is" if cut.changes_strategy else "stays"
    cost = f"loss {cut.loss_increase.value:+z.3f} nats"
    if not cut.changes_strategy:
        cost += _wider_gap(cut)
    return f"{verb} closest to {cut.closest} ({cost})"


def _wider_gap(cut: AblationResult) -> str:
    """A strategy can stay the closest while the model moves far from it. If so, say how far."""
    before = cut.before.bayes_gap
    after = cut.after.bayes_gap
    if before is None or after is None or after.low < 2 * before.high + MIN_LOSS_GAIN:
        return ""
    return f", and its KL from the Bayes law goes from {bare_nats(before)} to {bare_nats(after)}"


def does(analysis: Analysis, head: HeadResult) -> str:
    """As in "Head 0.0 looks at the previous token (98% of its attention)"."""
    said = f"Head {head.name} {_in_words(role(analysis, head.id), head)}"
    counting = counting_of(analysis, head.id)
    if counting is None:
        return said
    return hedged(f"{said} {_MECHANISMS[counting.mechanism]}", counting.certain)


def described(analysis: Analysis, head: HeadResult) -> str:
    """A sentence on what the head does, and on what the model does without it."""
    if head.ablation is None:
        return f"{does(analysis, head)}."
    return f"{does(analysis, head)}; without it the model {outcome(head.ablation)}."


def other_heads(analysis: Analysis, told: Collection[Head]) -> list[str]:
    """Sentences on the few heads of most effect that match or matter, but for those `told` of."""
    others = [
        head
        for head in analysis[mechanism.induction]
        if head.id not in told
        and head.ablation is not None
        and (head.matches or head.is_needed or head.ablation.changes_strategy)
    ]
    others.sort(key=lambda head: -head.effect)
    return [described(analysis, head) for head in others[: DESCRIBED_HEADS - 1]]


def _in_words(role: Role, head: HeadResult) -> str:
    gains = ", ".join(f"{float(head.gains[lag - 1] or 0):z.2f}" for lag in head.matches)
    match role.kind:
        case "induction" if role.lags == head.matches:
            return (
                f"has an order-{role.order} induction pattern "
                f"(match gain {gains}, where 1 is perfect)"
            )
        case "induction" | "match":
            lags = series(head.matches)
            return f"matches the context at lag {lags} (gain {gains}; order {head.order})"
        case "reads" | "skips":
            return _looks_at(head)
        case "carrier" | "selects":
            return str(role)
        case "unmeasured":
            return "attends almost only to the first token, so what it matches is not measurable"
    return "matches nothing and spreads its attention"


def _looks_at(head: HeadResult) -> str:
    share = sum(head.lags.attention[lag] for lag in head.reads)
    where = "the previous token" if list(head.reads) == [1] else name_lags(head.reads)
    said = f"looks at {where} ({share:.0%} of its attention)"
    return f"{said} and skips {name_lags(head.skips)}" if head.skips else said
