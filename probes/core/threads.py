"""How many threads some work gets.

On a small model a second thread gains nothing. Worse, torch's and BLAS's threads spin while they
wait for each other, so on a busy machine two are many times slower than one.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, local

import torch
from threadpoolctl import ThreadpoolController


class _Settings:
    """The user's settings, put aside for as long as any thread is inside `one_thread`."""

    lock = Lock()
    blas = ExitStack()
    threads = 0
    users = 0


_settings = _Settings()
_this_thread = local()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def allowed_threads() -> int:
    """torch's count as the user left it. It follows OMP_NUM_THREADS and the CPU affinity."""
    with _settings.lock:
        return _settings.threads if _settings.users else torch.get_num_threads()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give torch this many threads for the length of a block."""
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold torch and BLAS to one thread. Work that is large enough asks for `allowed_threads`."""
    if getattr(_this_thread, "is_inside", False):
        yield
        return
    with _settings.lock:
        # Asked on every thread: at a thread's first use, torch would overwrite what is set below.
        own = torch.get_num_threads()
        if not _settings.users:
            _settings.threads = own
            _settings.blas.enter_context(_blas().limit(limits=1))
        _settings.users += 1
        torch.set_num_threads(1)
    _this_thread.is_inside = True
    try:
        yield
    finally:
        _this_thread.is_inside = False
        with _settings.lock:
            _settings.users -= 1
            # A thread that began while another was inside has no count of its own to go back to.
            torch.set_num_threads(_settings.threads)
            if not _settings.users:
                _settings.blas.close()
