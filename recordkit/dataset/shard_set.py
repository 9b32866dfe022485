"""The shards of a split, as one table of records."""

import bisect
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of, presence
from recordkit.dataset.shard import Origin, Shard, check_unwritten
from recordkit.dataset.windows import WindowCache
from recordkit.errors import BadRecordError, DamagedDatasetError
from recordkit.format import framing, spans
from recordkit.format.decode import SlotColumns, decode_others
from recordkit.format.layout import Layout
from recordkit.permutation import inverse
from recordkit.storage.medium import medium_of

_PIECE_BYTES = 2_100_000
_MOST_MAPS = 64  # Held by one call of the kernel. Each may hold a descriptor.


class ShardSet:
    """Gathers any rows. What it returns shares no memory with the files."""

    def __init__(self, layout: Layout, shards: Sequence[Shard], origin: Origin) -> None:
        self.layout, self.shards, self.origin = layout, tuple(shards), origin
        infos = [shard.info for shard in shards]
        self.starts = offsets_of(np.array([info.records for info in infos]))
        self._starts = self.starts.tolist()
        self.compressed = any(info.compression for info in infos)
        self.cached = not medium_of(shards[0].path).can_map
        self.mean_record_bytes = sum(info.raw_bytes for info in infos) // len(self)
        sizes = {info.record_bytes for info in infos}
        self._size = sizes.pop() if len(sizes) == 1 else None
        self.even = self._size is not None
        self._windows = WindowCache()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def columns(
        self,
        rows: Ints,
        names: Sequence[str],
        check_crc: bool = True,
        as_float: Collection[str] = (),
    ) -> Batch:
        """Return fields of the rows, with bits packed and images still encoded.

        Those in `as_float` come as float32 where that saves a pass.
        """
        slots = SlotColumns(self.layout, names, len(rows), as_float)
        if not slots.others and not self.compressed:
            self._fill(rows, self.layout.frame_size, tuple(slots.columns.values()), check_crc)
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

    def sizes(self, rows: Ints) -> Ints:
        """Return the bytes that each row's frame takes."""
        places, sizes = np.argsort(rows), np.empty(len(rows), np.int64)
        for shard, part, records in self._by_shard(rows[places]):
            packed = shard.info.compression
            sizes[places[part]] = (
                self._windows.sizes(shard, records) if packed else shard.sizes(records)
            )
        return sizes

    def scan(self) -> None:
        """Read every shard through, and raise at the first damage."""
        for shard in self.shards:
            for _ in shard.stream():
                pass

    def damage(self, row: int, reason: str) -> DamagedDatasetError:
        """Return an error that names the shard which holds a row, and the record in it."""
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.shards[number].damage(reason, int(row - self.starts[number]))

    def _fill(
        self, rows: Ints, size: int, columns: tuple[native.Column, ...], check_crc: bool
    ) -> None:
        """Fill the columns from uncompressed frames of one size, straight from the maps."""
        numbers = self.starts.searchsorted(rows, "right") - 1
        for group, owners, places in _shard_groups(numbers):
            shards = [self.shards[number] for number in group.tolist()]
            files = tuple([shard.content() for shard in shards])
            records = rows[places] - self.starts[group][owners]
            bad = native.gather(files, size, owners, records, places, columns, check_crc)
            if bad >= 0:
                frame = files[owners[bad]].reshape(-1, size)[records[bad]][None]
                fault = framing.first_damage(spans.from_matrix(frame.copy()))
                reason = fault[1] if fault else "it changed while it was being read"
                raise self.damage(rows[places[bad]], reason)
            check_unwritten(shards)

    def _checked(self, rows: Ints, check_crc: bool) -> Ragged:
        if not len(rows) or (self._size and not self.compressed):
            block = buffers.empty((len(rows), size := self._size or framing.OVERHEAD))
            self._fill(rows, size, ((0, size, False, block),), check_crc)
            return spans.from_matrix(block)
        parts = [
            self._windows.frames(shard, at)
            if shard.info.compression
            else shard.frames(at, check_crc)
            for shard, _, at in self._by_shard(rows)
        ]
        frames: Ragged = concatenate(parts)
        return frames

    def _by_shard(self, rows: Ints) -> Iterator[tuple[Shard, slice, Ints]]:
        first, last = (bisect.bisect_right(self._starts, int(rows[i])) for i in (0, -1))
        cuts = [0, *rows.searchsorted(self.starts[first:last]).tolist(), len(rows)]
        for number, (start, stop) in enumerate(pairwise(cuts), first - 1):
            if start < stop:
                yield (
                    self.shards[number],
                    slice(start, stop),
                    rows[start:stop] - self._starts[number],
                )


def _shard_groups(numbers: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield a few shards, each row's shard among them, and where those rows stand in `numbers`."""
    if len(numbers) and numbers.max() < _MOST_MAPS:  # The usual case needs no sorting.
        used = np.bincount(numbers) > 0
        yield used.nonzero()[0], (used.cumsum() - 1)[numbers], np.arange(len(numbers))
        return
    places = np.argsort(numbers, kind="stable")
    touched, owners = np.unique(numbers[places], return_inverse=True)
    for first in range(0, len(touched), _MOST_MAPS):
        part = slice(*owners.searchsorted([first, first + _MOST_MAPS]))
        yield touched[first : first + _MOST_MAPS], owners[part] - first, places[part]
