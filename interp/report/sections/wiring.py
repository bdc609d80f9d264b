"""Sections on how the parts work together: the circuit, and the heads' tables."""

from functools import partial

from interp.analysis import Analysis
from interp.figures import table_plots
from interp.figures.circuit_diagram import circuit_diagram
from interp.figures.faithfulness_plot import faithfulness_plot
from interp.report.formats import nats
from interp.report.layout import Item, Section, Table, chart
from interp.report.sentences.heads import short_role
from probes.heads import TokenTables


def circuit(analysis: Analysis) -> Section:
    found = analysis.insides.circuit
    if found is None:
        return Section("circuit", "Circuit", [analysis.why_left_out("circuit")])
    summary = (
        f"With all else replaced by its mean, the circuit is {nats(found.faithfulness)} nats from "
        f"the model and closest to {found.strategy.closest}. The null, with no head or MLP at all, "
        f"is {nats(found.empty)} nats from it."
    )
    if not (found.heads or found.mlps):
        return Section("circuit", "Circuit", [f"The circuit is empty. {summary}"])
    shown = ""
    if not found.minimal:
        summary += (
            f" It has {len(found.heads)} heads, {len(found.mlps)} MLPs and {len(found.edges):,} "
            "edges. That is too many to try one at a time, so some of them may not be needed."
        )
        shown = " Only the strongest heads, and edges from a head to keys, are shown."
    roles = {
        f"head {head.name}": short_role(head, analysis.carries(head))
        for head in analysis.insides.induction or ()
    }
    has_arrows = any(str(edge) in found.without for edge in found.edges)
    arrows = " An arrow is an input to a head that must also be kept." if has_arrows else ""
    diagram = chart(
        "The circuit",
        partial(circuit_diagram, found, roles=roles),
        found.to_frame(),
        "Read upwards: every box reads the tokens and writes to the logits through the residual "
        f"stream.{arrows}{shown}",
    )
    sizes = chart(
        "Faithfulness by size",
        partial(faithfulness_plot, found),
        found.sizes_frame(),
        "The circuit's heads and MLPs are added first, with all their edges; the null adds as many "
        "at random. The dashed line is the tolerance.",
    )
    members = Table(
        ["member", "KL without it, nats", "increase, nats"],
        [
            [name.replace("->", "→"), nats(kl), nats(found.increase[name])]
            for name, kl in found.without.items()
        ],
        f"KL(model ‖ circuit), against a tolerance of {found.tolerance:.3f} nats.{shown}",
    )
    return Section("circuit", "Circuit", [summary, diagram, sizes, members])


def tables(analysis: Analysis) -> Section:
    title, found, heads = "QK and OV tables", analysis.insides.tables, analysis.insides.induction
    if found is None or heads is None:
        return Section("tables", title, [analysis.why_left_out("table of tokens")])
    if not found:
        return Section("tables", title, ["The model has no attention heads."])
    items: list[Item] = []
    for each in found:
        head = heads[each.layer, each.head]
        items += _of_head(each, short_role(head, analysis.carries(head)))
    if len(found) < len(heads.heads):
        items.insert(0, f"These are for the {len(found)} head(s) of most effect.")
    return Section("tables", title, items)


def _of_head(found: TokenTables, role: str) -> list[Item]:
    name = f"Head {found.layer}.{found.head}"
    items: list[Item] = [
        f"{name}: {role}.",
        chart(
            f"{name}: what it seeks (QK)",
            partial(table_plots.qk_plot, found),
            found.qk,
            "Purple draws the query's own token to a key; an induction head of any order has a "
            "purple diagonal one place before the key.",
        ),
        chart(
            f"{name}: what it writes (OV)",
            partial(table_plots.ov_plot, found),
            found.ov,
            "Purple raises a logit, so a purple diagonal means that the head predicts the token "
            "that it attends to.",
        ),
    ]
    if found.qk_relative is not None:
        caption = (
            "The score that distance alone adds: a purple column is a lag that the head seeks."
        )
        draw = partial(table_plots.qk_relative_plot, found.qk_relative)
        items.append(chart(f"{name}: QK by lag", draw, found.qk_relative, caption))
    if found.ov_relative is not None:
        caption = "How attending at a distance moves each logit, whatever token is there."
        draw = partial(table_plots.ov_relative_plot, found.ov_relative)
        items.append(chart(f"{name}: OV by lag", draw, found.ov_relative, caption))
    return items
