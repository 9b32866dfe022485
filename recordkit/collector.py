"""Keeping the garbage collector out of code that holds a lock which a collected object may want."""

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
