"""Samples from Python code: the way in for every format that recordkit does not know."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.account import of_columns
from recordkit.columns import MASK, Batch, Ragged, presence
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout, choose_layout
from recordkit.kinds.plain import MisfitError
from recordkit.schema import Field, Schema, picked
from recordkit.sources.records.samples import Column
from recordkit.sources.selection import Names, Selection
from recordkit.sources.stream import Faults, StreamSource
from recordkit.storage.tables import CHUNK_BYTES
from recordkit.text import some

_SAMPLES_IN_A_CHUNK = 4096


class Records(StreamSource):
    """Dicts or tuples from an iterable, a generator function or a Paddle-style reader creator.

    The reader runs once, when the source is first used. Without a `schema`, each field gets the
    type that holds all its values exactly: None makes it optional, and lengths that differ make it
    a variable-length list. `names` names the parts of tuples. A list of samples, as from
    `paddle.batch`, is a batch. So is a dict or tuple of arrays if `batched` says so, or if each has
    one more dimension than the schema. A DataFrame gives its rows. `fields` and `drop` pick fields by
    name or pattern, and `rename` maps old names to new ones.
    """

    _infers_types = True

    def __init__(
        self,
        reader: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        schema: Schema | Mapping[str, Field] | str | None = None,
        names: Sequence[str] | None = None,
        batched: bool | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(reader, str | bytes | dict) or not (callable(reader) or _is_iterable(reader)):
            raise OptionError(
                "Records takes an iterable of samples, or a function that returns one."
            )
        given = Schema.parse(schema) if isinstance(schema, str) else schema
        self._given = None if given is None else Schema(given)
        self._names = list(names or self._given or ())
        distinct = set(self._names)
        if len(distinct) < len(self._names) or set(self._given or distinct) != distinct:
            raise OptionError("names must be different from each other, and those of the schema.")
        self._reader, self._batched, self._started = reader, batched, False
        self._selection = Selection(fields, drop, rename)

    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        if self._started and isinstance(self._reader, Iterator):
            raise InputError("The iterator is partly used up. Make a new one, or pass a function.")
        self._started = True
        columns: dict[str, Column] = {}
        count = pending = size = 0
        for number, sample in enumerate(self._samples()):
            values = self._named(sample)
            if not columns:
                names, given = list(self._names or values), self._given
                kept = self._selection.apply(names) if self._selection else {n: n for n in names}
                Schema(dict.fromkeys(kept.values(), Field("bool")))  # Refuse bad names at once.
                columns = {
                    old: Column(new, given[old] if given else None) for old, new in kept.items()
                }
            if self._selection:
                values = {n: v for n, v in values.items() if n in kept or n not in names}
            try:
                arrays = self._checked(values, columns)
            except MisfitError as error:
                faults.add(f"Sample {number}: {error}.")
                continue
            for column, array in zip(columns.values(), arrays, strict=True):
                column.add(array)
                if array is not None:
                    size += sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes
            count, pending = count + 1, pending + 1
            if pending == _SAMPLES_IN_A_CHUNK or size > CHUNK_BYTES:
                pending = size = 0
                for column in columns.values():
                    column.flush()
            if count == limit:  # The reader may be endless.
                self._stopped_early = True
                break
        if not count:
            raise InputError(
                f"The reader gave no samples that fit.\n{some(faults, 3, chr(10))}".strip()
            )
        for column in columns.values() if pending else ():
            column.flush()
        faults.account += of_columns(map(str, names), kept)
        columns = {kept[name]: column for name, column in columns.items()}
        schema = Schema({name: column.field() for name, column in columns.items()})
        schema = picked(self._given, kept) if self._given and self._selection else schema
        longest = {n: columns[n].longest for n, field in schema.items() if field == Field("string")}
        chunks = zip(*(column.chunks() for column in columns.values()), strict=True)
        batches = (
            {key: value for part in parts for key, value in part.items()} for parts in chunks
        )
        return choose_layout(schema, longest), batches

    def _samples(self) -> Iterator[Any]:
        items: Any = self._reader
        for _ in range(2):  # A reader creator returns a function, which returns the samples.
            items = items() if callable(items) and not _is_iterable(items) else items
        for number, item in enumerate(_rows_of(items) or items):
            if rows := _rows_of(item):
                yield from rows
                continue
            listed = isinstance(item, list) and all(
                isinstance(part, tuple | Mapping) for part in item
            )
            if listed and self._batched is not False:
                yield from item
            elif self._batched or (self._batched is None and self._has_batch_axis(item)):
                yield from _samples_of(self._named(item), number)
            else:
                yield item

    def _has_batch_axis(self, item: Any) -> bool:
        if not self._given:
            return False
        parts = self._named(item)
        return all(
            _rank(parts.get(name)) == len(field.shape) + 1 for name, field in self._given.items()
        )

    def _named(self, sample: Any) -> Mapping[Any, Any]:
        if isinstance(sample, Mapping):
            return sample
        if hasattr(sample, "_asdict") and not self._names:
            return dict(sample._asdict())
        parts = sample if isinstance(sample, tuple | list) else (sample,)
        extra = (f"field_{number}" for number in range(len(self._names), len(parts)))
        return dict(zip([*self._names, *extra], parts, strict=False))

    def _checked(self, values: Mapping[Any, Any], columns: dict[str, Column]) -> list[Any]:
        if values.keys() != columns.keys():
            if unknown := [name for name in values if name not in columns]:
                raise MisfitError(f"{unknown[0]!r} is not among the fields {some([*columns])}")
            if not self._given:
                absent = next(name for name in columns if name not in values)
                raise MisfitError(f"{absent!r} is left out. For a missing value, give None")
        arrays = []
        for name, column in columns.items():
            try:
                arrays.append(column.check(values.get(name)))
            except MisfitError as error:
                raise MisfitError(f"{name!r} {error}") from None
        return arrays


def _samples_of(batch: Mapping[Any, Any], number: int) -> Iterator[dict[Any, Any]]:
    """Yield a batch's rows. A Loader's marks say which values are missing, and which rows padding."""
    sizes = {name: len(part) if _is_sequence(part) else None for name, part in batch.items()}
    if len(set(sizes.values())) > 1 or None in sizes.values():
        raise InputError(f"Batch {number}: its fields must have one length, not {sizes}.")
    marked = [name for name in batch if presence(name) in batch]
    for row in zip(*batch.values(), strict=True):
        sample = dict(zip(batch, row, strict=True))
        sample |= {name: None for name in marked if not sample.pop(presence(name))}
        if sample.pop(MASK, True):
            yield sample


def _rows_of(frame: Any) -> Iterator[dict[str, Any]] | None:
    """Return the rows of a DataFrame or an Arrow table. Iterating over one gives its columns."""
    if isinstance(frame, dict | tuple | list):
        return None
    if hasattr(frame, "itertuples"):
        names = [*map(str, frame.columns)]
        return (dict(zip(names, row, strict=True)) for row in frame.itertuples(False, None))
    if hasattr(frame, "iter_rows"):
        return map(dict, frame.iter_rows(named=True))
    if hasattr(frame, "to_batches"):
        return (row for part in frame.to_batches(_SAMPLES_IN_A_CHUNK) for row in part.to_pylist())
    return None


def _is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | Ragged) or bool(getattr(value, "shape", ()))


def _rank(value: Any) -> int:
    if isinstance(value, Ragged):
        return 1 + len(value.values.shape)
    if isinstance(value, list | tuple):
        return 1 + (_rank(value[0]) if value else 0)
    return len(np.shape(value)) if hasattr(value, "shape") else 0
