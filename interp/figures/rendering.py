"""Vega-Lite to SVG or PNG, in a process of its own.

vl-convert holds Python's lock, takes a second to start, and kills its process if the address space
is limited. Apart, it draws one figure while the next is described, and its death is only an error.
That process runs this file as a script, so it must import little.

A process pool will not do: a daemonic process (a Dask or `multiprocessing.Pool` worker) may not
start one, and its semaphores leak, with a warning, when the parent is killed.
"""

import atexit
import json
import os
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

SMALLEST = {"data": {"values": [{"x": 0}]}, "mark": "bar", "encoding": {"x": {"field": "x"}}}
PNG_SCALE = 1.5
CANNOT_DRAW = (
    "vl-convert, which draws the figures, cannot run here. The usual cause is ulimit -v: it "
    "reserves over 64 GB of address space."
)


class _Renderer:
    """The drawing process. A spec goes out as one line of JSON, and one line comes back."""

    def __init__(self) -> None:
        self.queue = ThreadPoolExecutor(1)
        self._has_drawn = False
        self._cannot_run = False
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # V8 dies with a page of C stack.
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C is for the user's own work. This process ends when its input does.
            start_new_session=True,
        )
        atexit.register(_stop, self._process)

    def draw(self, spec: dict[str, Any], as_png: bool) -> str | None:
        if self._cannot_run:
            return None
        if self._process.poll() is not None:
            self._start()
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([spec, as_png]).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line:
            self._process.wait()
            self._cannot_run = not self._has_drawn
            return None
        self._has_drawn = True
        image, error = json.loads(line)
        if error:
            raise ValueError(error)
        return image


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@cache
def _renderer(process_id: int) -> _Renderer:
    """One for each process, since a fork has neither the thread nor the pipes to itself."""
    return _Renderer()


def warm_up() -> None:
    """Start the drawing process ahead of the first figure."""
    _renderer(os.getpid())


def rendered(spec: dict[str, Any], as_png: bool = False) -> Future[str | None]:
    """Start drawing. The result is the SVG, or the PNG in base 64; None if vl-convert died."""
    renderer = _renderer(os.getpid())
    return renderer.queue.submit(renderer.draw, spec, as_png)


def _serve() -> None:
    import vl_convert

    def draw(spec: dict[str, Any], as_png: bool) -> str:
        if not as_png:
            return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        png = vl_convert.vegalite_to_png(spec, scale=PNG_SCALE, allowed_base_urls=[])
        return b64encode(png).decode()

    # Whatever the library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    draw(SMALLEST, False)
    for line in sys.stdin.buffer:
        try:
            answer = draw(*json.loads(line)), ""
        except ValueError as error:
            answer = "", str(error)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
