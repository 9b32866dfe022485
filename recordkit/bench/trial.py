"""Timing one pipeline once."""

import ctypes
import gc
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recordkit import buffers
from recordkit.bench.pipelines import count_records
from recordkit.columns import Array, Batch
from recordkit.loader.loader import Loader

_STATM = Path("/proc/self/statm")


@dataclass(frozen=True)
class Trial:
    first_batch: float  # Seconds from asking for an iterator.
    batch_times: Array
    records_per_second: float
    stages: dict[str, float]  # Only a Loader has any.


def run_trial(
    batches: Iterable[Batch],
    seconds: float,
    cold: range | None = None,
    ends: Iterable[int] | None = None,
) -> Trial:
    """Read for `seconds` after the first batch, but for a number of records within `cold`.

    With `ends`, it goes on until it has taken one of those numbers of batches.
    A cold trial takes at least what was read from the disk for it, and at most an epoch. Its rate
    includes the wait for the first batch, in which a shuffle buffer does much of its reading.
    """
    before = _stages(batches)
    started = time.perf_counter()
    iterator = iter(batches)
    first = count_records(next(iterator))
    moments, records = [time.perf_counter()], 0
    least, most = (cold.start, cold.stop) if cold else (0, math.inf)
    while len(moments) < 3 or (
        first + records < (most if moments[-1] - moments[0] < seconds else least)
    ):
        records += count_records(next(iterator))
        moments.append(time.perf_counter())
    if ends:
        for _ in range(next(end for end in ends if end >= len(moments)) - len(moments)):
            records += count_records(next(iterator))
            moments.append(time.perf_counter())
    counted, since = (first + records, started) if cold else (records, moments[0])
    stages = {name: total - before[name] for name, total in _stages(batches).items()}
    return Trial(moments[0] - started, np.diff(moments), counted / (moments[-1] - since), stages)


def _stages(batches: Iterable[Batch]) -> dict[str, float]:
    return batches.stats()["stages"] if isinstance(batches, Loader) else {}


def drop_from_cache(files: Iterable[str]) -> None:
    """Ask the system to forget the files' pages. It keeps any that are still mapped."""
    gc.collect()
    for file in files:
        with open(file, "rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _private_bytes() -> int:
    _, resident, shared, *_ = map(int, _STATM.read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    """Yield a list that gathers how far memory has grown, mapped files aside. Linux only."""
    growth: list[int] = []
    if not _STATM.exists():
        yield growth
        return
    gc.collect()
    buffers.release()
    with suppress(AttributeError):  # Or the last pipeline's freed memory would hide this one's.
        ctypes.CDLL(None).malloc_trim(0)
    before, done = _private_bytes(), threading.Event()

    def watch() -> None:
        growth.append(0)
        while not done.wait(0.01):
            growth.append(_private_bytes() - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield growth
    finally:
        done.set()
        watcher.join()
