"""For a counter that has no attention: whether a hidden state holds its counts, and uses them."""

from functools import partial
from typing import Any

from interp.analysis import Analysis, behaviour, hidden, steering
from interp.figures.counts_plot import counts_plot
from interp.figures.thumbnails import plots
from interp.report.formats import fraction
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic
from interp.report.topics import steering as steering_topic
from probes.core import name_lags, series
from probes.readouts import ALL_SITES, MIN_LEAD, CountsResult


def _answer(analysis: Analysis) -> Answer:
    found = analysis[hidden.counts]
    best = found.best
    details = [
        f"From {best.site}, the rows of the contexts that are not the current one are read with a "
        f"held-out R² of {best.r2:z.2f}.",
        f"Its nulls together give {best.together.value:z.2f}.",
    ]
    built_in = [name for name in _sites_with(found, "nothing more") if _is_built_in(found, name)]
    if built_in:
        details.append(
            f"They can be read from {series(built_in)} about as well with the weights shuffled."
        )
    memory = analysis[behaviour.algorithm].memory
    if found.verdict != "held" and memory and memory.value < found.positions[1]:
        details.append(
            f"These are the counts of all the tokens so far, and the model counts only about "
            f"{memory.value:.0f}."
        )
    if steered := analysis.get(steering.along_counts):
        details += steering_topic.sentences(steered)
    return Answer.of_verdict(found, _headline(found), details)


def _sites_with(found: CountsResult, verdict: str) -> list[str]:
    names = (name for name, each in found.sites.items() if each.verdict == verdict)
    return [name for name in names if name != ALL_SITES]


def _is_built_in(found: CountsResult, name: str) -> bool:
    site = found.sites[name]
    return site.shuffled is not None and site.r2.value - site.shuffled.value < MIN_LEAD


def _headline(found: CountsResult) -> str:
    if found.verdict == "weak":
        return "Less than half of its table of counts can be read linearly from its hidden states."
    if found.verdict == "nothing more":
        return "The counts can be read, but that shows nothing more: the nulls do about as well."
    if found.best.site == ALL_SITES:
        return "It holds the table of counts, spread over several sites."
    return f"It holds the table of counts, in {series(_sites_with(found, 'held'))}."


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[hidden.counts]
    first, stop = found.positions
    nulls = ", ".join(f"{name} {r2.value:z.2f}" for name, r2 in found.nulls.items())
    items: list[Item] = [
        chart(
            "The counts at each site",
            partial(counts_plot, found),
            found.to_frame(),
            f"A context is the tokens at {name_lags(found.lags)}. The current context's row is the "
            "prediction, so only the other rows are read, on independent tokens, at positions "
            f"{first} to {stop - 1}.",
            is_half=False,
        ),
        Table(
            ["site", "verdict", "held-out R²", "shuffled weights", "nulls together"],
            [
                [name, each.verdict, *map(fraction, (each.r2, each.shuffled, each.together))]
                for name, each in found.sites.items()
            ],
            f"A site holds the counts if its R² is at least a half, and {MIN_LEAD} above that of "
            f"its nulls together. Alone, the other nulls give: {nulls}.",
        ),
    ]
    if skipped := analysis.skipped(steering.along_counts):
        return [*items, f"Whether the counts are used was not measured. {skipped.reason}"]
    return [*items, *steering_topic.items(analysis[steering.along_counts])]


def _findings(analysis: Analysis) -> dict[str, Any]:
    found = analysis[hidden.counts]
    steered = analysis.get(steering.along_counts)
    return fields_of(found) | {"sites": list(found.sites.values()), "steering": steered}


TOPIC = Topic(
    name="counts",
    title="Counts",
    needs=[hidden.counts, steering.along_counts, behaviour.algorithm],
    question="Where does it keep its counts?",
    answer=_answer,
    picture=lambda analysis: Picture(plots.counts(analysis[hidden.counts])),
    section=_section,
    findings={"counts": _findings},
)
