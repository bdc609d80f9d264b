"""Where jobs run: local processes, or a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from typing import Any

import loky

from interp.support.parallel import usable_cores
from interp.support.worker_start import start_worker
from probes import InputError

_CONNECT_SECONDS = 20

Outcomes = Iterator[tuple[int, Any]]
"""Each call's index and its result, or the exception that ended it, in order of finishing."""


def run_calls(
    function: Callable[..., Any], calls: Sequence[tuple], scheduler: str | None, workers: int | None
) -> Outcomes:
    """Make the calls on the cluster at `scheduler`, or else in `workers` local processes."""
    if scheduler is None or not calls:
        return locally(function, calls, workers)
    return on_cluster(function, calls, scheduler)


def locally(function: Callable[..., Any], calls: Sequence[tuple], workers: int | None) -> Outcomes:
    """Make the calls in local processes. One that kills its process fails alone."""
    cores = usable_cores()
    count = max(1, min(workers or cores, len(calls)))
    threads = str(max(1, cores // (workers or count)))
    # torch would follow an inherited MKL_NUM_THREADS instead of OMP_NUM_THREADS.
    limits = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
    pending = list(range(len(calls)))

    def in_one_pool(indices: list[int]) -> Outcomes:
        pool = loky.ProcessPoolExecutor(
            min(count, len(indices)), initializer=start_worker, initargs=(os.getpid(),), env=limits
        )
        try:
            futures = {pool.submit(function, *calls[index]): index for index in indices}
            for future in as_completed(futures):
                if isinstance(future.exception(), BrokenExecutor) and len(indices) > 1:
                    continue
                pending.remove(futures[future])
                yield futures[future], future.exception() or future.result()
        finally:
            pool.shutdown(kill_workers=True)

    while pending:
        yield from in_one_pool(pending.copy())
        # A process that dies takes its whole pool along. To find out which call is to blame,
        # those that may have been running are tried one at a time.
        for suspect in pending[:count]:
            yield from in_one_pool([suspect])


def on_cluster(function: Callable[..., Any], calls: Sequence[tuple], address: str) -> Outcomes:
    """Make the calls on a Dask cluster, which hands a dead worker's call to another."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs Dask: install the extra, pip install ".[dask]".'
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        futures = {client.submit(function, *call, pure=False): i for i, call in enumerate(calls)}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            yield futures.pop(future), outcome
