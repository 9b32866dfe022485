"""The shards of a split, as one table of records."""

import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from recordkit import memory
from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of, presence
from recordkit.errors import BadRecordError, DamagedDatasetError
from recordkit.format import framing, spans
from recordkit.format.decode import SlotColumns, decode_others
from recordkit.format.layout import Layout
from recordkit.order import inverse
from recordkit.read.shard import Origin, Shard
from recordkit.read.windows import WindowCache
from recordkit.storage.url import Url

_PIECE_BYTES = 2_100_000
_FEW_BYTES = 4_200_000
_LARGE_FIELD = 16_000
_MOST_MAPS = 16


class ShardSet:
    """Gathers any rows. What it returns shares no memory with the files."""

    def __init__(self, layout: Layout, shards: Sequence[Shard], origin: Origin) -> None:
        self.layout, self.shards, self.origin = layout, tuple(shards), origin
        infos = [shard.info for shard in shards]
        self.starts = offsets_of(np.array([info.records for info in infos]))
        self._starts = self.starts.tolist()
        self.compressed = any(info.compression for info in infos)
        self.remote = isinstance(shards[0].path, Url)
        self.mean_record_bytes = sum(info.raw_bytes for info in infos) // len(self)
        sizes = {info.record_bytes for info in infos}
        self._size = sizes.pop() if len(sizes) == 1 else None
        self._windows = WindowCache()
        per_field = self.mean_record_bytes // len(layout.schema)
        self._large = layout.fixed and not self.compressed and per_field >= _LARGE_FIELD

    def __len__(self) -> int:
        return int(self.starts[-1])

    def columns(self, rows: Ints, names: Sequence[str], check_crc: bool = True) -> Batch:
        """Return fields of the rows, with bits packed and images still encoded."""
        slots = SlotColumns(self.layout, names, len(rows))
        # This saves a copy, but keeps the GIL: with more to read, threads do better with pieces.
        if self._large and not slots.others and len(rows) * self.mean_record_bytes <= _FEW_BYTES:
            slots.fill_singly(self._mapped_frames(rows, check_crc))
            return slots.finish()
        places = np.argsort(rows)  # Read in file order, and restore the order asked for in copying.
        rows = rows[places]
        # Fixed records are gathered, checked and copied a piece at a time, while it is in the cache.
        step = max(1, _PIECE_BYTES // self.mean_record_bytes if self.layout.fixed else len(rows))
        others = []
        for start in range(0, max(1, len(rows)), step):
            piece = slice(start, start + step)
            frames = self._checked(rows[piece], check_crc)
            slots.fill(frames, places[piece])
            try:
                others.append(decode_others(self.layout, frames, slots.others))
            except BadRecordError as error:
                raise self.damage(rows[piece][error.index], f"it {error.reason}") from None
        batch, order = slots.finish(), inverse(places)
        batch |= {name: concatenate([part[name] for part in others])[order] for name in others[0]}
        return {key: batch[key] for name in names for key in (name, presence(name)) if key in batch}

    def scan(self) -> None:
        """Read every shard through, and raise at the first damage."""
        for shard in self.shards:
            for _ in shard.stream():
                pass

    def damage(self, row: int, reason: str) -> DamagedDatasetError:
        """Return an error that names the shard which holds a row, and the record in it."""
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.shards[number].damage(reason, int(row - self.starts[number]))

    def _mapped_frames(self, rows: Ints, check_crc: bool) -> Iterator[memoryview]:
        size, starts = self.layout.frame_size, self._starts
        intact, maps = framing.frame_checker(size), dict[int, memoryview]()
        for row in rows.tolist():
            number = bisect.bisect_right(starts, row) - 1
            if number not in maps:
                if len(maps) == _MOST_MAPS:  # Each may hold a descriptor.
                    maps.clear()
                maps[number] = self.shards[number].content()
            at = (row - starts[number]) * size
            frame = maps[number][at : at + size]
            yield frame  # Copying brings it in from memory faster than the CRC would.
            if check_crc and not intact(frame):
                _, reason = next(framing.damaged(spans.from_matrix(np.array([frame]))))
                raise self.damage(row, reason)

    def _checked(self, rows: Ints, check_crc: bool) -> Ragged:
        frames = self._gather(rows)
        if check_crc and not self.compressed and not framing.all_intact(frames, self._size):
            index, reason = next(framing.damaged(frames))
            raise self.damage(rows[index], reason)
        return frames

    def _gather(self, rows: Ints) -> Ragged:
        if not len(rows) or (self._size and not self.compressed):
            block = memory.empty((len(rows), self._size or 0))
            for shard, part, records in self._by_shard(rows):
                # With the default mode, NumPy would gather into a buffer and copy that.
                shard.matrix().take(records, 0, block[part], "clip")
            return spans.from_matrix(block)
        parts = [
            self._windows.frames(shard, at) if shard.info.compression else self._plain(shard, at)
            for shard, _, at in self._by_shard(rows)
        ]
        frames: Ragged = concatenate(parts)
        return frames if frames.values.flags.writeable else frames.copy()

    def _plain(self, shard: Shard, records: Ints) -> Ragged:
        frames = shard.frames(records)
        if self.compressed:  # Its neighbours are checked as they are decompressed.
            for index, reason in framing.damaged(frames):
                raise shard.damage(reason, int(records[index]))
        return frames

    def _by_shard(self, rows: Ints) -> Iterator[tuple[Shard, slice, Ints]]:
        if not len(rows):
            return
        first, last = (bisect.bisect_right(self._starts, int(rows[i])) for i in (0, -1))
        cuts = [0, *rows.searchsorted(self.starts[first:last]).tolist(), len(rows)]
        for number, (start, stop) in enumerate(pairwise(cuts), first - 1):
            if start < stop:
                yield (
                    self.shards[number],
                    slice(start, stop),
                    rows[start:stop] - self._starts[number],
                )
