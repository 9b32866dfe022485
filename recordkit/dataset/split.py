"""A split: a sequence of records with random access."""

import hashlib
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from recordkit.columns import Array, Batch, Ints, presence
from recordkit.dataset.decode_images import decoded
from recordkit.dataset.shard import Origin
from recordkit.dataset.shard_set import ShardSet
from recordkit.errors import BadRecordError, OptionError
from recordkit.format.decode import unpack_bits
from recordkit.parallel.forks import unforked
from recordkit.schema import Schema, fixed_shape, is_image

BLOCK_BYTES = 4_000_000  # Read at a time: large enough to hide Python, small enough for the cache.


class Split:
    """The records of one split. It pickles small, and may be used after a fork.

    `split[7]` is a dict of values, with None for a missing one. `split[[7, 3]]` is a batch.
    `split[1000:2000]` is a Split. Every read checks its CRCs.
    """

    def __init__(self, name: str, shards: ShardSet, rows: range | None = None) -> None:
        self.name = name
        self._shards = shards
        self._rows = range(len(shards)) if rows is None else rows

    @property
    def schema(self) -> Schema:
        """The fields of each record."""
        return self._shards.layout.schema

    @property
    def files(self) -> list[str]:
        """The shards that hold the records, in order, ready for `tf.data.TFRecordDataset`."""
        return [str(shard.path) for shard in self._shards.shards[self._shard_span()]]

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: slice) -> "Split": ...
    @overload
    def __getitem__(self, index: int | Sequence[int] | Array) -> Batch: ...
    def __getitem__(self, index: Any) -> "Split | Batch":
        if isinstance(index, slice):
            if index.step is not None and index.step < 1:
                raise OptionError("A slice of a split must go forwards. Index with a list instead.")
            return Split(self.name, self._shards, self._rows[index])
        if isinstance(index, str):
            raise TypeError(f"A split is indexed by record number. Try split[0][{index!r}].")
        if np.ndim(index) == 0:
            return self.__getitems__([operator.index(index)])[0]
        return self._batch(index)

    def __iter__(self) -> Iterator[Batch]:
        step = max(1, min(64, BLOCK_BYTES // self._shards.mean_record_bytes))
        for start in range(0, len(self), step):
            yield from self.__getitems__(range(len(self))[start : start + step])

    def __repr__(self) -> str:
        return f"Split({self.name!r}, {len(self):,} records, {self.schema}, id={self._identity})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._shards.origin, self.name, self._rows)

    @cached_property
    def _identity(self) -> str:
        """The same for the same records in the same order, wherever the dataset is moved."""
        content = [(s.info.records, s.info.bytes, s.info.crc32c) for s in self._shards.shards]
        rows = self._rows.start, len(self), self._rows.step
        return hashlib.blake2b(repr((content, rows)).encode(), digest_size=8).hexdigest()

    def _shard_span(self) -> slice:
        if not self._rows:
            return slice(0, 0)
        first, last = np.searchsorted(self._shards.starts, [self._rows[0], self._rows[-1]], "right")
        return slice(int(first) - 1, int(last))

    def _stored_rows(self, indices: Ints) -> Ints:
        return self._rows.start + indices * self._rows.step

    def _batch(self, index: Any) -> Batch:
        indices = np.asarray(index)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError("A split is indexed by an integer, a slice or a flat list of integers.")
        if (outside := (indices < -len(self)) | (indices >= len(self))).any():
            raise IndexError(
                f"Record {indices[outside][0]} is outside {self.name!r}, which has {len(self):,}."
            )
        rows = self._stored_rows(indices.astype(np.int64) % max(1, len(self)))
        return unpacked(self.schema, self._columns(rows, list(self.schema)))

    def _columns(
        self,
        rows: Ints,
        names: Sequence[str],
        check_crc: bool = True,
        image_size: tuple[int, int] | None = None,
        as_float: Sequence[str] = (),
    ) -> Batch:
        """Return fields of stored rows, with images decoded and bits still packed."""
        with unforked():
            batch = self._shards.columns(rows, names, check_crc, () if image_size else as_float)
            try:
                return batch | {
                    name: decoded(name, self.schema[name], batch, image_size)
                    for name in names
                    if is_image(self.schema[name])
                }
            except BadRecordError as error:
                raise self._shards.damage(rows[error.index], error.reason) from None

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several records with one read. PyTorch's DataLoader calls this."""
        return records_of(self.schema, self._batch(indices))


def records_of(schema: Schema, batch: Batch) -> list[Batch]:
    """Return a dict of values for each row, with None for a missing one."""
    names = [name for name in batch if name in schema]
    records = [
        dict(zip(names, row, strict=True)) for row in zip(*(batch[n] for n in names), strict=True)
    ]
    for name in (name for name in names if schema[name].optional):
        for row in np.flatnonzero(~batch[presence(name)]):
            records[row][name] = None
    return records


def unpacked(schema: Schema, batch: Batch) -> Batch:
    """Return the batch with its `bits` columns as float32."""
    return batch | {
        name: unpack_bits(batch[name], fixed_shape(field))
        for name, field in schema.items()
        if field.dtype == "bits" and name in batch
    }


def _reopen(origin: Origin, name: str, rows: range) -> Split:
    return Split(name, origin.open()[name]._shards, rows)
