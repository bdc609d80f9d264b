"""The fewest heads, MLPs and edges that still behave as the model does."""

from collections import defaultdict
from functools import partial
from typing import Any

from interp.analysis import Analysis, mechanism
from interp.figures.caps import DESCRIBED_HEADS
from interp.figures.circuit_diagram import CHANNELS, circuit_diagram
from interp.figures.faithfulness_plot import faithfulness_plot
from interp.figures.thumbnails import diagrams
from interp.report import head_sentences
from interp.report.formats import nats
from interp.report.layout import Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic
from probes.causal import CircuitResult
from probes.core import series


def _answer(analysis: Analysis) -> Answer:
    found = analysis[mechanism.circuit]
    doubts = []
    if not found.faithful:
        doubts.append(
            f"On held-out sequences the circuit misses its tolerance, {found.tolerance:.3f}."
        )
    return Answer(_sentences(found), doubts)


def _picture(analysis: Analysis) -> Picture:
    return Picture(diagrams.circuit(analysis[mechanism.circuit], _roles(analysis)))


def _roles(analysis: Analysis) -> dict[str, str]:
    heads = analysis.get(mechanism.induction) or ()
    return {f"head {head.id}": str(head_sentences.role(analysis, head.id)) for head in heads}


def _sentences(found: CircuitResult) -> list[str]:
    members = [f"head {head}" for head in found.heads] + [f"MLP {layer}" for layer in found.mlps]
    distance = f"{found.faithfulness.value:.3f} nats from the whole model"
    if not members:
        return [f"The circuit is empty: the embedding and skip paths alone are {distance}."]
    named = series(members)
    if len(members) > 2 * DESCRIBED_HEADS:
        named = f"{len(members)} of the {len(found.ranking)} heads and MLPs"
    left = f"only {named} left{_cut_edges(found)}"
    said = [*_feeds(found), f"The circuit, with {left}, is {distance}."]
    if not found.minimal:
        said.append("It is too large to prune one member at a time, so a part of it may do.")
    if found.backups:
        head, others = next(iter(found.backups.items()))
        names = series([f"head {other}" for other in others], "or")
        said.append(f"{names.capitalize()} could replace head {head}.")
    return said


def _cut_edges(found: CircuitResult) -> str:
    if not found.cut_edges:
        return ""
    every = found.cut_edges + len(found.edges)
    return f" and {found.cut_edges:,} of the {every:,} edges between them cut"


def _feeds(found: CircuitResult) -> list[str]:
    """Sentences on the edges between heads, if those are few."""
    edges = [edge for edge in found.edges if edge.sender.kind == "head"]
    if not found.minimal:
        # An edge is named only if cutting it alone clearly does harm.
        tested = [edge for edge in edges if str(edge) in found.increase]
        harmful = [edge for edge in tested if found.increase[str(edge)].low > 0]
        harmful.sort(key=lambda edge: -found.increase[str(edge)].value)
        edges = harmful[:DESCRIBED_HEADS]
    inputs = defaultdict(list)
    for edge in edges:
        inputs[edge.sender, edge.receiver].append(CHANNELS[edge.channel])
    if len(inputs) > DESCRIBED_HEADS:
        return []
    return [
        f"{str(sender).capitalize()} feeds the {series(channels)} of {receiver}."
        for (sender, receiver), channels in inputs.items()
    ]


def _section(analysis: Analysis) -> list[Item]:
    found = analysis[mechanism.circuit]
    summary = (
        f"With all else replaced by its mean, the circuit is {nats(found.faithfulness)} nats from "
        f"the model and closest to {found.strategy.closest}. The null, with no head or MLP at all, "
        f"is {nats(found.empty)} nats from it."
    )
    if not (found.heads or found.mlps):
        return [f"The circuit is empty. {summary}"]
    shown = ""
    if not found.minimal:
        summary += (
            f" It has {len(found.heads)} heads, {len(found.mlps)} MLPs and {len(found.edges):,} "
            "edges. That is too many to try one at a time, so some of them may not be needed."
        )
        shown = " Only the strongest heads, and edges from a head to keys, are shown."
    sizes = chart(
        "Faithfulness by size",
        partial(faithfulness_plot, found),
        found.sizes_frame(),
        "The black dot is the circuit itself, with only the edges that it keeps. The curves cut "
        "no edge, and use fewer sequences: one adds the circuit's heads and MLPs first, and the "
        "null adds as many at random. The dashed line is the tolerance.",
    )
    members = Table(
        ["member", "KL without it, nats", "increase, nats"],
        [
            [name.replace("->", "→"), nats(kl), nats(found.increase[name])]
            for name, kl in found.without.items()
        ],
        f"KL(model ‖ circuit), against a tolerance of {found.tolerance:.3f} nats.{shown}",
    )
    return [summary, _diagram(analysis, shown), sizes, members]


def _diagram(analysis: Analysis, shown: str) -> Item:
    found = analysis[mechanism.circuit]
    caption = (
        "Read upwards: every box reads the tokens and writes to the logits through the residual "
        "stream."
    )
    if any(str(edge) in found.without for edge in found.edges):
        # Only in a minimal circuit is each edge known to be needed.
        kept = "must also be kept" if found.minimal else "the circuit keeps"
        caption += f" An arrow is an input to a head that {kept}."
    draw = partial(circuit_diagram, found, roles=_roles(analysis))
    return chart("The circuit", draw, found.to_frame(), caption + shown)


def _findings(analysis: Analysis) -> dict[str, Any]:
    found = analysis[mechanism.circuit]
    heads = [head._asdict() | {"backups": found.backups.get(head, ())} for head in found.heads]
    edges = [
        {"from": str(edge.sender), "to": str(edge.receiver), "input": edge.channel}
        for edge in found.edges
    ]
    return fields_of(found, without=["backups", "without", "strategy"]) | {
        "heads": heads,
        "edges": edges,
        "faithful": found.faithful,
        "closest": found.strategy.closest,
    }


TOPIC = Topic(
    name="circuit",
    title="Circuit",
    needs=[mechanism.circuit, *head_sentences.ROLE_NEEDS],
    question=head_sentences.QUESTION,
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"circuit": _findings},
)
