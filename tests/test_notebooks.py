"""Every notebook runs in a real kernel, and prints what its answer says."""

import runpy
from itertools import groupby
from pathlib import Path

import nbformat
import pytest

from tests.known import needs_model

FOLDER = Path(__file__).parents[1] / "notebooks"
SAYS = {
    "1-tour": ["without head 0.0: unigram", "without head 1.0: uniform"],
    "2-skip-or-attention": ["kernel, needs skip", "True: minimum", "False: saddle"],
    "3-birth-of-an-induction-head": ["head 1.0 counts"],
    "4-order-k-heads": ["constant-depth: head 2.0 has order 4", "learnt: head 1.0 has order 4"],
    "5-your-model-and-gpt2": [
        "closest to kernel",
        "matching heads: uniform",
        "other heads: bigram",
    ],
    "6-a-new-probe": ["unigram: 0.000", "sensitivity by step 2"],
    "7-belief-states": ["algorithm: inference", "verdict: nothing more"],
    "8-retrieval-or-counting": ["pool of 3: inference", "pool of 300: counts"],
    "9-heads-that-choose": [
        "any period: by match",
        "period 10: by position",
        "head 2.0 selects among lags (1, 2, 3)",
        "the induction head: content",
        "heads that select: []",
    ],
    "10-three-ways-to-count": [
        "GRU: counts, order 1",
        "Mamba: counts, order 1",
        "transformer: counts, order 1",
        "GRU, gru: held",
        "\nMamba, backbone.layers.0.mixer state: nothing more",
        "untrained Mamba, backbone.layers.0.mixer state: nothing more",
        "untrained GRU, gru: weak",
        "transformer, all sites: weak",
        "head 1.0 has order 1",
    ],
}


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_stored_notebook_asks_answers_and_is_small(path):
    notebook = nbformat.read(path, as_version=4)
    assert path.stem in SAYS
    assert notebook.cells[0].source.splitlines()[0].endswith("?")
    assert notebook.cells[-1].source.startswith("## Answer")
    assert any("image/png" in output.get("data", {}) for output in outputs_of(notebook))
    assert path.stat().st_size < 300_000


@pytest.mark.slow
def test_a_progress_line_leaves_nothing_on_standard_error(tmp_path):
    code = """
import time
from interp.training.progress import progress_bar
from probes.core import progress
progress.DELAY = 0
with progress.working("waiting") as task:
    while not progress._lines[0].fp._output:
        time.sleep(0.1)
with progress_bar(0, 1, visible=True) as update:
    update(1, 0.5, "trained")
"""
    cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "one.ipynb")
    executed = runpy.run_path(str(FOLDER / "refresh.py"))["executed"]
    erased, kept = outputs_of(executed(tmp_path / "one.ipynb"))
    assert erased["data"] == {}
    assert "1/1 loss 0.5000, trained" in kept["data"]["text/plain"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.hub] * ("gpt2" in name)) for name in SAYS]
)
def test_a_notebook_runs(name):
    if "gpt2" in name:
        needs_model("gpt2")
    executed = runpy.run_path(str(FOLDER / "refresh.py"))["executed"]
    notebook = executed(FOLDER / f"{name}.ipynb")
    outputs = outputs_of(notebook)
    printed = "".join(output.get("text", "") for output in outputs)
    assert [line for line in SAYS[name] if line not in printed] == []
    # Jupyter joins what goes to standard error in a row into one red block.
    for cell in notebook.cells:
        for stream, block in groupby(cell.get("outputs", []), lambda output: output.get("name")):
            assert stream != "stderr" or "".join(output.text for output in block).strip()
    assert not any("cdn.jsdelivr" in str(output.get("data")) for output in outputs)
    # The fifth imports TransformerLens itself, before interp can quieten it.
    assert "Warning" not in printed or "gpt2" in name
