"""Large arrays from recycled memory.

The allocator hands big blocks back to the system, and faulting them in again costs several times
what filling them does. A block is reused only once no view of it is left, so nobody can tell.
"""

import math
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

from recordkit.columns import Array

_SMALLEST = 64_000
_IDLE_BYTES = 130_000_000  # Past this, only the sizes that are in use are kept.
_MOST_IDLE_BYTES = 1_100_000_000
_IDLE_OF_ONE_SIZE = 8
_RECENT_REQUESTS = 64  # A size is in use if one of these asked for it.
_ALIGNMENT = 64  # TensorFlow takes an array without a copy only if it is aligned so.

# Finalizers can run in any thread at any time, so this uses only atomic steps and no lock.
_idle: defaultdict[int, deque[memoryview]] = defaultdict(deque)
_recent: deque[int] = deque(maxlen=_RECENT_REQUESTS)


def empty(shape: tuple[int, ...], dtype: Any = np.uint8) -> Array:
    """Return an array like `numpy.empty`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALLEST or np.dtype(dtype).hasobject:
        return np.empty(shape, dtype)
    grain = 1 << size.bit_length() - 3
    capacity = -(-size // grain) * grain
    _recent.append(capacity)
    try:
        block = _idle[capacity].pop()
    except IndexError:
        fresh = np.empty(capacity + _ALIGNMENT, np.uint8)
        block = fresh[-fresh.ctypes.data % _ALIGNMENT :][:capacity].data
    lease = np.frombuffer(block, np.uint8, size)  # Every view of it has it as its base.
    weakref.finalize(lease, _give_back, block).atexit = False
    array: Array = lease.view(dtype).reshape(shape)
    return array


def _give_back(block: memoryview) -> None:
    if _idle_bytes() + len(block) > _IDLE_BYTES:
        for capacity in _idle.copy().keys() - set(_recent.copy()):
            _idle[capacity].clear()
    blocks = _idle[len(block)]
    if len(blocks) < _IDLE_OF_ONE_SIZE and _idle_bytes() + len(block) <= _MOST_IDLE_BYTES:
        blocks.append(block)


def _idle_bytes() -> int:
    return sum(capacity * len(blocks) for capacity, blocks in _idle.copy().items())


def release() -> None:
    """Give the idle blocks back to the allocator."""
    _idle.clear()


def take(array: Array, rows: Array) -> Array:
    """Return `array[rows]`, for rows known to be in range."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        picked: Array = array[rows]  # ndarray.take would first copy the whole array.
        return picked
    # In its default mode, take would gather into a buffer of its own and then copy that.
    return array.take(rows, 0, empty((len(rows), *array.shape[1:]), array.dtype), "clip")
