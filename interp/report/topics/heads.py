"""What each head matches and where it looks, and what the model does without it."""

from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour, history, mechanism, top_heads
from interp.figures import head_plots
from interp.figures.caps import DESCRIBED_HEADS, HEAD_PANELS, HEAD_ROWS, LAG_HISTORIES, NAMED_HEADS
from interp.figures.thumbnails import plots
from interp.report import head_sentences
from interp.report.formats import NONE, fraction, nats
from interp.report.head_sentences import outcome
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic, uncertain
from interp.report.topics import carriers
from probes.core import hedged, name_lags, series
from probes.heads import MATCH_THRESHOLD, Formation, HeadResult, InductionResult


def _answer(analysis: Analysis) -> Answer:
    if not analysis[mechanism.induction].heads:
        return Answer([mechanism.NO_HEADS])
    if said := carriers.without_pattern(analysis):
        return Answer(said, _doubts(analysis), carriers.brief(analysis[mechanism.carriers]))
    return Answer(_by_pattern(analysis), _doubts(analysis), _brief(analysis))


def _brief(analysis: Analysis) -> str:
    result = analysis[mechanism.induction]
    best = result.best
    if best is None:
        if any(head.gains[0] is None for head in result):
            return "No head that could be measured has an induction pattern."
        return "No head has an induction pattern."
    count = sum(head.order > 0 for head in result)
    if count == 1:
        said = f"Head {best.name} has an order-{best.order} induction pattern."
    else:
        whose = f"head {best.name}'s is of order {best.order}"
        said = f"{count} heads have an induction pattern; {whose}."
    return said if best.certain else uncertain(said)


def _picture(analysis: Analysis) -> Picture | None:
    result = analysis[mechanism.induction]
    return Picture(plots.match_gains(result), is_fallback=True) if result.heads else None


def _by_pattern(analysis: Analysis) -> list[str]:
    result = analysis[mechanism.induction]
    best = result.best
    others = head_sentences.other_heads(analysis, [best.id] if best else [])
    together = _together(result)
    details = [*others[:1], together] if together else others
    if best is None:
        if not others:
            details.append(_none_needed(result))
        return [_no_induction(result), *details]
    matters_alone = best.ablation is not None and best.ablation.changes_strategy
    if together and not matters_alone:
        matching = [head.name for head in result if head.matches]
        verb = "include" if len(matching) > NAMED_HEADS else "are"
        names = f"The matching heads {verb} {series(matching[:NAMED_HEADS])}."
        return [together, names, head_sentences.described(analysis, best)]
    said = [f"{head_sentences.does(analysis, best)}."]
    if best.ablation is not None:
        said.append(f"Without it the model {outcome(best.ablation)}.")
    return said + details


def _none_needed(result: InductionResult) -> str:
    cut = [head for head in result if head.ablation is not None]
    which = "any one head" if len(cut) == len(result.heads) else f"any of {len(cut)} likely heads"
    most = max(head.effect for head in cut)
    return (
        f"Cutting {which} leaves the closest strategy as it is, and changes the loss by "
        f"{most:+z.3f} nats at worst."
    )


def _together(result: InductionResult) -> str:
    """What cutting all the matching heads at once does; nothing unless there are several."""
    cut = result.together
    if cut is None:
        return ""
    said = f"{len(cut.parts)} heads match the context. Without them all, the model {outcome(cut)}"
    if result.control is not None:
        said += f"; without as many others it {outcome(result.control)}"
    return f"{said}."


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
    if unmeasured := [head for head in result if head.gains[0] is None]:
        return (
            f"No induction pattern was found, but {len(unmeasured)} of the heads could not be "
            "measured: they attend almost only to the first token."
        )
    return (
        f"No head has an induction pattern: the highest match gain is {gain:z.2f}, and one needs "
        f"{MATCH_THRESHOLD}."
    )


def _doubts(analysis: Analysis) -> list[str]:
    result = analysis[mechanism.induction]
    doubts = _against_behaviour(analysis)
    if result.best:
        cut = result.together or result.best.ablation
        if cut and cut.loss_increase.low <= 0:
            doubts.append(
                "Pattern and effect disagree: cutting what matches does not clearly raise the loss."
            )
    unsure = [head for head in result if not head.certain]
    for reason in dict.fromkeys(map(_why_unsure, unsure)):
        which = _named([head.name for head in unsure if _why_unsure(head) == reason])
        doubts.append(f"For {which}, {reason}.")
    return doubts


