"""The shards of a split, as one table of records."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from recordkit import memory
from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from recordkit.order import inverse
from recordkit.read.shard import Origin, Shard
from recordkit.read.windows import WindowCache

T = TypeVar("T")


class ShardSet:
    """Gathers any rows. What it returns shares no memory with the files."""

    def __init__(self, layout: Layout, shards: Sequence[Shard], origin: Origin) -> None:
        self.layout, self.shards, self.origin = layout, tuple(shards), origin
        infos = [shard.info for shard in shards]
        self.starts = offsets_of(np.array([info.records for info in infos]))
        self.compressed = any(info.compression for info in infos)
        self.mean_record_bytes = sum(info.raw_bytes for info in infos) // len(self)
        sizes = {info.record_bytes for info in infos}
        self._size = sizes.pop() if len(sizes) == 1 else None
        self._windows = WindowCache()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def columns(self, rows: Ints, names: Sequence[str], check_crc: bool = True) -> Batch:
        """Return fields of the rows, with bits packed and images still encoded."""
        return self._read(rows, check_crc, lambda f, at: decode(self.layout, f, names, at))

    def frames(self, rows: Ints, check_crc: bool = True) -> Ragged:
        """Return the rows as they lie in the files."""
        return self._read(
            rows, check_crc, lambda f, at: f if at is None else spans.take(f, inverse(at))
        )

    def locate(self, row: int) -> tuple[Shard, int]:
        """Return the shard that holds a row, and the record's number in it."""
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.shards[number], int(row - self.starts[number])

    def _read(self, rows: Ints, check_crc: bool, finish: Callable[[Ragged, Ints | None], T]) -> T:
        """Gather in file order, and let `finish` restore the order asked for as it copies."""
        places = None
        if (rows[1:] < rows[:-1]).any():
            places = np.argsort(rows)
            rows = rows[places]
        frames = self._gather(rows)
        try:
            if check_crc and not self.compressed and not framing.all_intact(frames, self._size):
                raise BadRecordError(*next(framing.damaged(frames)))
            return finish(frames, places)
        except BadRecordError as error:
            shard, record = self.locate(rows[error.index])
            reason = error.reason if error.reason.startswith("its ") else f"it {error.reason}"
            raise shard.damage(reason, record) from None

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
        cuts = np.searchsorted(rows, self.starts)
        for number in np.flatnonzero(cuts[1:] > cuts[:-1]).tolist():
            part = slice(cuts[number], cuts[number + 1])
            yield self.shards[number], part, rows[part] - self.starts[number]
