"""What a sweep's local worker does first. It imports little, so that this is done at once."""

import os
import time
from threading import RLock, Thread

from tqdm import tqdm


def start_worker(parent: int) -> None:
    # tqdm's own lock is a named semaphore, which a killed worker would leak.
    tqdm.set_lock(RLock())
    # In a Windows venv the parent is a launcher, and orphans keep their parent's id.
    if os.name == "posix":
        Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so each one watches for that."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
