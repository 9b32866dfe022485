"""Worker processes on this machine.

They start afresh, since a fork is unsafe once a framework has threads, and they do not import the
main script, so it needs no guard.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial

# Each worker has one core. The number of threads could also change how sums are rounded.
_THREAD_COUNTS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_SECONDS_BETWEEN_LOOKS = 0.1


@contextmanager
def worker_processes(count: int) -> Iterator[tuple[Executor, Callable[[], None]]]:
    """Yield an executor, and a function that kills its workers."""
    from loky import ProcessPoolExecutor

    limits = {name: os.environ.get(name, "1") for name in _THREAD_COUNTS}
    executor = ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=limits)
    try:
        yield executor, partial(executor.shutdown, kill_workers=True)
    finally:
        executor.shutdown(wait=False)  # Python is slow to exit, and the caller has other work.


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it, also if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    os.dup2(2, 1)  # What a user's function prints must not spoil --json.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
