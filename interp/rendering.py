"""Vega-Lite to SVG, in a process of its own.

vl-convert holds Python's lock, and takes a second to start. Apart, it draws one figure while the
next is described. That process runs this file as a script, so it must import little.
"""

import atexit
import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import IO, Any, cast

_FIRST = {"data": {"values": [{"x": 0}]}, "mark": "bar", "encoding": {"x": {"field": "x"}}}


class _Renderer:
    """A spec goes out as one line of JSON, and one line comes back."""

    def __init__(self) -> None:
        self.queue, self._process = ThreadPoolExecutor(1), self._started()

    def _started(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C is for the user's own work. This process ends when its input does.
            start_new_session=True,
        )
        atexit.register(_stop, process)
        return process

    def draw(self, spec: dict[str, Any]) -> str:
        from probes import InputError

        if self._process.poll() is not None:
            self._process = self._started()
        requests, answers = cast(tuple[IO[bytes], ...], (self._process.stdin, self._process.stdout))
        with suppress(BrokenPipeError):
            requests.write(json.dumps(spec).encode() + b"\n")
            requests.flush()
        if not (line := answers.readline()):
            raise InputError(
                f"vl-convert, which draws the figures, ended with status {self._process.wait()}. "
                "The usual cause is a limit on memory."
            )
        svg, error = json.loads(line)
        if error:
            raise ValueError(error)
        return svg


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@cache
def _renderer(process_id: int) -> _Renderer:
    """By process, since a fork has neither the thread nor the pipes to itself."""
    return _Renderer()


def warm_up() -> None:
    _renderer(os.getpid())


def rendered(spec: dict[str, Any]) -> Future[str]:
    renderer = _renderer(os.getpid())
    return renderer.queue.submit(renderer.draw, spec)


def _serve() -> None:
    import vl_convert

    # Whatever the library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    vl_convert.vegalite_to_svg(_FIRST, allowed_base_urls=[])
    for line in sys.stdin.buffer:
        try:
            answer = vl_convert.vegalite_to_svg(json.loads(line), allowed_base_urls=[]), ""
        except ValueError as error:
            answer = "", str(error)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
