"""Shards end to end, and which of them holds each row."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from recordkit.columns import Ints, offsets_of
from recordkit.dataset.shard import Shard
from recordkit.errors import DamagedDatasetError


class ShardList:
    """Rows count the records of all the shards in turn. A shard may be listed more than once."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = tuple(shards)
        self.starts = offsets_of(np.array([shard.info.records for shard in shards]))
        sizes = {shard.info.record_bytes for shard in shards}
        self.frame_size = sizes.pop() if len(sizes) == 1 else None  # If all frames have one.

    def numbers(self, rows: Ints) -> Ints:
        """Return the number of each row's shard."""
        return self.starts.searchsorted(rows, "right") - 1

    def parts(self, rows: Ints) -> Iterator[tuple[Shard, slice, Ints]]:
        """Yield each shard that holds some ascending rows, which they are, and their records."""
        starts = self.starts
        first, last = (
            starts.searchsorted([rows[0], rows[-1]], "right").tolist() if len(rows) else (0, 0)
        )
        cuts = [0, *rows.searchsorted(starts[first:last]).tolist(), len(rows)]
        for number, (start, stop) in enumerate(pairwise(cuts), first - 1):
            if start < stop:
                yield self.shards[number], slice(start, stop), rows[start:stop] - starts[number]

    def locate(self, row: int) -> tuple[Shard, int]:
        """Return the shard that holds a row, and the record in it."""
        number = int(self.starts.searchsorted(row, "right")) - 1
        return self.shards[number], int(row - self.starts[number])

    def damage(self, row: int, reason: str) -> DamagedDatasetError:
        """Return an error that names the shard which holds a row, and the record in it."""
        shard, record = self.locate(row)
        return shard.damage(reason, record)