def _why_unsure(head: HeadResult) -> str:
    if None in head.gains:
        return "a gain could not be measured, so the order is not known"
    if len(head.gains) in head.matches:
        return "the last lag that was scored still matches, so the order may be higher"
    return f"a gain is too near {MATCH_THRESHOLD} to be sure of the order"


def _named(heads: list[str]) -> str:
    if len(heads) == 1:
        return f"head {heads[0]}"
    if len(heads) <= DESCRIBED_HEADS:
        return f"heads {series(heads)}"
    return f"{len(heads)} heads"


def _against_behaviour(analysis: Analysis) -> list[str]:
    result = analysis[mechanism.induction]
    verdict = analysis.get(behaviour.algorithm)
    if verdict is None:
        return []
    if not verdict.by_match:
        if result.best is None:
            return []
        if verdict.kind == "unexplained":
            return ["A head has an induction pattern, but no formula of counts fits the model."]
        return [
            "A head has an induction pattern, but on fresh chains the model does not count what "
            "follows a context."
        ]
    if not verdict.lags:
        if result.best is not None:
            return []
        return ["Behaviour and mechanism disagree: it copies by match, but has no induction head."]
    is_carried = any(head_sentences.carries(analysis, head.id) is not None for head in result)
    is_matched = any(set(verdict.lags) <= set(head.matches) for head in result)
    if is_carried or is_matched:
        return []
    return [
        f"Behaviour and mechanism disagree: the model {verdict.kind} at order {verdict.order}, "
        "but no head was found that matches those tokens or carries the counts."
    ]


def _section(analysis: Analysis) -> list[Item]:
    result = analysis[mechanism.induction]
    if not result.heads:
        return [mechanism.NO_HEADS]
    tables = [_each_head(result), _cut_together(result), _mechanisms(analysis), _usual(result)]
    return [*(table for table in tables if table.rows), *_figures(result), _over_training(analysis)]


def _each_head(result: InductionResult) -> Table:
    header = ["head", "order", "matches", "gain at lag 1", "reads", "skips", "growth per lag"]
    header += ["closest without it", "loss increase, nats"]
    caption = (
        "Matches are the lags at which a key's past must agree with the query's. Reads and "
        "skips are distances that the head favours or avoids, on random tokens. Growth is "
        "the factor by which its attention changes from one lag to the next. A pattern is only "
        "a hint: the last two columns test it, by cutting the head."
    )
    listed = _listed(result)
    if len(listed) < len(result.heads):
        caption += " The heads left out match nothing."
    if in_batch := [head.name for head in result if head.in_batch]:
        caption += (
            f" For {_named(in_batch)}, matches were planted in the batch's own sequences: random "
            "tokens lack something that is needed, such as a separator."
        )
    return Table(header, [_row(head) for head in listed], caption)


def _listed(result: InductionResult) -> list[HeadResult]:
    if len(result.heads) <= HEAD_ROWS:
        return list(result)
    return [head for head in result if head.matches or head.ablation]


def _usual(result: InductionResult) -> Table:
    return Table(
        ["head", "prefix matching", "copying"],
        [
            [head.name, fraction(head.prefix_matching), fraction(head.copying, "not measured")]
            for head in _listed(result)
        ],
        "The scores of Olsson et al. (2022), on repeated random tokens, for comparison with other "
        f"work. Chance gives {result.prefix_matching_null:.2f} and {result.copying_null:.2f}. "
        "No verdict rests on them: a head that looks a fixed distance back can score 1. "
        "Copying takes the head's weights and a direct path to the logits.",
    )


def _row(head: HeadResult) -> list[str]:
    lags = head.lags
    row = [
        head.name,
        hedged(head.order, head.certain),
        ", ".join(map(str, head.matches)) or NONE,
        fraction(head.gains[0], "not measurable"),
        name_lags(head.reads) if head.reads else NONE,
        name_lags(head.skips) if head.skips else NONE,
        f"{lags.ratio.value:.2f} (R² {lags.fit:.2f})" if lags.ratio else NONE,
    ]
    if head.ablation is None:
        return [*row, "not ablated", NONE]
    return [*row, head.ablation.closest, nats(head.ablation.loss_increase)]


def _cut_together(result: InductionResult) -> Table:
    groups = {"all that match": result.together, "control: as many others": result.control}
    return Table(
        ["heads cut together", "count", "closest without them", "loss increase, nats"],
        [
            [name, len(cut.parts), cut.closest, nats(cut.loss_increase)]
            for name, cut in groups.items()
            if cut is not None
        ],
        "Heads that stand in for each other show their effect only when cut together.",
    )


