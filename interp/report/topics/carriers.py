"""Which heads carry the counts to the query, whatever their patterns look like."""

from collections.abc import Sequence
from typing import Any

from interp.analysis import Analysis, mechanism
from interp.report import head_sentences
from interp.report.formats import NONE, fraction, nats
from interp.report.layout import Item, Table
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Topic
from probes.core import Head, series
from probes.heads import MATCH_THRESHOLD, CarriersResult, HeadResult, NegativeImage, ShiftedMatch


def without_pattern(analysis: Analysis) -> list[str]:
    """Sentences on carriers that are no induction heads. With no such carriers, there are none."""
    induction = analysis[mechanism.induction]
    found = analysis.get(mechanism.carriers)
    if found is None or not found.heads or any(induction[head].order for head in found.heads):
        return []
    if found.negative_image is not None and found.negative_image.confirmed:
        return [_carried(found), *_negative_image(found.negative_image, found)]
    if found.shifted:
        pattern = _shifted(found.shifted)
    else:
        pattern = _pattern(analysis, [induction[head] for head in found.heads])
    return [_carried(found), pattern, *head_sentences.other_heads(analysis, found.heads)]


def _answer(analysis: Analysis) -> Answer:
    found = analysis[mechanism.carriers]
    if not found.heads:
        return Answer([])
    return Answer(without_pattern(analysis) or [_carried(found)], brief=brief(found))


def brief(found: CarriersResult) -> str:
    """As in "Head 1.0 carries the order-1 counts."."""
    return f"{_subject(found.heads, 'carries', 'carry')} the order-{found.order} counts."


def _subject(heads: Sequence[Head], one: str, several: str) -> str:
    """As in "Heads 1.0 and 1.2 carry"."""
    if len(heads) == 1:
        return f"Head {heads[0]} {one}"
    return f"Heads {series([str(head) for head in heads])} {several}"


def _carried(found: CarriersResult) -> str:
    share = float(found.restored or 0)
    restored = "all" if share >= 0.995 else f"{share:.0%}"
    return (
        f"{_subject(found.heads, 'carries', 'carry')} the order-{found.order} counts: "
        f"patching that output into another sequence brings {restored} of their effect."
    )


def _shifted(match: ShiftedMatch) -> str:
    places = "one place" if match.shift == 1 else f"{match.shift} places"
    return (
        f"Head {match.head} is a shifted induction head: it attends {places} "
        f"after the token that followed each match (gain {match.gain.value:.2f})."
    )


def _pattern(analysis: Analysis, heads: Sequence[HeadResult]) -> str:
    if matching := [head for head in heads if head.matches]:
        return head_sentences.described(analysis, matching[0])
    gains = [gain.value for head in heads for gain in head.gains if gain is not None]
    if not gains:
        return "The pattern is not measurable: attention stays near the start."
    if min(gains) <= -MATCH_THRESHOLD:
        return f"Its attention avoids the matches (gain {min(gains):.2f}), which tells it as much."
    return f"It is no induction pattern: the highest gain at any lag is {max(gains):z.2f}."


def _negative_image(image: NegativeImage, found: CarriersResult) -> list[str]:
    filled = image.filled
    control = image.control
    hole = "the previous one" if filled.lag == 1 else f"the one at lag {filled.lag}"
    return [
        "This is the induction circuit in negative image, so no head has the usual pattern.",
        f"{_subject(image.heads, 'averages', 'average')} the recent tokens, except {hole}.",
        f"{_subject(found.heads, 'avoids', 'avoid')} the keys whose average is like the current "
        "token, which leaves more attention for those where the skipped token matches.",
        f"With the hole at lag {filled.lag} filled, the model is closest to {filled.closest} (loss "
        f"{filled.loss_increase.value:+z.3f} nats); with a new hole at lag {control.lag}, it stays "
        f"closest to {control.closest} ({control.loss_increase.value:+z.3f}).",
    ]


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[mechanism.carriers]
    if not analysis[mechanism.induction].heads:
        return []
    items: list[Item] = []
    if found.shares:
        rows = [
            [str(head), found.carries(*head) or NONE, fraction(share)]
            for head, share in found.shares.items()
        ]
        caption = (
            "Two fresh chains differ only in their counts of this order. The share is how much of "
            "that difference comes back when this head's output at the last position is patched."
        )
        items.append(Table(["head", "carries counts of order", "share restored"], rows, caption))
    if found.negative_image is not None:
        items.append(_edits(found.negative_image))
    opening = "" if found.heads else "No head is said to carry counts. "
    return [*items, *(f"{opening}{note}" for note in found.notes)]


def _edits(image: NegativeImage) -> Table:
    edits = {"hole filled": image.filled, "control: a new hole": image.control}
    outcome = "confirmed" if image.confirmed else "not confirmed"
    return Table(
        ["attention pattern", "lag", "closest then", "loss increase, nats"],
        [[name, edit.lag, edit.closest, nats(edit.loss_increase)] for name, edit in edits.items()],
        "In a negative-image circuit, filling the hole costs the counts, and a new hole "
        f"elsewhere does not. Here that is {outcome}.",
    )


def _findings(analysis: Analysis) -> dict[str, Any]:
    result = analysis[mechanism.carriers]
    found = fields_of(result, without=["shares", "notes"])
    if result.shifted is not None:
        found["shifted"] = fields_of(result.shifted) | result.shifted.head._asdict()
    return found


TOPIC = Topic(
    name="carriers",
    title="Carriers",
    needs=[*head_sentences.ROLE_NEEDS, mechanism.counting],
    question=head_sentences.QUESTION,
    answer=_answer,
    section=_section,
    findings={"carriers": _findings},
)
