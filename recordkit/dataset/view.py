"""Which stored records a split shows. Other layers read a split through this."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recordkit.columns import Batch, Ints
from recordkit.dataset.fetch.fetcher import Fetcher
from recordkit.dataset.rows import Listed, Rows, Sorted, Stepped
from recordkit.dataset.shard import Shard
from recordkit.dataset.shard_set import ShardSet
from recordkit.parallel.forks import unforked


@dataclass(frozen=True, eq=False)
class View:
    """Record `i` of the split is row `rows.take(i, epoch)` of the store."""

    store: ShardSet
    rows: Rows
    epoch: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def identity(self) -> str:
        """The same for the same records in the same order, wherever the dataset is moved."""
        content = [(s.info.records, s.info.bytes, s.info.crc32c) for s in self.store.shards]
        return hashlib.blake2b(repr((content, self.rows.key())).encode(), digest_size=8).hexdigest()

    @property
    def span(self) -> range | None:
        """The rows, if this is a whole split or a slice of one."""
        return self.rows.range if isinstance(self.rows, Stepped) else None

    @cached_property
    def shard_numbers(self) -> slice:
        """The store's shards that may hold the records."""
        if not self.span:
            return slice(0, len(self.store.shards) if len(self) else 0)
        first, last = np.searchsorted(self.store.starts, [self.span[0], self.span[-1]], "right")
        return slice(int(first) - 1, int(last))

    @property
    def shards(self) -> Sequence[Shard]:
        return self.store.shards[self.shard_numbers]

    def at(self, epoch: int) -> "View":
        return View(self.store, self.rows, epoch) if self.rows.varies else self

    def in_runs(self) -> "View":
        """Return each epoch's records in an order in which neighbours are stored close together."""
        rows = self.rows.as_runs()
        return self if rows is self.rows else View(self.store, rows or Sorted(self.rows, True))

    def ascending(self) -> "View":
        """Return each epoch's records in the order of the store."""
        return self if self.rows.is_ascending else View(self.store, Sorted(self.rows, False))

    def records_before(self, stored_rows: Ints) -> Ints:
        """Return how many of the records of an ascending view lie before each of these rows."""
        rows = self.rows.of_epoch(self.epoch) if isinstance(self.rows, Sorted) else self.rows
        return rows.before(stored_rows)

    def stored_rows(self, records: Ints) -> Ints:
        return self.rows.take(records, self.epoch)

    def picked(self, records: Ints | slice) -> "View":
        """Return some of the records, as they are in this epoch."""
        if isinstance(records, slice):
            if self.span is not None:
                return View(self.store, Stepped(self.span[records]))
            records = np.arange(*records.indices(len(self)))
        return View(self.store, Listed(self.stored_rows(records)))

    def sizes(self, records: Ints, fetcher: Fetcher | None = None) -> Ints:
        """Return the bytes that each record takes in its shard, before compression."""
        with unforked():
            return (fetcher or self.store.fetcher).sizes(self.stored_rows(records))

    def columns(
        self,
        records: Ints,
        names: Sequence[str],
        *,
        check_crc: bool = True,
        as_float: Collection[str] = (),
        fetcher: Fetcher | None = None,
    ) -> Batch:
        """Return fields of the records as stored: bits are packed, and files are not decoded."""
        rows = self.stored_rows(records)
        with unforked():
            return self.store.columns(rows, names, check_crc, as_float, fetcher)
