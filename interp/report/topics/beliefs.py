"""Whether the source's beliefs can be read from the model: its hidden state, or its kernel."""

from functools import partial
from typing import Any

import pandas as pd

from interp.analysis import Analysis, hidden
from interp.figures import belief_plots
from interp.figures.caps import NAMED_GROUPS
from interp.figures.counts_plot import counts_plot
from interp.figures.thumbnails import plots
from interp.figures.thumbnails.sketch import FAINT
from interp.report.formats import fraction
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic
from probes.core import MeanKernel, hedged
from probes.readouts import (
    NEXT_TOKEN,
    NOTHING_LEFT,
    PAST_TOKENS,
    SHUFFLED,
    BeliefsResult,
    CountsResult,
)

_BRIEFLY = {
    "more": "Yes, and more than the nulls explain.",
    "nothing more": "They can be read, but the nulls do about as well.",
    "weak": "Less than half of them can be read.",
}


def _last(analysis: Analysis) -> BeliefsResult:
    was_requested = hidden.kernel_belief in analysis.results
    if was_requested and isinstance(analysis.batch.belief_function, MeanKernel):
        return analysis[hidden.kernel_belief]
    last = analysis[hidden.beliefs][analysis.steps[-1]]
    assert last is not None
    return last


def _answer(analysis: Analysis) -> Answer:
    found = _last(analysis)
    if found.counts is not None:
        return _kernel_answer(found, found.counts)
    nulls = {name: f"{r2.value:z.3f}" for name, r2 in found.nulls.items()}
    details = [
        f"From all layers, the held-out R² is {found.r2:z.4f}.",
        f"From the next-token law alone it is {nulls[NEXT_TOKEN]}, from the past tokens "
        f"{nulls[PAST_TOKENS]}, and from this model with its weights shuffled {nulls[SHUFFLED]}.",
    ]
    if found.excess is not None:
        details.append(
            "One fit from all three, which adds the law's logits and a copy of the law for each "
            f"current token, gives {found.together.value:z.3f}."
        )
    if found.parts:
        details += ["That is the joint belief over the part and its state.", *_of_parts(found)]
    return Answer.of_verdict(found, _headline(found), details, _BRIEFLY[found.verdict])


def _picture(analysis: Analysis) -> Picture:
    found = _last(analysis)
    if found.counts is not None:
        return Picture(plots.counts(found.counts))
    bars = [plots.Bar("this model", found.r2.value)]
    bars += [plots.Bar(name, r2.value, FAINT) for name, r2 in found.nulls.items()]
    return Picture(plots.bars("R² of the belief, read from", bars, spec="z.3f"))


def _of_parts(found: BeliefsResult) -> list[str]:
    read = [(name, each) for name, each in found.parts.items() if each is not None]
    return [
        f"For the {name}, R² is {each.r2.value:z.3f} against {each.together.value:z.3f} from the "
        f"nulls: {hedged(each.verdict, each.certain)}."
        for name, each in read[:NAMED_GROUPS]
    ]


def _kernel_answer(found: BeliefsResult, counts: CountsResult) -> Answer:
    headlines = {
        "more": "It holds rows of the kernel that its prediction does not need.",
        "nothing more": "The kernel can be read, but the nulls do about as well.",
        "weak": "Beyond the current row, less than half of the kernel can be read linearly.",
    }
    best = counts.best
    details = [
        f"The belief is the kernel's posterior mean, and its held-out R² is {found.r2:z.2f}.",
        f"On independent tokens, the rows of the other contexts are read from {best.site} with "
        f"{best.r2:z.2f}, and from the nulls with {best.together.value:z.2f}.",
    ]
    return Answer.of_verdict(found, headlines[found.verdict], details)


def _headline(found: BeliefsResult) -> str:
    if found.verdict == "more":
        return "It holds more of the belief than the next-token law and random weights give."
    if found.verdict == "weak":
        return "Less than half of the belief can be read linearly from it."
    if found.nulls[NEXT_TOKEN].value >= 1 - NOTHING_LEFT:
        return "The belief can be read, but that shows nothing more: the next-token law fixes it."
    return "The belief can be read, but that shows nothing more: the nulls do about as well."


def _section(analysis: Analysis) -> list[Item]:
    last = _last(analysis)
    picture = chart(
        "True and decoded beliefs",
        partial(belief_plots.simplex_plot, last),
        belief_plots.beliefs_frame(last),
        "A point is the belief after some held-out tokens, and has its true belief's colour in "
        f"both panels. {belief_plots.how_drawn(last)}",
        is_half=False,
    )
    if last.counts is not None:
        return [picture, _other_rows(last.counts)]
    return [picture, *_readouts(last), *_parts_table(last), *_over_training(analysis)]


def _other_rows(counts: CountsResult) -> Item:
    return chart(
        "The other rows at each site",
        partial(counts_plot, counts),
        counts.to_frame(),
        "The current context's row is the prediction, and on a chain's own tokens the frequencies "
        "give away much of the rest. So the verdict is on the other rows, on independent tokens.",
    )


def _readouts(last: BeliefsResult) -> list[Item]:
    frame = last.to_frame()
    return [
        chart(
            "Read-outs and their nulls",
            partial(belief_plots.readouts_plot, last),
            frame,
            "The read-out shows something only where all layers beat all nulls.",
        ),
        Table(
            ["read from", "held-out R²"],
            [
                [row["from"], f"{row.r2:z.4f} [{row.r2_low:z.4f}, {row.r2_high:z.4f}]"]
                for _, row in frame.iterrows()
            ],
            "Over every position. Share of what the nulls leave that the model explains: "
            f"{fraction(last.excess, 'they leave none')}.",
        ),
    ]


def _parts_table(last: BeliefsResult) -> list[Item]:
    if not last.parts:
        return []
    rows = []
    for name, each in {"joint": last, **last.parts}.items():
        if each is None:
            rows.append([name, "constant, or too rare to read", "", ""])
        else:
            scores = [f"{each.r2:z.3f}", f"{each.together:z.3f}"]
            rows.append([name, hedged(each.verdict, each.certain), *scores])
    caption = (
        "Each has its own read-out from all layers. For the state in a part, a token counts as "
        "much as that part is probable there."
    )
    return [Table(["belief", "verdict", "held-out R²", "all nulls"], rows, caption)]


def _over_training(analysis: Analysis) -> list[Item]:
    tried = analysis.get(hidden.beliefs) or {}
    by_step = {step: each for step, each in tried.items() if each is not None}
    items: list[Item] = [
        f"At step {step:,}, no site passes the checks." for step in tried if step not in by_step
    ]
    if len(by_step) <= 1:
        return items
    over_training = chart(
        "Decoded beliefs over training",
        partial(belief_plots.simplex_strip, by_step),
        pd.concat(each.to_frame().assign(step=step) for step, each in by_step.items()),
        "Each checkpoint has its own read-out. Even untrained weights give a likeness.",
        is_half=False,
    )
    return [*items, over_training]


def _findings_of(found: BeliefsResult) -> dict[str, Any]:
    parts = {name: each and _findings_of(each) for name, each in found.parts.items()}
    findings = fields_of(found) | {"null": found.null, "parts": parts}
    if found.counts is not None:
        findings["counts"] = fields_of(found.counts) | {"sites": list(found.counts.sites.values())}
    return findings


TOPIC = Topic(
    name="beliefs",
    title="Beliefs",
    needs=[hidden.beliefs],
    on_request=[hidden.kernel_belief],
    question="Does it hold the source's beliefs?",
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"beliefs": lambda analysis: _findings_of(_last(analysis))},
)
