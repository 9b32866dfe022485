"""What the machine can do at most, to stand beside the rows that it bounds."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import timed

MEMSET = "`memset` on two threads"
_BYTES, _PASSES = 200_000_000, 10  # Far more than a processor's cache holds.


def memset(record_bytes: int) -> Callable[[], float]:
    """Return a timing of filling memory that is already mapped, in records of this size."""
    buffers = [np.ones(_BYTES, np.uint8) for _ in range(2)]

    def fill(buffer: np.ndarray) -> None:
        for value in range(_PASSES):
            ctypes.memset(buffer.ctypes.data, value, _BYTES)  # It releases the GIL.

    def both() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, buffers))

    return lambda: timed(both, 2 * _PASSES * _BYTES / record_bytes)
