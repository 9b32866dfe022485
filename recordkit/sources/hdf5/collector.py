"""Keeping Python's garbage collector from stalling h5py while it reads from a store.

h5py holds its one lock while it waits for a reply. If the client's thread then collects an h5py
object, it waits for that lock, and the reply never comes.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_was_on: list[bool] = []  # One entry for each pause. The first says how the program had it.


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no cycles until the last of any overlapping pauses has ended."""
    with _lock:
        _was_on.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            if _was_on.pop():
                gc.enable()
