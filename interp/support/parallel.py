"""Spreading independent work over the cores that this process may use.

`ProcessPoolExecutor` will not do: it hands out jobs before a worker is free, cannot stop one that
is running, and hangs if a worker is killed while it sends a result.
"""

import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import TypeVar

import loky

from interp.support.worker_start import start_worker
from probes.core import allowed_threads, one_thread, working

R = TypeVar("R")

_MOST_PROCESSES = 8


def usable_cores() -> int:
    """The number of cores that torch's thread count, the CPU affinity and any quota allow."""
    return min(allowed_threads(), loky.cpu_count())


@one_thread()
def run_in_parallel(label: str, jobs: Sequence[Callable[[], R]], may_fork: bool = True) -> list[R]:
    """Run the jobs and give their results: the first in this process, the rest in any that is free.

    The workers are forks. Threads would wait for Python's lock, and a new process would import
    torch for seconds. Forks are unsafe on macOS and absent on Windows, so there jobs take turns.
    """
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    workers = min(usable_cores(), len(jobs), _MOST_PROCESSES) - 1
    results: dict[int, R] = {}
    with working(label, len(jobs)) as task:
        if may_fork and can_fork and workers > 0:
            with ExitStack() as cleanup:
                for index, result in _run_with_forks(jobs, workers, cleanup):
                    results[index] = result
                    task.done = max(task.done, index + 1)
        # What failed in a worker is run again, so that its error is raised as it would be here.
        for index, job in enumerate(jobs):
            if index not in results:
                results[index] = job()
                task.done = len(results)
    return [results[index] for index in range(len(jobs))]


def _run_with_forks(
    jobs: Sequence[Callable[[], R]], workers: int, cleanup: ExitStack
) -> Iterator[tuple[int, R]]:
    """The index and result of each job that succeeds. `cleanup` ends the workers."""
    context = multiprocessing.get_context("fork")
    try:
        next_job = context.Value("q", 1)
    except OSError:
        return

    def claim_jobs() -> Iterator[int]:
        while True:
            with next_job.get_lock():
                index = next_job.value
                next_job.value += 1
            if index >= len(jobs):
                return
            yield index

    def work(sender: Connection, parent: int) -> None:
        done = []
        with suppress(Exception, KeyboardInterrupt):
            start_worker(parent)
            for index in claim_jobs():
                with suppress(Exception):
                    done.append((index, jobs[index]()))
            # Not `send`, which would leave tensors in memory that ends with this process.
            sender.send_bytes(pickle.dumps(done))

    receivers = []
    # Without memory or permission for more processes, fewer do the work.
    with suppress(OSError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        for _ in range(workers):
            receiver, sender = context.Pipe(duplex=False)
            receivers.append(cleanup.enter_context(receiver))
            worker = context.Process(target=work, args=(sender, os.getpid()), daemon=True)
            with sender:
                worker.start()
            cleanup.callback(worker.join)
            cleanup.callback(worker.kill)
    yield 0, jobs[0]()
    for index in claim_jobs():
        yield index, jobs[index]()
    for receiver in receivers:
        with suppress(EOFError, OSError):
            yield from pickle.loads(receiver.recv_bytes())
