"""Which stored records a split shows. Other layers read a split through this."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recordkit.columns import Batch, Ints
from recordkit.dataset.decode_images import decoded
from recordkit.dataset.fetched import Fetched
from recordkit.dataset.shard import Shard
from recordkit.dataset.shard_set import ShardSet
from recordkit.errors import BadRecordError
from recordkit.parallel.forks import unforked
from recordkit.schema import is_image


@dataclass(frozen=True, eq=False)
class View:
    """Record `i` of the split is row `rows[i]` of the store."""

    store: ShardSet
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def identity(self) -> str:
        """The same for the same records in the same order, wherever the dataset is moved."""
        content = [(s.info.records, s.info.bytes, s.info.crc32c) for s in self.store.shards]
        rows = self.rows.start, len(self), self.rows.step
        return hashlib.blake2b(repr((content, rows)).encode(), digest_size=8).hexdigest()

    @cached_property
    def shard_numbers(self) -> slice:
        """The store's shards that hold the records."""
        if not self.rows:
            return slice(0, 0)
        first, last = np.searchsorted(self.store.starts, [self.rows[0], self.rows[-1]], "right")
        return slice(int(first) - 1, int(last))

    @property
    def shards(self) -> Sequence[Shard]:
        return self.store.shards[self.shard_numbers]

    def records_before(self, stored_rows: Ints) -> Ints:
        """Return how many of the records lie before each of these rows of the store."""
        return np.clip(-((self.rows.start - stored_rows) // self.rows.step), 0, len(self))

    @property
    def is_dense(self) -> bool:
        """Whether neighbouring records are neighbours in the shards too."""
        return self.rows.step == 1

    def stored_rows(self, records: Ints) -> Ints:
        return self.rows.start + records * self.rows.step

    def sizes(self, records: Ints, held: Sequence[Fetched] | None = None) -> Ints:
        """Return the bytes that each record takes in its shard, before compression."""
        with unforked():
            return self.store.sizes(self.stored_rows(records), held)

    def columns(
        self,
        records: Ints,
        names: Sequence[str],
        check_crc: bool = True,
        image_size: tuple[int, int] | None = None,
        as_float: Collection[str] = (),
        held: Sequence[Fetched] | None = None,
        decode: bool = True,
        threads: int | None = None,
    ) -> Batch:
        """Return fields of the records, with bits still packed. Unless `decode`, images stay files."""
        rows, schema = self.stored_rows(records), self.store.layout.schema
        with unforked():
            batch = self.store.columns(rows, names, check_crc, () if image_size else as_float, held)
            try:
                images = [name for name in names if decode and is_image(schema[name])]
                return batch | {
                    n: decoded(n, schema[n], batch, image_size, threads) for n in images
                }
            except BadRecordError as error:
                raise self.store.damage(rows[error.index], error.reason) from None
