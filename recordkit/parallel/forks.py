"""Make a fork wait for the reads of other threads.

A child gets the locks that those threads hold, such as that of a module which is being imported,
but not the threads that would release them.
"""

import concurrent.futures.thread  # noqa: F401  Its fork hook must run after ours, so it comes first.
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 60  # Seconds for each read. One that takes longer is waiting for a store.

_gate = threading.RLock()
_reads: "dict[threading.Lock, int]" = {}  # Each is held while its thread reads.


@contextmanager
def unforked() -> Iterator[None]:
    """Keep other threads from forking meanwhile."""
    if threading.get_ident() in _reads.copy().values():  # A fork that has begun waits for us.
        yield
        return
    with (done := threading.Lock()):
        try:
            with _gate:
                _reads[done] = threading.get_ident()
            yield
        finally:
            _reads.pop(done, None)


def _wait_for_reads() -> None:
    _gate.acquire()
    for done, thread in _reads.copy().items():
        if thread != threading.get_ident():
            done.acquire(timeout=_PATIENCE)


def _start_afresh() -> None:
    _reads.clear()
    _gate.release()


os.register_at_fork(
    before=_wait_for_reads, after_in_parent=_gate.release, after_in_child=_start_afresh
)
