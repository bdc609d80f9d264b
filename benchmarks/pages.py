"""How soon the report is drawn, and how soon the explorer answers."""

import json
import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread
from time import perf_counter
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd

import interp

_PAINTED = """[...document.querySelectorAll("canvas")].filter((canvas) =>
  canvas.getContext("2d").getImageData(5, canvas.height - 5, 1, 1).data[3]).length == 2"""


def _drawing_times() -> list[float]:
    """From opening the file until both attention canvases are painted."""
    from playwright.sync_api import sync_playwright

    times = []
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        path = interp.report.build(interp.load()).save(Path(scratch, "report.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            page = browser.new_page()
            start = perf_counter()
            page.goto(f"{path.as_uri()}#attention")
            page.frames[1].wait_for_function(_PAINTED)
            times.append(perf_counter() - start)
            page.close()
    return times


def _answering_times() -> dict[str, list[float]]:
    """A sequence of the full length with a head off, at each checkpoint twice."""
    from interp.explorer.server import HOST, listen

    run = interp.load()
    opener = build_opener(ProxyHandler({}))
    server = listen(run, 0)
    address = f"http://{HOST}:{server.port}/observe"
    Thread(target=server.serve_forever, daemon=True).start()

    def timed(body: dict[str, Any]) -> float:
        start = perf_counter()
        request = Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
        assert "patterns" in json.load(opener.open(request))
        return perf_counter() - start

    bodies = [{"text": "0122" * 25, "step": step, "cut": ["head 0.0"]} for step in run.steps]
    times = {f"explorer, {visit} visit": list(map(timed, bodies)) for visit in ("first", "second")}
    server.shutdown()
    return times


def pages_table() -> pd.DataFrame:
    """Milliseconds to draw the report, and for the explorer to answer."""
    times = {"report drawn": _drawing_times(), **_answering_times()}
    columns = {name: [1e3 * median(each), 1e3 * max(each)] for name, each in times.items()}
    return pd.DataFrame(columns, index=["median ms", "slowest ms"])
