"""The hidden machine that the model believes in, and how it differs from the source's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis import Analysis, machines
from interp.figures import machine_plots
from interp.figures.caps import MACHINE_FAINTEST, TABLE_COLUMNS, TABLE_ROWS
from interp.figures.machine_plots import Matrices
from interp.figures.thumbnails import diagrams
from interp.report.layout import Equation, Item, Table, chart
from interp.report.serialising import fields_of
from interp.report.topic import Answer, Picture, Topic
from interp.report.topics import algorithm
from interp.sources import HiddenSource
from probes.behaviour import MOST_STATES, MachineResult

_NOT_UNIQUE = (
    "Other machines may give the same process. Their beliefs differ by a linear map, which leaves "
    "every R² as it is, but can shear a picture of them."
)


def _found(analysis: Analysis) -> MachineResult:
    was_requested = machines.requested_machine in analysis.results
    return analysis[machines.requested_machine if was_requested else machines.machine]


def _true_source(analysis: Analysis) -> HiddenSource | None:
    source = analysis.source
    if isinstance(source, HiddenSource) and not analysis.has_inferred_source:
        return source
    return None


def _answer(analysis: Analysis) -> Answer:
    found = _found(analysis)
    notes = [note.text for note in found.notes]
    if found.states is None:
        return Answer(["No small hidden machine describes it.", *notes])
    said = f"A hidden machine of {found.verdict}, recovered from its predictions alone, explains "
    said += f"{found.explained:.4f} of it on its own samples"
    if true := _true_source(analysis):
        said += f"; the source has {true.hidden_states}"
    doubts = [f"The number of states is uncertain. {each}" for each in notes]
    return Answer([f"{said}."], doubts, f"It follows a hidden machine of {found.verdict}.")


def _picture(analysis: Analysis) -> Picture | None:
    matrices = _found(analysis).matrices
    return None if matrices is None else Picture(diagrams.machine(matrices))


def _section(analysis: Analysis) -> list[Item]:
    found = _found(analysis)
    items: list[Item] = []
    if found.matrices is not None:
        items.append(_diagram("The machine that it believes in", found.matrices, found.labels))
    true = _true_source(analysis)
    if true is not None and true.hidden_states <= MOST_STATES:
        items.append(_diagram("The source's machine", true.symbol_matrices, found.labels))
    if found.by_size:
        items.append(_sizes(found))
    if found.matrices is None:
        return items
    items += [*_table(found.matrices, found.labels), _NOT_UNIQUE]
    return [
        *items,
        "To train or probe on it, give this as the source:",
        Equation(str(found.source)),
    ]


def _diagram(title: str, matrices: Matrices, labels: Sequence[str]) -> Item:
    caption = "An arrow is a move, with the token that it emits and the chance of both."
    if machine_plots.emissions_on_arrival(matrices) is not None:
        caption = "An arrow is a move, with its chance. The state that is reached emits the token."
    caption += f" Only the likeliest moves are drawn, and none under {MACHINE_FAINTEST}."
    rows = [
        {"from": i, "to": j, "token": labels[s], "chance": chance}
        for (s, i, j), chance in np.ndenumerate(matrices)
        if chance
    ]
    return chart(
        title, partial(machine_plots.diagram, matrices, labels), pd.DataFrame(rows), caption
    )


def _sizes(found: MachineResult) -> Item:
    caption = "The best machine that was found of each size, on held-out samples."
    if found.states is not None:
        last, following = found.singular_values[found.states - 1 : found.states + 1]
        caption += (
            f" Its faintest state has a singular value of {last:.2g}. The next value, "
            f"{following:.2g}, is the model's own error, which would hide a state that faint."
        )
    draw = partial(machine_plots.sizes_plot, found)
    return chart("How many states it needs", draw, found.to_frame(), caption)


def _table(matrices: Matrices, labels: Sequence[str]) -> list[Item]:
    states = range(matrices.shape[1])
    emissions = machine_plots.emissions_on_arrival(matrices)
    header = ["state", *(f"to {state}" for state in states)]
    if emissions is not None and len(labels) <= TABLE_COLUMNS:
        laws = np.concatenate([matrices.sum(0), emissions], axis=1)
        rows = [[i, *(f"{chance:.3f}" for chance in laws[i])] for i in states]
        header += [f"emits {label}" for label in labels]
        return [Table(header, rows, "Its machine: where each state leads, and what it emits.")]
    rows = [
        [f"{i}, emitting {label}", *(f"{chance:.3f}" for chance in matrices[s, i])]
        for i in states
        for s, label in enumerate(labels)
        if matrices[s, i].sum() >= 0.0005
    ]
    if len(rows) > TABLE_ROWS:
        return []
    return [Table(header, rows, "Its machine: the chance of each token and move together.")]


def _findings(analysis: Analysis) -> dict[str, Any] | None:
    found = _found(analysis)
    if found.states is None:
        return None
    return fields_of(found, without=["source", "matrices", "start", "labels"]) | {
        "spec": found.source
    }


TOPIC = Topic(
    name="machine",
    title="Hidden machine",
    needs=[machines.machine],
    on_request=[machines.requested_machine],
    question=algorithm.QUESTION,
    answer=_answer,
    picture=_picture,
    section=_section,
    findings={"machine": _findings},
)
