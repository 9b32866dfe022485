"""Frames of shards at a URL, fetched in ranges with no copy of the shard."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.dataset.fetch.ahead import Fetched, fitting
from recordkit.dataset.frame_reader import frame_bounds
from recordkit.dataset.shard import ByShard, Shard
from recordkit.errors import DamagedDatasetError
from recordkit.format import framing
from recordkit.format.manifest import TAIL_BYTES
from recordkit.storage.cache import cache_cap
from recordkit.storage.ranges import RangedFile, Spans, fetch_spans
from recordkit.storage.tables import MemoryTable, Table

_GAP_BYTES = 250_000  # Between scattered records. Reading through it is cheaper than a request.
_SMALL_INDEX, _KEPT_INDEXES = 64_000, 512  # Such an index is fetched whole, and kept.


class _Entries(Table):
    """Some entries of an index."""

    def __init__(self, length: int, numbers: Ints, values: Array) -> None:
        self.shape, self.dtype, self._numbers, self._values = (
            (length,),
            values.dtype,
            numbers,
            values,
        )

    def take(self, rows: Ints) -> Array:
        return self._values[self._numbers.searchsorted(rows)]


class RangedShards:
    """`by_shard` divides ascending rows into the records of each shard."""

    def __init__(self, shards: Sequence[Shard], by_shard: ByShard) -> None:
        self._shards, self._by_shard = shards, by_shard
        self._recognized: set[Shard] = set()
        self._indexes: OrderedDict[Shard, Table] = OrderedDict()

    @cached_property
    def _files(self) -> dict[Shard, list[RangedFile]]:
        """Each shard's file, and its index if that is remote too.

        Every epoch visits all shards, so evicting one for another would only lose both. The first
        shards get the room, and the others are never cached.
        """
        files, room = {}, cache_cap() * 4 // 5
        for shard in self._shards:
            room -= sum(copy.size for copy in shard.copies)
            files[shard] = [
                RangedFile(copy, shard.listed.get(copy.url.name), room >= 0)
                for copy in shard.copies
            ]
        return files

    @cached_property
    def honours_ranges(self) -> bool:
        return self._shards[0].copies[0].url.honours_ranges()

    def fetch(
        self,
        rows: Ints,
        dense: bool = False,
        most_bytes: int | None = None,
        stop: threading.Event | None = None,
    ) -> Fetched:
        """Fetch and check ascending, distinct rows. The largest are left out to fit `most_bytes`.

        Between the runs of `dense` rows lie those of other ranks, which are not read through.
        """
        try:
            return self._fetch(rows, 0 if dense else _GAP_BYTES, most_bytes, stop)
        except DamagedDatasetError:  # The fault may be the cache's, or the network's.
            self._forget(rows)
        try:
            return self._fetch(rows, 0 if dense else _GAP_BYTES, most_bytes, stop)
        except DamagedDatasetError:
            self._forget(rows)
            raise

    def _forget(self, rows: Ints) -> None:
        for shard, _, _ in self._by_shard(rows):
            self._indexes.pop(shard, None)
            for file in self._files[shard]:
                file.forget()

    def _fetch(
        self, rows: Ints, gap: int, most_bytes: int | None, stop: threading.Event | None
    ) -> Fetched:
        starts, ends = self.bounds(rows, gap, stop)
        kept = fitting(ends - starts, most_bytes)
        rows, starts, ends = rows[kept], starts[kept], ends[kept]
        offsets = offsets_of(ends - starts)
        frames, parts = Ragged(buffers.empty((int(offsets[-1]),)), offsets), [*self._by_shard(rows)]
        wanted = [
            Spans(self._files[shard][0], starts[part], ends[part], frames[part].values)
            for shard, part, _ in parts
        ]
        # Intact records could still be those of another conversion. A shard's last bytes tell.
        tails = {}
        for shard in (shard for shard, _, _ in parts if shard not in self._recognized):
            end, tails[shard] = np.array([shard.info.bytes]), np.empty(TAIL_BYTES, np.uint8)
            wanted.append(Spans(self._files[shard][0], end - TAIL_BYTES, end, tails[shard]))
        fetch_spans(wanted, gap, self.honours_ranges, stop)
        for shard, tail in tails.items():
            shard.check_tail(tail.tobytes())
            self._recognized.add(shard)
        for shard, part, records in parts:
            if fault := framing.first_damage(frames[part], shard.info.record_bytes):
                raise shard.damage(fault[1], int(records[fault[0]]))
        return Fetched(rows, frames, True)

    def bounds(
        self, rows: Ints, gap: int = _GAP_BYTES, stop: threading.Event | None = None
    ) -> tuple[Ints, Ints]:
        """Return where the frames of ascending, distinct rows start and end in their shards."""
        parts, indexes, wanted = [*self._by_shard(rows)], {}, []
        whole: dict[Shard, Array] = {}
        for shard, _, records in parts:
            if (index := self._indexes.get(shard)) is not None:
                indexes[shard] = index
            elif len(self._files[shard]) > 1:
                count = shard.info.records
                small = 8 * count <= _SMALL_INDEX
                numbers = (
                    np.arange(count) if small else np.union1d(records, records[records > 0] - 1)
                )
                values = np.empty(len(numbers), "<i8")
                indexes[shard] = _Entries(count, numbers, values)
                wanted.append(
                    Spans(self._files[shard][1], 8 * numbers, 8 * numbers + 8, values.view("u1"))
                )
                whole |= {shard: values} if small else {}
            elif (local := shard.local_index()) is not None:
                indexes[shard] = MemoryTable(local)
        fetch_spans(wanted, gap, self.honours_ranges, stop)
        for shard, values in whole.items():
            shard.check_index(values.view("u1"))
            self._indexes[shard] = MemoryTable(values)
            if len(self._indexes) > _KEPT_INDEXES:
                self._indexes.popitem(last=False)
        bounds = [
            frame_bounds(
                at, s.info.records, s.info.bytes, s.info.record_bytes, indexes.get(s), s.damage
            )
            for s, _, at in parts
        ]
        return np.concatenate([a for a, _ in bounds]), np.concatenate([b for _, b in bounds])
