import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import interp
from interp.sweeps import workers
from probes import InputError
from tests.known import contents


def test_a_process_that_dies_fails_only_its_own_call():
    def double_or_die(number):
        if number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * number

    outcomes = dict(workers.locally(double_or_die, [(n,) for n in range(6)], 2))
    assert isinstance(outcomes.pop(1), Exception)
    assert outcomes == {0: 0, 2: 4, 3: 6, 4: 8, 5: 10}


@pytest.mark.slow
def test_workers_end_when_their_parent_is_killed(tmp_path):
    script = (
        "import os, time; from interp.sweeps.workers import locally;"
        "work = lambda: (open(str(os.getpid()), 'w'), time.sleep(600));"
        "list(locally(work, [(), ()], 2))"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        while len(started := [*tmp_path.iterdir()]) < 2:
            assert parent.poll() is None
            time.sleep(0.1)
        children = [psutil.Process(int(each.name)) for each in started]
        parent.kill()
    _, left = psutil.wait_procs(children, timeout=30)
    running = [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
    for each in running:
        each.kill()
    assert running == []


def unused_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 1)
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
        list(workers.on_cluster(abs, [(1,)], unused_address()))


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_midway_gives_the_same_runs(tmp_path, monkeypatch):
    address, out = unused_address(), tmp_path / "out"
    # The workers start in another folder, where this file is not.
    (home := tmp_path / "home").mkdir()
    (home / "P.csv").write_text("0.8,0.2\n0.3,0.7")
    (home / "Q.csv").write_text("0.5,0.5\n0.1,0.9")
    monkeypatch.chdir(home)
    settings = {"steps": 1500, "checkpoints": 10, "length": 64, "source": "file:P.csv"}
    grid = {"recipe": "skip", "seeds": [0, 1, 2], "set": settings, "probe_on": ["file:Q.csv"]}
    # Naming the host keeps Dask from looking for the machine's outside address.
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ThreadPoolExecutor(1) as pool, ExitStack() as running:

        def start(role, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *local, *arguments]
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            process = running.enter_context(
                subprocess.Popen(command, cwd=tmp_path, env=environment)
            )
            running.callback(process.kill)
            return process

        start("scheduler", "--port", address.rpartition(":")[2])
        victim, _ = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        sweeping = pool.submit(interp.sweep, grid, out, scheduler=address, progress=False)
        deadline = time.monotonic() + 240
        while not (interrupted := training_in(victim)):
            assert not sweeping.done() and time.monotonic() < deadline
            time.sleep(0.01)
        victim.kill()
        table = sweeping.result(timeout=240)
    last = table.query("measure == 'closest' and step == 1500").groupby("probed_on")["label"]
    assert last.size().to_dict() == {"file:Q.csv": 3, "training": 3}
    assert last.get_group("training").tolist() == ["kernel"] * 3
    seed = interp.load(interrupted).config["seed"]
    unbroken = interp.train(
        "skip", tmp_path / "alone", seed=seed, overrides=settings, progress=False
    )
    assert contents(interrupted) == contents(unbroken.path)


def training_in(process):
    """The run that the process has locked and is partway through, if any."""
    for file in psutil.Process(process.pid).open_files():
        folder = Path(file.path).parent
        if file.path.endswith(".lock") and 3 <= len(list(folder.glob("checkpoints/step-*"))) < 8:
            return folder
    return None
