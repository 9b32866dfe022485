"""Frames of local shards that are not in memory, read without touching their maps.

A page fault would set off the system's read-ahead, which pulls in hundreds of kilobytes for each
small record. And mapped pages are the last to leave memory, so they would crowd out the coming ones.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.dataset.fetch.fetcher import RangeFetcher
from recordkit.dataset.fetch.loaded import Limits, Loaded
from recordkit.dataset.shard import Shard
from recordkit.errors import StoreError
from recordkit.format import spans
from recordkit.storage.local import disk_reads
from recordkit.storage.nearby import merge_nearby
from recordkit.threads import ordered_map

_THREADS = 8  # Each keeps many small reads under way, or one large one.
_TASK_BYTES = 8_000_000
_SMALL_GAP, _MOST_WASTE = 4096, 4


class DiskFetcher(RangeFetcher):
    """It `may_be_cold` until a read finds that it needs no disk."""

    def _bounds(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return where the frames of ascending, distinct rows start and end in their shards."""
        starts, ends = zip(
            *(shard.bounds(at) for shard, _, at in self.shards.parts(rows)), strict=True
        )
        return np.concatenate(starts), np.concatenate(ends)

    def _sizes(self, rows: Ints) -> Ints:
        starts, ends = self._bounds(rows)
        return ends - starts

    def _read(self, rows: Ints, limits: Limits) -> Loaded:
        starts, ends = self._bounds(rows)
        kept = limits.fitting(ends - starts)
        rows, starts, ends = rows[kept], starts[kept], ends[kept]
        offsets = offsets_of(ends - starts)
        frames = buffers.empty((int(offsets[-1]),))

        def read(task: tuple[Shard, int, int]) -> int:
            (shard, a, b), before = task, disk_reads()
            if limits.stop and limits.stop.is_set():
                raise StoreError("The reading was stopped.")
            _read_spans(shard, starts[a:b], ends[a:b], frames[offsets[a] : offsets[b]])
            return disk_reads() - before

        cuts = offsets.searchsorted(np.arange(0, offsets[-1], _TASK_BYTES))
        tasks: Sequence[tuple[Shard, int, int]] = [
            (shard, a, b)
            for shard, part, _ in self.shards.parts(rows)
            for a, b in pairwise(
                np.unique([part.start, *cuts.clip(part.start, part.stop), part.stop])
            )
        ]
        self.may_be_cold = sum(ordered_map(read, tasks, _THREADS, ahead=len(tasks))) > 0
        return Loaded(rows, Ragged(frames, offsets), False)


def _read_spans(shard: Shard, starts: Ints, ends: Ints, out: Array) -> None:
    """Read through small gaps, which a subset of small records has between nearly all of them."""
    reads = merge_nearby(starts, ends, _SMALL_GAP)
    saved = np.count_nonzero(starts[1:] != ends[:-1]) + 1 - len(reads.starts)
    offsets = offsets_of(reads.ends - reads.starts)
    # Cutting the gaps out is one more copy, which pays only if it saves many reads.
    if saved <= len(starts) // 16 or offsets[-1] - len(out) > _MOST_WASTE * len(out):
        shard.read_spans(starts, ends, out)
        return
    shard.read_spans(reads.starts, reads.ends, wider := buffers.empty((int(offsets[-1]),)))
    shifts = np.repeat(offsets[:-1] - reads.starts, np.diff(reads.edges))
    out[:] = spans.cut(wider, starts + shifts, ends + shifts).values
