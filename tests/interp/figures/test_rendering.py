"""The drawing process, as a script with no `__main__` guard meets it."""

import subprocess
import sys

import pytest

START = """
import multiprocessing, os, resource, signal, time
from interp.figures.rendering import SMALLEST, rendered, warm_up

def draw():
    print(str(rendered(SMALLEST).result())[:4], flush=True)
"""
CTRL_C = """
signal.signal(signal.SIGINT, signal.default_int_handler)
draw()
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    draw()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It needs forks and ulimit -v.")
@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("resource.setrlimit(resource.RLIMIT_AS, (2**34, 2**34)); draw(); draw()", "None None"),
        ("warm_up(); multiprocessing.get_context('fork').Pool(1).apply(draw); draw()", "<svg <svg"),
        ("draw(); os.kill(os.getpid(), signal.SIGKILL)", "<svg"),
        (CTRL_C, "<svg <svg"),
    ],
    ids=["ulimit", "daemonic-fork", "killed", "ctrl-c"],
)
def test_nothing_is_said_on_standard_error(script, printed, tmp_path):
    (tmp_path / "script.py").write_text(START + script)
    ended = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,
    )
    assert (ended.stdout.split(), ended.stderr) == (printed.split(), "")
