"""Runs notebooks, and stores them small: `python notebooks/refresh.py [NOTEBOOK ...]`."""

import sys
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image


def executed(path: Path) -> nbformat.NotebookNode:
    """Run in an empty folder, so that a notebook can need nothing but the installed package."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, timeout=600, record_timing=False, resources=resources).execute()
    return notebook


def keep_static(notebook: nbformat.NotebookNode) -> None:
    """An interactive view weighs over a megabyte, and a code host would not run it."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                output.data.pop("text/html", None)
                output.data["image/png"] = _with_palette(output.data["image/png"])
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not _is_passing(output)]
    notebook.metadata.pop("widgets", None)


def _is_passing(output: nbformat.NotebookNode) -> bool:
    return output.get("name") == "stderr" or "progress" in output.get("metadata", {})


def _with_palette(encoded: str) -> str:
    image, smaller = Image.open(BytesIO(b64decode(encoded))).convert("RGB"), BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(smaller, "PNG", optimize=True)
    return b64encode(smaller.getvalue()).decode()


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        keep_static(notebook := executed(Path(name)))
        nbformat.write(notebook, name)
