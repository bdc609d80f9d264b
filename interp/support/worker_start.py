"""What a worker process does first. It imports little, so that this is done at once."""

import os
import time
from threading import RLock, Thread

from tqdm import tqdm


def start_worker(parent: int) -> None:
    """Make this process end when `parent` does: a killed parent cannot stop its workers."""
    # tqdm's own lock is a named semaphore, which a killed worker would leak.
    tqdm.set_lock(RLock())
    # In a Windows venv the parent is a launcher, and orphans keep their parent's id.
    if os.name == "posix":
        Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
