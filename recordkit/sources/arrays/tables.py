"""Arrays of one length, as a source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, offsets_of, presence
from recordkit.errors import BadRecordError, InputError, OptionError
from recordkit.schema import Field, Schema, fixed_shape, is_list, value_count, with_notes
from recordkit.sources.arrays.npy import named_arrays
from recordkit.sources.labels import find_labels
from recordkit.sources.python_values import is_missing, not_for_numpy
from recordkit.sources.source import Source, digest
from recordkit.sources.traits import Traits
from recordkit.storage.paths import is_path
from recordkit.storage.tables import MemoryTable, Table


class TableSource(Source):
    def __init__(
        self,
        tables: Mapping[str, Table],
        bits: Sequence[str] = (),
        label: str | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self._tables = tables
        _check_lengths(tables)
        found = Schema({name: _field(name, table) for name, table in tables.items()})
        fields = dict(found)
        for name in bits:
            if found[name].encoding == "bytes_list" or name == label:
                raise OptionError(f"{name!r} cannot be bits: it is text, or the label.")
            fields[name] = Field("bits", found[name].shape)
        self._labels = {}
        if label is not None and found[label]:
            gaps = found[label].optional
            chunks = (chunk[_is_text(chunk)] if gaps else chunk for chunk in tables[label].chunks())
            self._labels[label] = labels = find_labels(label, chunks)
            fields[label] = Field(labels.field.dtype, classes=labels.field.classes, optional=gaps)
        self.schema = with_notes(fields, {name: {"label": name} for name in self._labels})
        self._traits = Traits(
            inputs=inputs,
            longest={n: _longest(tables[n]) for n, f in fields.items() if f == Field("string")},
            slow_to_seek=any(table.slow_to_seek for table in tables.values()),
        )

    def __len__(self) -> int:
        return len(next(iter(self._tables.values())))

    def take(self, rows: Ints) -> Batch:
        return {key: c for name in self.schema for key, c in self._values(name, rows).items()}

    def fingerprint(self) -> str:
        return digest(self.schema, [table.fingerprint() for table in self._tables.values()])

    def _values(self, name: str, rows: Ints) -> Batch:
        values = self._tables[name].take(rows)
        if not self.schema[name].optional:
            return {name: self._column(name, values)}
        has = _is_text(values)
        return {name: self._column(name, np.where(has, values, "")), presence(name): has}

    def _column(self, name: str, values: Array) -> Array | Ragged:
        field = self.schema[name]
        if is_list(field):
            nothing = np.empty((0, *fixed_shape(field)), field.dtype)
            return Ragged(
                np.concatenate([nothing, *values]), offsets_of(np.array([*map(len, values)]))
            )
        if name in self._labels:
            return self._labels[name].encode(values)
        if field.dtype != "bits":
            return values.astype(object) if values.dtype.kind in "SU" else values
        values = values.reshape(len(values), value_count(field))
        ones = values != 0
        if values.dtype != bool and (wrong := values != ones).any():
            raise BadRecordError(
                int(wrong.any(axis=1).argmax()),
                f"{name!r} holds {values[wrong][0]}, and bits can only be 0 or 1",
            )
        return np.packbits(ones, axis=1)


def as_table(name: str, value: Any) -> Table:
    if isinstance(value, Table):
        return value
    if is_path(value):
        first, *others = named_arrays(value).values()
        if others:
            raise OptionError(f"{value} holds several arrays, so it cannot be the field {name!r}.")
        return first
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name!r} has masked values. Choose what they become with .filled().")
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of {name!r} differ in shape, so it is not an array.") from None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name!r} {not_for_numpy(value, error)}.") from None
    # NumPy's own strings drop trailing NULs, and turn numbers among them into text.
    if array.dtype.kind == "T" or (array.dtype.kind in "SU" and not isinstance(value, np.ndarray)):
        array = np.array(value, object)
    if not array.ndim:
        raise InputError(f"{name!r} is a single value. Each array needs a row for every record.")
    return MemoryTable(array)


def _check_lengths(tables: Mapping[str, Table]) -> None:
    lengths = {len(table) for table in tables.values()}
    if len(lengths) > 1:
        listed = ", ".join(f"{name} has {len(table):,}" for name, table in tables.items())
        raise InputError(
            f"The arrays must have the same number of rows: {listed}. Pick some with --fields or --drop."
        )
    if lengths == {0}:
        raise InputError("The arrays have no rows.")


def _field(name: str, table: Table) -> Field:
    dtype: Any = {"U": "string", "S": "bytes"}.get(table.dtype.kind, table.dtype)
    if table.dtype == object:
        kinds = {type(item) for chunk in table.chunks() for item in chunk.flat}
        if str in kinds and len(kinds) > 1 and len(table.shape) == 1:
            others = (item for chunk in table.chunks() for item in chunk[~_is_text(chunk)])
            if all(map(is_missing, others)) and not all(issubclass(k, str) for k in kinds):
                return Field("string", optional=True)
        if kinds == {np.ndarray} and len(table.shape) == 1:
            found = {(item.dtype, item.shape[1:]) for chunk in table.chunks() for item in chunk}
            if (
                len(found) == 1
                and (first := next(table.chunks())[0]).ndim
                and first.dtype.kind in "biuf"
            ):
                return Field(first.dtype, (None, *first.shape[1:]))
        dtype = next((t for t in (str, bytes) if all(issubclass(k, t) for k in kinds)), None)
        if dtype is None:
            raise InputError(
                f"{name!r} holds {', '.join(sorted(kind.__name__ for kind in kinds))} objects. "
                "An array must be all numbers, all str or all bytes."
            )
    try:
        return Field(dtype, table.shape[1:])
    except OptionError as error:
        raise InputError(f"{name!r}, of shape {table.shape}, cannot be stored. {error}") from None


def _is_text(values: Array) -> Array:
    return np.array([isinstance(value, str) for value in values], bool)


def _longest(table: Table) -> int:
    return max(
        max(len(text.encode(errors="replace")) for text in chunk.tolist())
        for chunk in table.chunks()
    )
