"""Frames of shards at a URL, fetched in ranges with no copy of the shard."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.dataset.fetch.fetcher import RangeFetcher
from recordkit.dataset.fetch.loaded import Limits, Loaded
from recordkit.dataset.fetch.shard_list import ShardList
from recordkit.dataset.frame_reader import frame_bounds
from recordkit.dataset.shard import Shard
from recordkit.errors import DamagedDatasetError
from recordkit.format import framing
from recordkit.format.manifest import TAIL_BYTES
from recordkit.storage.cache import cache_cap
from recordkit.storage.ranges import RangedFile, Spans, fetch_spans
from recordkit.storage.tables import MemoryTable, Table

_GAP_BYTES = 250_000  # Between scattered records. Reading through it is cheaper than a request.
_SMALL_INDEX, _KEPT_INDEXES = 64_000, 512  # Such an index is fetched whole, and kept.


Result = TypeVar("Result")


class _Entries(Table):
    """Room for the entries of an index that have these ascending `numbers`."""

    def __init__(self, length: int, numbers: Ints) -> None:
        self._numbers, self.values = numbers, np.empty(len(numbers), "<i8")
        self.shape, self.dtype = (length,), self.values.dtype

    def spans(self, index: RangedFile) -> Spans:
        return Spans(index, 8 * self._numbers, 8 * self._numbers + 8, self.values.view("u1"))

    def take(self, rows: Ints) -> Array:
        return self.values[self._numbers.searchsorted(rows)]


class UrlFetcher(RangeFetcher):
    """Checks every frame as it arrives, so that a fault of the cache or the network is retried."""

    def __init__(self, shards: ShardList) -> None:
        super().__init__(shards)
        self._recognized: set[Shard] = set()
        self._indexes: OrderedDict[Shard, Table] = OrderedDict()

    @cached_property
    def _files(self) -> dict[Shard, list[RangedFile]]:
        """Each shard's file, and its index if that is remote too.

        Every epoch visits all shards, so evicting one for another would only lose both. The first
        shards get the room, and the others are never cached.
        """
        files, room = {}, cache_cap() * 4 // 5
        for shard in dict.fromkeys(shard for shard in self.shards.shards if shard.is_remote):
            room -= sum(copy.size for copy in shard.copies)
            files[shard] = [
                RangedFile(copy, shard.listed.get(copy.url.name), room >= 0)
                for copy in shard.copies
            ]
        return files

    @cached_property
    def _honours_ranges(self) -> bool:
        return next(iter(self._files)).copies[0].url.honours_ranges()

    def _sizes(self, rows: Ints) -> Ints:
        starts, ends = self._retried(partial(self._bounds, rows, Limits()), rows)
        return ends - starts

    def _read(self, rows: Ints, limits: Limits) -> Loaded:
        return self._retried(partial(self._read_once, rows, limits), rows)

    def _retried(self, read: Callable[[], Result], rows: Ints) -> Result:
        try:
            return read()
        except DamagedDatasetError:  # The fault may be the cache's, or the network's.
            self._forget(rows)
        try:
            return read()
        except DamagedDatasetError:
            self._forget(rows)
            raise

    def _forget(self, rows: Ints) -> None:
        for shard, _, _ in self.shards.parts(rows):
            self._indexes.pop(shard, None)
            for file in self._files[shard]:
                file.forget()

    def _fetch(self, wanted: Sequence[Spans], limits: Limits) -> None:
        gap = 0 if limits.skip_gaps else _GAP_BYTES
        fetch_spans(wanted, gap, self._honours_ranges, limits.stop)

    def _read_once(self, rows: Ints, limits: Limits) -> Loaded:
        starts, ends = self._bounds(rows, limits)
        kept = limits.fitting(ends - starts)
        rows, starts, ends = rows[kept], starts[kept], ends[kept]
        offsets = offsets_of(ends - starts)
        frames = Ragged(buffers.empty((int(offsets[-1]),)), offsets)
        parts = [*self.shards.parts(rows)]
        wanted = [
            Spans(self._files[shard][0], starts[part], ends[part], frames[part].values)
            for shard, part, _ in parts
        ]
        # Intact records could still be those of another conversion. A shard's last bytes tell.
        tails = {}
        for shard in dict.fromkeys(s for s, _, _ in parts if s not in self._recognized):
            end, tails[shard] = np.array([shard.info.bytes]), np.empty(TAIL_BYTES, np.uint8)
            wanted.append(Spans(self._files[shard][0], end - TAIL_BYTES, end, tails[shard]))
        self._fetch(wanted, limits)
        for shard, tail in tails.items():
            shard.check_tail(tail.tobytes())
            self._recognized.add(shard)
        for shard, part, records in parts:
            if fault := framing.first_damage(frames[part], shard.info.record_bytes):
                raise shard.damage(fault[1], int(records[fault[0]]))
        return Loaded(rows, frames, True)

    def _bounds(self, rows: Ints, limits: Limits) -> tuple[Ints, Ints]:
        """Return where the frames of ascending, distinct rows start and end in their shards."""
        parts = [(shard, records) for shard, _, records in self.shards.parts(rows)]
        indexes = [self._index(shard, records) for shard, records in parts]
        unread = [
            (shard, index)
            for (shard, _), index in zip(parts, indexes, strict=True)
            if isinstance(index, _Entries)
        ]
        self._fetch([entries.spans(self._files[shard][1]) for shard, entries in unread], limits)
        for shard, entries in unread:
            if _has_small_index(shard):
                self._keep_index(shard, entries.values)
        bounds = [
            frame_bounds(at, s.info.records, s.info.bytes, s.info.record_bytes, index, s.damage)
            for (s, at), index in zip(parts, indexes, strict=True)
        ]
        return np.concatenate([a for a, _ in bounds]), np.concatenate([b for _, b in bounds])

    def _index(self, shard: Shard, records: Ints) -> Table | None:
        """Return a shard's index if it is at hand, or room for the entries to fetch."""
        if (kept := self._indexes.get(shard)) is not None:
            return kept
        if len(self._files[shard]) == 1:
            local = shard.local_index()
            return None if local is None else MemoryTable(local)
        count = shard.info.records
        if _has_small_index(shard):
            return _Entries(count, np.arange(count))
        return _Entries(count, np.union1d(records, records[records > 0] - 1))

    def _keep_index(self, shard: Shard, ends: Array) -> None:
        shard.check_index(ends.view("u1"))
        self._indexes[shard] = MemoryTable(ends)
        if len(self._indexes) > _KEPT_INDEXES:
            self._indexes.popitem(last=False)


def _has_small_index(shard: Shard) -> bool:
    return 8 * shard.info.records <= _SMALL_INDEX
