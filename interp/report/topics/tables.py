"""What the main heads seek and what they write, in terms of tokens."""

from functools import partial

from interp.analysis import Analysis, mechanism
from interp.figures import table_plots
from interp.report import head_sentences
from interp.report.layout import Item, chart
from interp.report.topic import Topic
from probes.heads import TokenTables


def _section(analysis: Analysis) -> list[Item]:
    tables = analysis[mechanism.token_tables]
    items: list[Item] = []
    if len(tables) < len(analysis[mechanism.induction].heads):
        items.append(f"These are for the {len(tables)} head(s) of most effect.")
    for each in tables:
        items.append(f"Head {each.id}: {head_sentences.role(analysis, each.id)}.")
        items += _figures(each)
    return items


def _figures(found: TokenTables) -> list[Item]:
    name = f"Head {found.id}"
    items: list[Item] = [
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


TOPIC = Topic(
    name="tables",
    title="QK and OV tables",
    needs=[mechanism.token_tables, *head_sentences.ROLE_NEEDS],
    section=_section,
)
