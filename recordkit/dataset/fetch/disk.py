"""Frames of local shards that are not in memory, read without touching their maps.

A page fault would set off the system's read-ahead, which pulls in hundreds of kilobytes for each
small record. And mapped pages are the last to leave memory, so they would crowd out the coming ones.
"""

import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.dataset.fetch.ahead import Fetched, fitting
from recordkit.dataset.shard import ByShard, Shard
from recordkit.errors import StoreError
from recordkit.format import spans
from recordkit.storage.local import disk_reads
from recordkit.threads import ordered_map

_THREADS = 8  # Each keeps many small reads under way, or one large one.
_TASK_BYTES = 8_000_000
_SMALL_GAP, _MOST_WASTE = 4096, 4


class ColdShards:
    """`by_shard` divides ascending rows into the records of each shard."""

    def __init__(self, by_shard: ByShard) -> None:
        self._by_shard = by_shard
        self.may_be_cold = True  # Until a fetch finds that it needs no disk.

    def bounds(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return where the frames of ascending, distinct rows start and end in their shards."""
        starts, ends = zip(
            *(shard.bounds(at) for shard, _, at in self._by_shard(rows)), strict=True
        )
        return np.concatenate(starts), np.concatenate(ends)

    def fetch(
        self,
        rows: Ints,
        dense: bool = False,
        most_bytes: int | None = None,
        stop: threading.Event | None = None,
    ) -> Fetched:
        """Read ascending, distinct rows. The largest are left out to fit `most_bytes`."""
        starts, ends = self.bounds(rows)
        kept = fitting(ends - starts, most_bytes)
        rows, starts, ends = rows[kept], starts[kept], ends[kept]
        offsets = offsets_of(ends - starts)
        frames = buffers.empty((int(offsets[-1]),))

        def read(task: tuple[Shard, int, int]) -> int:
            (shard, a, b), before = task, disk_reads()
            if stop and stop.is_set():
                raise StoreError("The reading was stopped.")
            _read(shard, starts[a:b], ends[a:b], frames[offsets[a] : offsets[b]])
            return disk_reads() - before

        cuts = offsets.searchsorted(np.arange(0, offsets[-1], _TASK_BYTES))
        tasks: Sequence[tuple[Shard, int, int]] = [
            (shard, a, b)
            for shard, part, _ in self._by_shard(rows)
            for a, b in pairwise(
                np.unique([part.start, *cuts.clip(part.start, part.stop), part.stop])
            )
        ]
        self.may_be_cold = sum(ordered_map(read, tasks, _THREADS, ahead=len(tasks))) > 0
        return Fetched(rows, Ragged(frames, offsets), False)


def _read(shard: Shard, starts: Ints, ends: Ints, out: Array) -> None:
    """Read through small gaps, which a subset of small records has between nearly all of them."""
    gaps = np.append(starts[1:] - ends[:-1], 0)
    gaps[gaps > _SMALL_GAP] = 0
    if np.count_nonzero(gaps) < len(gaps) // 16 + 1 or gaps.sum() > _MOST_WASTE * len(out):
        shard.read_spans(starts, ends, out)
        return
    places = offsets_of(ends + gaps - starts)
    shard.read_spans(starts, ends + gaps, wider := buffers.empty((int(places[-1]),)))
    out[:] = spans.cut(wider, places[:-1], places[1:] - gaps).values
