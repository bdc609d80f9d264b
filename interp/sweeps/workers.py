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


def locally(function: Callable[..., Any], calls: Sequence[tuple], workers: int | None) -> Outcomes:
    cores = usable_cores()
    count = max(1, min(workers or cores, len(calls)))
    environment = {"OMP_NUM_THREADS": str(max(1, cores // (workers or count)))}
    # torch would follow an inherited MKL_NUM_THREADS instead.
    environment |= {"MKL_NUM_THREADS": environment["OMP_NUM_THREADS"], "OPENBLAS_NUM_THREADS": "1"}
    pending, alone = list(range(len(calls))), 0
    while pending:
        # A process that dies takes its whole pool along. To find out which call is to blame,
        # those that may have been running are then tried one at a time.
        turn = pending[:1] if alone else list(pending)
        pool = loky.ProcessPoolExecutor(
            min(count, len(turn)),
            initializer=start_worker,
            initargs=(os.getpid(),),
            env=environment,
        )
        try:
            futures = {pool.submit(function, *calls[index]): index for index in turn}
            for future in as_completed(futures):
                if isinstance(future.exception(), BrokenExecutor) and len(turn) > 1:
                    continue
                pending.remove(futures[future])
                yield futures[future], future.exception() or future.result()
        finally:
            pool.shutdown(kill_workers=True)
        alone = alone - 1 if alone else count


def on_cluster(function: Callable[..., Any], calls: Sequence[tuple], address: str) -> Outcomes:
    """Dask hands a dead worker's call to another, which resumes the run from its folder."""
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
