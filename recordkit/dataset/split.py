"""A split: a sequence of records with random access."""

import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, overload

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, concatenate, count_rows, presence
from recordkit.dataset.grid import show_grid
from recordkit.dataset.identity import record_identities
from recordkit.dataset.read_records import ReadRecords
from recordkit.dataset.rows import Balanced, Rows, Stepped
from recordkit.dataset.sampling import chosen_records, codes_of, fold_numbers
from recordkit.dataset.view import View
from recordkit.dataset.whole_files import files_of
from recordkit.errors import OptionError, RecordkitError, whole_number
from recordkit.format.batches import records_of, unpacked
from recordkit.kinds import kind_of
from recordkit.schema import Schema, value_count
from recordkit.storage.paths import PathLike
from recordkit.threads import ordered_map, usable_cores

BLOCK_BYTES = 4_000_000  # Read at a time: large enough to hide Python, small enough for the cache.
_MOST_AT_ONCE, _USUAL_IMAGE_BYTES = 1 << 16, 500_000
log = logging.getLogger("recordkit")


class Split:
    """The records of one split. It pickles small, and may be used after a fork.

    `split[7]` is a dict of values, with None for a missing one. `split[[7, 3]]` is a batch.
    `split[1000:2000]` is a Split. `split["label"]` is one whole column, in which missing values are
    masked. Every read checks its CRCs.
    """

    def __init__(self, name: str, view: View) -> None:
        self.name, self._view = name, view

    @property
    def schema(self) -> Schema:
        """The fields of each record."""
        return self._view.store.layout.schema

    @property
    def files(self) -> list[str]:
        """The shards that hold the records, in order, ready for `tf.data.TFRecordDataset`.

        A view that shows only part of a shard is refused. A slice gives its shards, and warns.
        """
        return files_of(self._view, self.name)

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, index: slice) -> "Split": ...
    @overload
    def __getitem__(self, index: int | Sequence[int] | Array) -> Batch: ...
    @overload
    def __getitem__(self, index: str) -> Any: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            if index.step is not None and index.step < 1:
                raise OptionError("A slice of a split must go forwards. Index with a list instead.")
            return Split(self.name, self._view.picked(index))
        if isinstance(index, str):
            return self._column(index)
        if np.ndim(index) == 0:
            return self.__getitems__([operator.index(index)])[0]
        return self._batch(index)

    def __iter__(self) -> Iterator[Batch]:
        step = max(1, min(64, BLOCK_BYTES // self._view.store.mean_read_bytes))
        for start in range(0, len(self), step):
            rows = range(len(self))[start : start + step]
            yield from records_of(self.schema, self._batch(rows, in_order=True))

    def select(self, rows: Sequence[int] | Array) -> "Split":
        """Return a view of the records with these numbers, in this order, or of those a mask marks."""
        records = chosen_records(rows, len(self))
        if not len(records):
            raise OptionError(
                f"No record of {self.name!r} is chosen, and a view needs at least one."
            )
        return Split(self.name, self._view.picked(records))

    def filter(
        self, keep: Callable[[Batch], Any], fields: str | Sequence[str] | None = None
    ) -> "Split":
        """Return a view of the records that pass a test. `keep` gives a bool for each of a batch.

        It is called now, and only once for each record. Name the `fields` that it needs, so that
        no others are decoded.
        """
        masks = [np.zeros(0, bool)]
        for batch in self._batches([fields] if isinstance(fields, str) else fields or self.schema):
            try:
                masks.append(mask := np.asarray(keep(batch)))
            except KeyError as error:
                if not (
                    unread := [n for n in self.schema if n not in batch and (n,) == error.args]
                ):
                    raise
                raise OptionError(f"The filter reads {unread[0]!r}. Add that to fields.") from None
            if mask.dtype != bool or mask.shape != (count_rows(batch),):
                raise OptionError(
                    f"The filter gave {mask.dtype}{list(mask.shape)} for {count_rows(batch):,} records. "
                    "It must give a bool for each, as lambda batch: batch['label'] < 5 does."
                )
        if not (mask := np.concatenate(masks)).any() and any(
            f.classes for f in self.schema.values()
        ):
            raise OptionError(
                f"No record of {self.name!r} is chosen, and a view needs at least one. A class "
                "comes as a number: its place in schema[field].classes."
            )
        return self.select(mask)

    def balance(self, field: str) -> "Split":
        """Return a view of about the same length in which each value of `field` is equally frequent.

        Rare classes repeat, and each epoch goes on through the common ones where the last stopped.
        Records that lack the field are left out.
        """
        codes = self._codes(field)
        if not len(records := np.flatnonzero(codes >= 0)):
            raise OptionError(f"No record of {self.name!r} has a value of {field!r}.")
        by_class = self._view.stored_rows(records[np.argsort(codes[records], kind="stable")])
        return Split(
            self.name, View(self._view.store, Balanced(by_class, np.bincount(codes[records])))
        )

    def folds(
        self, count: int, seed: int = 0, stratify: str | None = None, group_by: str | None = None
    ) -> list[tuple["Split", "Split"]]:
        """Return `count` pairs of views, (train, held_out). Each record is held out once.

        `stratify` names a field to spread evenly, and `group_by` one whose equal values stay
        together. So do the repeats of a record in a view.
        """
        if whole_number("count", count, 2) > len(self):
            raise OptionError(f"{len(self):,} records cannot fill {count} folds. Ask for fewer.")
        classes = np.zeros(len(self), np.int64) if stratify is None else self._codes(stratify)
        if group_by is None and (grouped := self._view.store.grouped_by):
            log.warning(
                f"The dataset was divided with --group-by {grouped!r}, and these folds part its "
                f"groups. To keep them together, pass group_by={grouped!r}."
            )
        groups = None if group_by is None else self._codes(group_by)
        if groups is None and self._view.span is None:
            same = record_identities(self._view)
            groups = same if len(np.unique(same)) < len(same) else None
        folds = fold_numbers(count, whole_number("seed", seed), classes, groups)
        return [(self.select(folds != n), self.select(folds == n)) for n in range(count)]

    def show(
        self, count: int = 18, *, transform: Any = None, seed: int = 0, file: PathLike | None = None
    ) -> Any:
        """Draw the first records in a grid, after any `transform`, and return it as a Pillow image.

        A notebook draws that. Elsewhere it opens in a viewer, unless it is saved to `file`.
        Boxes are drawn with their class names, and masks in colour over the image.
        """
        return show_grid(self._view, self.name, count, transform, seed, file)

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

        from recordkit.dataset.as_table import arrow_tables

        return pyarrow.concat_tables(arrow_tables(self._view, categorical))

    def __repr__(self) -> str:
        return (
            f"Split({self.name!r}, {len(self):,} records, {self.schema}, id={self._view.identity})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._view.store, self.name, self._view.rows)

    def _batches(self, fields: Iterable[str]) -> Iterator[Batch]:
        """Yield some fields of all the records, in order."""
        view, chosen = self._view, Schema({name: self.schema[name] for name in fields})
        delivered = sum(
            _USUAL_IMAGE_BYTES if kind_of(f).varies_in_size else 4 * value_count(f)
            for f in chosen.values()
        )
        stored = view.store.mean_record_bytes // (8 if view.store.layout.fixed else 1)
        step = max(1, min(_MOST_AT_ONCE, BLOCK_BYTES // max(1, stored, delivered // 4)))

        def read(start: int) -> Batch:
            records = np.arange(start, min(start + step, len(self)))
            return self._delivered(chosen, records, view.columns(records, [*chosen]))

        starts = range(0, max(1, len(self)), step)
        # Compressed shards must be read forwards.
        return (
            map(read, starts)
            if view.store.compressed
            else ordered_map(read, starts, usable_cores())
        )

    def _column(self, name: str) -> Any:
        batches = list(self._batches([name]))
        column = concatenate([batch[name] for batch in batches])
        if not self.schema[name].optional or isinstance(column, Ragged):
            return column
        gaps = ~np.concatenate([batch[presence(name)] for batch in batches])
        mask = np.broadcast_to(gaps.reshape(-1, *[1] * (column.ndim - 1)), column.shape)
        return np.ma.MaskedArray(column, mask.copy())

    def _codes(self, name: str) -> Ints:
        if self.schema[name].shape not in ((), (1,)):
            raise OptionError(f"{name!r} is {self.schema[name]}, and this needs a single value.")
        return codes_of(self._column(name))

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
        fetcher = store.range_fetcher if store.cached and not in_order else store.fetcher
        stored = self._view.columns(records, list(self.schema), fetcher=fetcher)
        return self._delivered(self.schema, records, stored)

    def _delivered(self, fields: Schema, records: Ints, stored: Batch) -> Batch:
        return unpacked(fields, ReadRecords(self._view, self.name, records, stored).decoded())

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


def _reopen(store: Any, name: str, rows: Rows | range) -> Split:
    if isinstance(rows, range):  # Releases up to 0.3 pickled the dataset's origin, and a range.
        store, rows = view_of(store.open()[name]).store, Stepped(rows)
    return Split(name, View(store, rows))
