"""Threads, helper processes and progress."""

import io
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from threading import Barrier

import psutil
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import interp
import probes
from interp.figures import rendering
from interp.support import parallel
from interp.sweeps import workers
from probes.core import counted, one_thread, progress, torch_threads, working
from tests.every_probe import PROBES
from tests.known import stock_model

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="helpers are forked only on Linux")


def thread_counts():
    blas = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
    return torch.get_num_threads(), blas


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(parallel.loky, "cpu_count", lambda: 8)
    with torch_threads(3), threadpool_limits(3, "blas"):
        yield


def watched(model):
    seen = set()
    model.embed.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    return model, seen


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(PROBES.keys() - {"composition"}))
def test_a_small_model_is_probed_on_one_thread_and_settings_stay(name, three_threads):
    (model, seen), before = watched(stock_model()), thread_counts()
    PROBES[name](model, interp.source("dirichlet").sample(8, 12, 0))
    assert (seen, thread_counts()) == ({1}, before)


def test_a_large_model_gets_the_threads_that_the_user_allows(three_threads):
    model, seen = watched(interp.build_model(2, 8, width=256))
    probes.strategy(model, interp.source("iid").sample(4, 8, 0))
    assert seen == {3}


def test_settings_come_back_after_an_error_and_after_probes_on_several_threads(three_threads):
    before, barrier = thread_counts(), Barrier(2)

    def overlap(_):
        with one_thread():
            barrier.wait(60)
            return thread_counts()

    with pytest.raises(probes.InputError):
        probes.strategy(stock_model(), None)
    with ThreadPoolExecutor(2) as pool:
        assert [count for count, _ in pool.map(overlap, range(2))] == [1, 1]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(thread_counts).result() == thread_counts() == before


def test_a_sweep_keeps_within_the_threads_that_the_user_allows(monkeypatch):
    monkeypatch.setattr(parallel.loky, "cpu_count", lambda: 8)
    with torch_threads(1):
        found = dict(
            workers.locally(lambda: (os.getpid(), os.environ["OMP_NUM_THREADS"]), [()] * 4, None)
        )
    assert len(set(found.values())) == 1
    assert found[0][1] == "1"


def after_a_helper_began(mark, job):
    """The first job waits, so that the second is a helper's."""

    def wait():
        deadline = time.monotonic() + 60
        while not mark.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return os.getpid()

    return [wait, lambda: (mark.touch(), job())[1]]


@on_linux
def test_jobs_are_shared_with_helpers_which_then_end(three_threads, tmp_path):
    jobs = after_a_helper_began(tmp_path / "mark", os.getpid)
    first, second, *rest = parallel.run_in_parallel(
        "", [*jobs, *(partial(torch.ones, n) for n in range(9))]
    )
    assert first == os.getpid() != second
    assert [len(each) for each in rest] == list(range(9))
    assert not psutil.pid_exists(second)


@on_linux
def test_the_job_of_a_helper_that_dies_is_done_again(three_threads, tmp_path):
    parent = os.getpid()

    def die_in_a_helper():
        return "done" if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    assert (
        parallel.run_in_parallel("", after_a_helper_began(tmp_path / "mark", die_in_a_helper))[1]
        == "done"
    )


@on_linux
def test_a_helper_that_dies_halfway_through_sending_is_not_waited_for(three_threads, tmp_path):
    parent = os.getpid()

    def send_half_and_die(connection, content):
        os.write(connection.fileno(), len(content).to_bytes(4, "big") + content[:5])
        os.kill(os.getpid(), signal.SIGKILL)

    def job():
        if os.getpid() != parent:
            Connection.send_bytes = send_half_and_die
        return os.getpid()

    jobs = after_a_helper_began(tmp_path / "mark", job)
    assert parallel.run_in_parallel("", jobs) == [parent, parent]


@on_linux
def test_jobs_take_turns_where_no_process_can_be_made(three_threads, monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert parallel.run_in_parallel("", [os.getpid] * 3) == [os.getpid()] * 3


@pytest.mark.slow
@on_linux
def test_a_helper_leaves_its_job_when_its_parent_is_killed():
    script = (
        "import os, time; from interp.support import parallel; parallel.usable_cores = lambda: 2;"
        "wait = lambda: time.sleep(120);"
        "parallel.run_in_parallel('', [wait, lambda: (os.kill(os.getppid(), 9), wait())])"
    )
    # The helper holds the pipes open for as long as it lives.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL, b"")


@on_linux
def test_an_error_in_a_helper_is_raised_as_it_is(three_threads, tmp_path):
    with pytest.raises(probes.InputError, match="no source called"):
        parallel.run_in_parallel(
            "", after_a_helper_began(tmp_path / "mark", partial(interp.source, "nope"))
        )


@pytest.mark.slow
@on_linux
def test_a_report_is_the_same_on_any_number_of_cores(bundled, three_threads):
    def findings():
        return interp.report.build(bundled, length=24, sequences=16).findings

    shared = findings()
    with torch_threads(1):
        assert findings() == shared


@pytest.mark.slow
def test_the_timeline_is_scored_on_the_reports_own_sequences(default_report, bundled):
    last, strategy = interp.timeline(bundled).kl[-1], default_report[1]["strategy"]["kl"]
    assert {name: kl.value for name, kl in last.items()} == {
        name: kl["value"] for name, kl in strategy.items()
    }


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_slow_work_shows_its_progress_to_a_person_and_not_to_a_log(stream, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "_INTERVAL", 0.01)
    monkeypatch.setattr(sys, "stderr", shown := stream())
    deadline = time.monotonic() + (60 if stream is Terminal else 0.1)
    with working("report"):
        for step in counted("checkpoints", range(3)):
            while step == 2 and "2/3" not in shown.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)
    assert ("report > checkpoints 2/3" in shown.getvalue()) == (stream is Terminal)
    assert not progress._tasks


def test_drawing_goes_on_after_a_bad_figure_and_after_its_process_dies():
    spec = {"data": {"values": [{"x": "é"}]}, "mark": "text", "encoding": {"text": {"field": "x"}}}
    with pytest.raises(ValueError, match="Vega"):
        rendering.rendered({"mark": "no such mark"}).result()
    assert ">é<" in rendering.rendered(spec).result()
    (process := rendering._renderer(os.getpid())._process).kill()
    process.wait()
    assert ">é<" in rendering.rendered(spec).result()
