"""Sections on the heads: what they match, where they look, and their attention itself."""

from functools import partial
from typing import Any

from interp.analysis import CARRIERS, Analysis, top_heads
from interp.figures import head_plots
from interp.figures.attention_still import attention_svg, attention_table
from interp.figures.attention_view import attention_iframe
from interp.figures.caps import HEAD_PANELS, HEAD_ROWS, LAG_HISTORIES
from interp.report.formats import NONE, fraction, nats
from interp.report.layout import Figure, Item, Section, Table, chart, downloads
from probes.core import name_lags
from probes.heads import MATCH_THRESHOLD, HeadResult, InductionResult

_NO_HEADS = "The model has no attention heads."


def heads(analysis: Analysis) -> Section:
    result = analysis.insides.induction
    if result is None or not result.heads:
        return Section("heads", "Heads", [_NO_HEADS])
    items = [
        *_tables(analysis, result),
        *_carriers(analysis),
        *_figures(result),
        _history(analysis, result),
    ]
    return Section("heads", "Heads", items)


def _row(head: HeadResult) -> list[Any]:
    lags, cut = head.lags, head.ablation
    return [
        head.name,
        f"{head.order}{'' if head.certain else ' (uncertain)'}",
        ", ".join(map(str, head.matches)) or NONE,
        fraction(head.gains[0], "not measurable"),
        name_lags(head.reads) if head.reads else NONE,
        name_lags(head.skips) if head.skips else NONE,
        NONE if lags.ratio is None else f"{lags.ratio.value:.2f} (R² {lags.fit:.2f})",
        *(["not ablated", NONE] if cut is None else [cut.closest, nats(cut.loss_increase)]),
    ]


def _tables(analysis: Analysis, result: InductionResult) -> list[Item]:
    counting = analysis.insides.counting
    listed = [h for h in result if len(result.heads) <= HEAD_ROWS or h.matches or h.ablation]
    rest = "" if len(listed) == len(result.heads) else " The heads left out match nothing."
    header = ["head", "order", "matches", "gain at lag 1", "reads", "skips", "growth per lag"]
    groups = {"all that match": result.together, "control: as many others": result.control}
    tables = [
        Table(
            [*header, "closest without it", "loss increase, nats"],
            list(map(_row, listed)),
            "Matches are the lags at which a key's past must agree with the query's. Reads and "
            "skips are distances that the head favours or avoids, whatever the tokens. Growth is "
            "the factor by which its attention changes from one lag to the next. A pattern is only "
            f"a hint: the last two columns test it, by cutting the head.{rest}",
        ),
        Table(
            ["heads cut together", "count", "closest without them", "loss increase, nats"],
            [
                [name, len(cut.parts), cut.closest, nats(cut.loss_increase)]
                for name, cut in groups.items()
                if cut is not None
            ],
            "Heads that stand in for each other show their effect only when cut together.",
        ),
        Table(
            ["head", "mechanism", "evenness", "recency", "logit effect"],
            [
                [
                    f"{each.layer}.{each.head}",
                    each.mechanism + ("" if each.certain else " (uncertain)"),
                    *map(fraction, (each.evenness, each.recency, each.logit_effect)),
                ]
                for each in (counting.heads if counting else ())
            ],
            "A head that counts weighs its matches evenly (1), and raises the attended token's "
            "logit. One that copies puts all its weight on the latest match (recency 1).",
        ),
    ]
    return [table for table in tables if table.rows]


def _carriers(analysis: Analysis) -> list[Item]:
    if (found := analysis.insides.carriers) is None:
        return [analysis.why_left_out(CARRIERS)]
    items: list[Item] = []
    if found.shares:
        rows = [
            ["{}.{}".format(*head), found.carries(*head) or NONE, fraction(share)]
            for head, share in found.shares.items()
        ]
        caption = (
            "Two fresh chains differ only in their counts of this order. The share is how much of "
            "that difference comes back when this head's output at the last position is patched."
        )
        items.append(Table(["head", "carries counts of order", "share restored"], rows, caption))
    if (image := found.negative_image) is not None:
        edits = {"hole filled": image.filled, "control: a new hole": image.control}
        items.append(
            Table(
                ["attention pattern", "lag", "closest then", "loss increase, nats"],
                [[name, e.lag, e.closest, nats(e.loss_increase)] for name, e in edits.items()],
                "In a negative-image circuit, filling the hole costs the counts, and a new hole "
                f"elsewhere does not. Here that is {'' if image.confirmed else 'not '}confirmed.",
            )
        )
    start = "" if found.heads else "No head is said to carry counts. "
    return [*items, *(f"{start}{note}" for note in found.notes)]


def _figures(result: InductionResult) -> list[Item]:
    unmeasured = any(gain is None for head in top_heads(result, HEAD_PANELS) for gain in head.gains)
    figures: list[Item] = [
        chart(
            "Gains by head and lag",
            partial(head_plots.gains_plot, result),
            result.gains_frame(),
            f"A bar above {MATCH_THRESHOLD} (dashed) means that the head seeks keys whose past "
            "agrees with the query's at that lag; an order-k head has such bars at lags 1 to k."
            + (" n/m is a gain that cannot be measured." if unmeasured else ""),
        ),
        chart(
            "Lag profiles",
            partial(head_plots.lags_plot, result),
            result.lags_frame(),
            "A bar is a head's mean attention at that distance back, on random tokens; uniform "
            "attention is dashed.",
        ),
    ]
    if len(result.heads) <= HEAD_PANELS:
        return figures
    caption = f"The other figures show the {HEAD_PANELS} heads of most effect."
    if any(head.order for head in result):
        caption += " A number marks an induction head, and gives its order."
    if any(head.gains[0] is None for head in result):
        caption += " A dot is a gain that cannot be measured."
    every = chart("Every head", partial(head_plots.gain_map, result), result.to_frame(), caption)
    return [every, *figures]


def _history(analysis: Analysis, result: InductionResult) -> Item:
    if (timeline := analysis.timeline) is None:
        return "Lag profiles over training need at least two checkpoints."
    shown = top_heads(result, LAG_HISTORIES)
    names = [head.name for head in shown]
    return chart(
        "Lag profiles over training",
        partial(head_plots.lag_history_plot, timeline, shown),
        timeline.lags_frame().pipe(lambda rows: rows[rows["head"].isin(names)]),
        "Each column is a checkpoint's lag profile, so a band that darkens is a head settling on "
        "that distance.",
    )


def attention(analysis: Analysis) -> Section:
    if (record := analysis.attention) is None:
        return Section("attention", "Attention", [_NO_HEADS])
    caption = (
        "An induction head is dark just where the true matches are. On paper and in the downloads, "
        "the figure is of the end of the first sequence, at the last checkpoint."
    )
    still = attention_svg(record)
    files = downloads("attention", still, attention_table(record))
    return Section(
        "attention",
        "Attention",
        [Figure(attention_iframe(record), caption, downloads=files, printed=still)],
    )
