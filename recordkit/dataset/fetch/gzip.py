"""Compressed shards can only be read forwards, so they are read in windows."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.dataset.fetch.fetcher import Fetcher, Found
from recordkit.dataset.fetch.shard_list import ShardList
from recordkit.dataset.shard import Shard
from recordkit.format.manifest import ShardInfo
from recordkit.storage.spool import Spool

# Part of the order, and so of ORDER_VERSION.
WINDOW_BYTES = 64_000_000


def window_records(shard: ShardInfo) -> int:
    return max(1, WINDOW_BYTES * shard.records // shard.raw_bytes)


class GzipFetcher(Fetcher):
    """Keeps the last few decompressed windows, and the stream that the next one will come from."""

    def __init__(self, shards: ShardList) -> None:
        super().__init__(shards)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._windows: OrderedDict[tuple[Shard, int], Ragged] = OrderedDict()
        self._bytes = 0
        self._next: tuple[Shard, int] | None = None
        self._stream: Iterator[Ragged] = iter(())

    def find(self, rows: Ints) -> Iterator[Found]:
        places = np.argsort(rows, kind="stable")
        for window, picks, part in self._visit(rows[places]):
            yield Found(window, picks, places[part], True)

    def _sizes(self, rows: Ints) -> Ints:
        return np.concatenate(
            [window.offsets[at + 1] - window.offsets[at] for window, at, _ in self._visit(rows)]
        )

    def _visit(self, rows: Ints) -> Iterator[tuple[Ragged, Ints, slice]]:
        """Yield each window that holds some ascending rows, their places in it, and which they are."""
        if self._process != os.getpid():  # A forked child shares its parent's file position.
            self._start_afresh()
        for shard, part, records in self.shards.parts(rows):
            numbers, within = np.divmod(records, window_records(shard.info))
            cuts = np.flatnonzero(np.diff(numbers)) + 1
            for a, b in pairwise([0, *cuts.tolist(), len(records)]):
                with self._lock:
                    window = self._window(shard, int(numbers[a]))
                yield window, within[a:b], slice(part.start + a, part.start + b)

    def _window(self, shard: Shard, number: int) -> Ragged:
        if (shard, number) not in self._windows:
            at = self._next[1] if self._next and self._next[0] is shard else number + 1
            self._next = None  # So it stays if reading fails.
            if at > number:
                self._stream, at = _read_windows(shard), 0
            for _ in range(at, number + 1):
                window = next(self._stream)
            self._next = shard, number + 1
            while len(self._windows) > 1 and self._bytes > 2 * WINDOW_BYTES:
                self._bytes -= self._windows.popitem(last=False)[1].values.nbytes
            self._windows[shard, number] = window
            self._bytes += window.values.nbytes
        self._windows.move_to_end((shard, number))
        return self._windows[shard, number]


def _read_windows(shard: Shard) -> Iterator[Ragged]:
    size, window = window_records(shard.info), _Window()
    for frames in shard.stream():
        # The last window waits until the end of the shard has been checked.
        while window.records + len(frames) > size:
            room = size - window.records
            window.append(frames[:room])
            yield window.finish()
            frames, window = frames[room:], _Window()
        window.append(frames)
    yield window.finish()


class _Window:
    """Collects frames. A window has a number of records, so large ones can send it to the disk."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._lengths: list[Ints] = []
        self._spool: Spool | None = None
        self.records = self._bytes = 0

    def append(self, frames: Ragged) -> None:
        self._parts.append(frames.values)
        self._lengths.append(frames.lengths)
        self.records, self._bytes = self.records + len(frames), self._bytes + len(frames.values)
        if self._bytes > 2 * WINDOW_BYTES:
            self._spool = self._spool or Spool()
            while self._parts:
                self._spool.append(self._parts.pop(0))

    def finish(self) -> Ragged:
        values = self._spool.mapped() if self._spool else np.concatenate(self._parts)
        return Ragged(values, offsets_of(np.concatenate(self._lengths)))
