"""The task that packs some rows of one split."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of, presence
from recordkit.errors import BadRecordError, InputError, SourceChangedError
from recordkit.format.encode import check_column
from recordkit.parallel.runner import Tick
from recordkit.schema import Schema, value_count
from recordkit.sources.source import Source
from recordkit.storage.paths import Location
from recordkit.storage.tables import CHUNK_BYTES
from recordkit.write.packing.fill import cut
from recordkit.write.packing.packed_fields import packed_lengths
from recordkit.write.packing.packed_records import Spooled, spool

# Examples are packed once they hold this many numbers, and can fill this many records.
_NUMBERS, _RECORDS = 1 << 23, 64


@dataclass
class Window:
    """What became of a task's rows."""

    split: str
    files: list[Spooled] = field(default_factory=list)
    examples: int = 0
    values: int = 0
    empty: int = 0
    too_long: int = 0
    skipped: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Packing:
    """What all windows share."""

    source: Source
    schema: Schema  # Of the packed records.
    record_bytes: int  # Of the source's.
    skip: bool
    folder: Location
    rows_of: str  # The source, as an error calls it.


@dataclass(frozen=True)
class WindowTask:
    work: Packing
    split: str
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __call__(self, tick: Tick) -> Window:
        work, window = self.work, Window(self.split)
        name, size = next(iter((names := packed_lengths(work.schema)).items()))
        width = sum(value_count(work.schema[each]) for each in names) // size
        enough, held, count = max(_NUMBERS // width, _RECORDS * size), list[Batch](), 0
        step = max(1, min(CHUNK_BYTES // work.record_bytes, work.source._traits.rows_at_once))
        for start in range(0, len(self), step):
            for lists in self._good_lists(rows := self.rows[start : start + step], window):
                held.append(lists)
                count += len(lists[name].values)
            if held and (count >= enough or start + step >= len(self)):
                joined = {each: concatenate([lists[each] for lists in held]) for each in names}
                held, count = [], 0
                self._pack(joined, size, window)
            tick(len(rows))
        return window

    def _pack(self, lists: Batch, size: int, window: Window) -> None:
        lengths = next(iter(lists.values())).lengths
        window.examples += int((lengths > 0).sum())
        window.empty += int((lengths == 0).sum())
        window.too_long += int((lengths > size).sum())
        window.values += int(lengths.sum())
        if lengths.any():
            values = {name: column.values for name, column in lists.items()}
            window.files.append(
                spool(self.work.schema, values, cut(lengths, size), self.work.folder)
            )

    def _good_lists(self, rows: Ints, window: Window) -> Iterator[Batch]:
        try:
            lists = self._lists(rows)
        except SourceChangedError:
            raise
        except InputError as error:
            message = str(error)
            if isinstance(error, BadRecordError):
                message = f"Record {rows[error.index]} of {self.work.rows_of}: {error}."
            if not self.work.skip:
                raise InputError(f"{message}\nFix it, or pass --on-error skip.") from None
        else:
            yield lists
            return
        if len(rows) == 1:
            window.skipped.append(message)
            return
        for half in np.array_split(rows, 2):
            yield from self._good_lists(half, window)

    def _lists(self, rows: Ints) -> Batch:
        source, lists = self.work.source, dict[str, Ragged]()
        batch = source.take(rows)
        for name in packed_lengths(self.work.schema):
            check_column(name, source.schema[name], batch, len(rows))
            lists[name] = _as_lists(batch[name], batch.get(presence(name)))
        (first, model), *others = lists.items()
        for name, column in others:
            if len(odd := np.flatnonzero(column.lengths != model.lengths)):
                raise BadRecordError(
                    int(odd[0]),
                    f"{first!r} has the length {model.lengths[odd[0]]:,}, and {name!r} has "
                    f"{column.lengths[odd[0]]:,}. Fields that are packed together need one length",
                )
        return lists


def _as_lists(column: Ragged | np.ndarray, has: np.ndarray | None) -> Ragged:
    """Arrays of one shape are lists too, and a missing value is an empty one."""
    if not isinstance(column, Ragged):
        array = np.asarray(column)
        lists = Ragged(
            array.reshape(-1, *array.shape[2:]), np.arange(len(array) + 1) * array.shape[1]
        )
    else:
        lists = column
    if has is None or np.all(has):
        return lists
    return Ragged(lists[np.flatnonzero(has)].values, offsets_of(lists.lengths * has))
