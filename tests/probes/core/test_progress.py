"""The progress line."""

import io
import sys
import threading
import time

import pytest

from probes.core import counted, progress, working


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def show_on(monkeypatch):
    def redirect(stream, delay):
        monkeypatch.setattr(progress, "DELAY", delay)
        monkeypatch.setattr(progress, "_INTERVAL", 0.01)
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return redirect


def wait_for(text, stream):
    deadline = time.monotonic() + 60
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.01)


def test_work_that_ends_within_the_delay_writes_nothing(show_on):
    shown = show_on(Terminal(), delay=60)
    for _ in counted("checkpoints", range(3)):
        time.sleep(0.03)
    assert shown.getvalue() == ""


@pytest.mark.slow
def test_the_clock_runs_in_one_long_step_on_one_line_that_is_then_erased(show_on):
    shown = show_on(Terminal(), delay=0.05)
    with working("report"), working("screening") as task:
        task.done += 4
        wait_for("] report > screening 4", shown)
        first = shown.getvalue().split("\r")[1]
        seconds = int(first[4:6])
        wait_for(f"[00:{seconds + 1:02}] report > screening 4", shown)
    *_, erased, rest = shown.getvalue().split("\r")
    assert erased.isspace()
    assert rest == ""
    assert "\n" not in shown.getvalue()


def test_an_error_ends_the_line_and_later_work_gets_its_own(show_on):
    shown = show_on(Terminal(), delay=0.05)
    with working("first"):
        pass
    threads = set(threading.enumerate())
    with pytest.raises(KeyError), working("failing"):
        raise KeyError
    assert set(threading.enumerate()) <= threads
    with working("later"):
        wait_for("] later", shown)
