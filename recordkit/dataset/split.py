"""A split: a sequence of records with random access."""

import operator
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, overload

import numpy as np

from recordkit.columns import Array, Batch, presence
from recordkit.dataset.shard import Origin
from recordkit.dataset.view import View
from recordkit.errors import OptionError, RecordkitError
from recordkit.format.decode import unpack_bits
from recordkit.schema import Schema, fixed_shape
from recordkit.storage.paths import PathLike

BLOCK_BYTES = 4_000_000  # Read at a time: large enough to hide Python, small enough for the cache.


class Split:
    """The records of one split. It pickles small, and may be used after a fork.

    `split[7]` is a dict of values, with None for a missing one. `split[[7, 3]]` is a batch.
    `split[1000:2000]` is a Split. Every read checks its CRCs.
    """

    def __init__(self, name: str, view: View) -> None:
        self.name, self._view = name, view

    @property
    def schema(self) -> Schema:
        """The fields of each record."""
        return self._view.store.layout.schema

    @property
    def files(self) -> list[str]:
        """The shards that hold the records, in order, ready for `tf.data.TFRecordDataset`."""
        return [str(shard.path) for shard in self._view.shards]

    def __len__(self) -> int:
        return len(self._view.rows)

    @overload
    def __getitem__(self, index: slice) -> "Split": ...
    @overload
    def __getitem__(self, index: int | Sequence[int] | Array) -> Batch: ...
    def __getitem__(self, index: Any) -> "Split | Batch":
        if isinstance(index, slice):
            if index.step is not None and index.step < 1:
                raise OptionError("A slice of a split must go forwards. Index with a list instead.")
            return Split(self.name, View(self._view.store, self._view.rows[index]))
        if isinstance(index, str):
            raise TypeError(f"A split is indexed by record number. Try split[0][{index!r}].")
        if np.ndim(index) == 0:
            return self.__getitems__([operator.index(index)])[0]
        return self._batch(index)

    def __iter__(self) -> Iterator[Batch]:
        step = max(1, min(64, BLOCK_BYTES // self._view.store.mean_record_bytes))
        for start in range(0, len(self), step):
            rows = range(len(self))[start : start + step]
            yield from records_of(self.schema, self._batch(rows, in_order=True))

    def show(
        self, count: int = 18, *, transform: Any = None, seed: int = 0, file: PathLike | None = None
    ) -> Any:
        """Draw the first records in a grid, after any `transform`, and return it as a Pillow image.

        A notebook draws that. Elsewhere it opens in a viewer, unless it is saved to `file`.
        """
        from recordkit.report.grid import show_grid

        return show_grid(self, count, transform, seed, file)

    def to_arrow(self) -> Any:
        """Return all the records as the Arrow table that `recordkit export` would write."""
        return self._as_table(categorical=False)

    def to_pandas(self) -> Any:
        """Return all the records as a pandas DataFrame. A class field becomes a categorical."""
        if not find_spec("pandas"):
            raise RecordkitError("to_pandas needs pandas. Install it with: pip install pandas")
        return self._as_table(categorical=True).to_pandas()

    def _as_table(self, categorical: bool) -> Any:
        import pyarrow

        from recordkit.dataset.as_table import tables_of

        return pyarrow.concat_tables(tables_of(self._view, categorical))

    def __repr__(self) -> str:
        return (
            f"Split({self.name!r}, {len(self):,} records, {self.schema}, id={self._view.identity})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._view.store.origin, self.name, self._view.rows)

    def _batch(self, index: Any, in_order: bool = False) -> Batch:
        indices = np.asarray(index)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError("A split is indexed by an integer, a slice or a flat list of integers.")
        if (outside := (indices < -len(self)) | (indices >= len(self))).any():
            raise IndexError(
                f"Record {indices[outside][0]} is outside {self.name!r}, which has {len(self):,}."
            )
        records = indices.astype(np.int64) % max(1, len(self))
        # From a store, fetch just these records; but whole shards for whoever reads them all.
        store = self._view.store
        held = () if store.cached and not (store.compressed or in_order) else None
        return unpacked(self.schema, self._view.columns(records, list(self.schema), held=held))

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several records with one read. PyTorch's DataLoader calls this."""
        return records_of(self.schema, self._batch(indices))


def view_of(split: Split) -> View:
    """Return what other layers read a split through. Refuse a whole dataset, or its path."""
    if not isinstance(split, Split):
        raise OptionError(
            f"Expected a Split, not {type(split).__name__}. "
            "Pass one such as recordkit.open(path)['train']."
        )
    return split._view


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
    return Split(name, View(view_of(origin.open()[name]).store, rows))
