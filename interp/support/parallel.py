"""Spreading independent work over the cores that this process may use."""

import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import TypeVar

import loky

from probes.core import allowed_threads, one_thread, working

R = TypeVar("R")

_MOST_PROCESSES = 8


def usable_cores() -> int:
    """Within OMP_NUM_THREADS, `torch.set_num_threads`, the CPU affinity and a container's quota."""
    return min(allowed_threads(), loky.cpu_count())


@one_thread()
def run_in_parallel(label: str, jobs: Sequence[Callable[[], R]], may_fork: bool = True) -> list[R]:
    """The jobs' results. The first runs in this process, and the others in whichever is free.

    The helpers are forks. Threads would wait for Python's lock, and a new process would import
    torch for seconds. Forks are unsafe on macOS and absent on Windows, so there jobs take turns.
    """
    can_fork = may_fork and sys.platform == "linux" and not multiprocessing.current_process().daemon
    helpers = min(usable_cores(), len(jobs), _MOST_PROCESSES) - 1 if can_fork else 0
    results: dict[int, R] = {}
    with working(label, len(jobs)) as task:
        if helpers > 0:
            with ExitStack() as stack:
                for index, result in _with_helpers(jobs, helpers, stack):
                    results[index], task.done = result, max(task.done, index + 1)
        # What failed in a helper is run again, so that its error is raised as it would be here.
        for index in (each for each in range(len(jobs)) if each not in results):
            results[index], task.done = jobs[index](), len(results) + 1
    return [results[index] for index in range(len(jobs))]


def _with_helpers(
    jobs: Sequence[Callable[[], R]], count: int, stack: ExitStack
) -> Iterator[tuple[int, R]]:
    context = multiprocessing.get_context("fork")
    receivers: list[Connection] = []
    try:
        following = context.Value("q", 1)
    except OSError:
        return

    def claimed() -> Iterator[int]:
        while True:
            with following.get_lock():
                index, following.value = following.value, following.value + 1
            if index >= len(jobs):
                return
            yield index

    def help_out(sender: Connection) -> None:
        done, parent = [], multiprocessing.parent_process()
        # Only the parent may hold these, or sending would block for good after it was killed.
        for receiver in receivers:
            receiver.close()
        with suppress(Exception, KeyboardInterrupt):
            for index in claimed():
                if parent is None or not parent.is_alive():
                    return
                with suppress(Exception):
                    done.append((index, jobs[index]()))
            # Not `send`, which would leave tensors in memory that ends with this process.
            sender.send_bytes(pickle.dumps(done))

    # Without memory or permission for more processes, fewer do the work.
    with suppress(OSError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        for _ in range(count):
            receiver, sender = context.Pipe(duplex=False)
            receivers.append(stack.enter_context(receiver))
            with sender:
                (helper := context.Process(target=help_out, args=(sender,), daemon=True)).start()
            stack.callback(helper.join)
            stack.callback(helper.kill)
    yield 0, jobs[0]()
    yield from ((index, jobs[index]()) for index in claimed())
    for receiver in receivers:
        with suppress(EOFError, OSError):
            yield from pickle.loads(receiver.recv_bytes())