def _mechanisms(analysis: Analysis) -> Table:
    counting = analysis.get(mechanism.counting)
    examined = counting.heads if counting else ()
    return Table(
        ["head", "mechanism", "evenness", "recency", "logit effect"],
        [
            [
                str(each.id),
                hedged(each.mechanism, each.certain),
                *map(fraction, (each.evenness, each.recency, each.logit_effect)),
            ]
            for each in examined
        ],
        "A head that counts weighs its matches evenly (1), and raises the attended token's "
        "logit. One that copies puts all its weight on the latest match (recency 1).",
    )


def _figures(result: InductionResult) -> list[Item]:
    caption = (
        f"A bar above {MATCH_THRESHOLD} (dashed) means that the head seeks keys whose past "
        "agrees with the query's at that lag; an order-k head has such bars at lags 1 to k."
    )
    if any(None in head.gains for head in top_heads(result, HEAD_PANELS)):
        caption += " n/m is a gain that cannot be measured."
    draw = partial(head_plots.gains_plot, result)
    gains = chart("Gains by head and lag", draw, result.gains_frame(), caption)
    lags = chart(
        "Lag profiles",
        partial(head_plots.lags_plot, result),
        result.lags_frame(),
        "A bar is a head's mean attention at that distance back, on random tokens; uniform "
        "attention is dashed.",
    )
    if len(result.heads) <= HEAD_PANELS:
        return [gains, lags]
    return [_every_head(result), gains, lags]


def _every_head(result: InductionResult) -> Item:
    caption = f"The other figures show the {HEAD_PANELS} heads of most effect."
    if any(head.order for head in result):
        caption += " A number marks an induction head, and gives its order."
    if any(head.gains[0] is None for head in result):
        caption += " A dot is a gain that cannot be measured."
    return chart("Every head", partial(head_plots.gain_map, result), result.to_frame(), caption)


def _over_training(analysis: Analysis) -> Item:
    if len(analysis.steps) == 1:
        return "Lag profiles over training need at least two checkpoints."
    if skipped := analysis.skipped(history.timeline):
        return skipped.reason
    timeline = analysis[history.timeline]
    shown = top_heads(analysis[mechanism.induction], LAG_HISTORIES)
    frame = timeline.lags_frame()
    return chart(
        "Lag profiles over training",
        partial(head_plots.lag_history_plot, timeline, shown),
        frame[frame["head"].isin([head.name for head in shown])],
        "Each column is a checkpoint's lag profile, so a band that darkens is a head settling on "
        "that distance.",
    )


def _heads(analysis: Analysis) -> list[dict[str, Any]]:
    timeline = analysis.get(history.timeline)
    formed = {each.id: each for each in timeline.formations} if timeline else {}
    heads = analysis.get(mechanism.induction) or ()
    return [_head(analysis, head) | _formed(formed.get(head.id)) for head in heads]


def _formed(found: Formation | None) -> dict[str, float | None]:
    steps = (found.step, found.low, found.high) if found else (None, None, None)
    return dict(zip(("formed", "formed_low", "formed_high"), steps, strict=True))


def _head(analysis: Analysis, head: HeadResult) -> dict[str, Any]:
    counting = head_sentences.counting_of(analysis, head.id)
    return fields_of(head) | {
        "role": str(head_sentences.role(analysis, head.id)),
        "order": head.order,
        "matches": head.matches,
        "lags": head.lags.attention,
        "dominant_lag": head.lags.dominant,
        "reads": head.reads,
        "skips": head.skips,
        "lag_ratio": head.lags.ratio,
        "lag_fit": head.lags.fit,
        "carries": head_sentences.carries(analysis, head.id),
        "selects": head_sentences.selects(analysis, head.id),
        "counting": fields_of(counting, without=["layer", "head"]) if counting else None,
    }


def _matching_heads(analysis: Analysis) -> dict[str, Any]:
    result = analysis.get(mechanism.induction)
    if result is None:
        return {"ablation": None, "control": None}
    return {"ablation": result.together, "control": result.control}


TOPIC = Topic(
    name="heads",
    title="Heads",
    needs=[behaviour.algorithm, *head_sentences.ROLE_NEEDS, mechanism.counting, history.timeline],
    question=head_sentences.QUESTION,
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"heads": _heads, "matching_heads": _matching_heads},
)
