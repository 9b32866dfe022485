"""Arrays in memory, or in .npy and .npz files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints
from recordkit.errors import BadRecordError, InputError, OptionError
from recordkit.schema import Field, Schema, value_count
from recordkit.sources.arrays.npy import NPY_MAGIC, read_npy, read_npz
from recordkit.sources.labels import find_labels
from recordkit.sources.source import Source, Traits, digest
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import PathLike, is_path, location
from recordkit.storage.tables import MemoryTable, Table


class Arrays(Source):
    """One field for each array; row `i` of every array makes record `i`.

    `arrays` is a .npz or .npy file, or a mapping of names to arrays or .npy files. Numbers come
    back bit for bit. `bits` names arrays of 0 and 1 to store packed and read as float32. `label`
    names a class field.
    """

    def __init__(
        self,
        arrays: PathLike | Mapping[str, Any],
        *,
        bits: str | Sequence[str] = (),
        label: str | None = None,
    ) -> None:
        given = named_arrays(arrays) if is_path(arrays) else arrays
        if not isinstance(given, Mapping):
            raise OptionError(
                "Expected a .npz file, or a dict of arrays such as {'image': images}."
            )
        self._tables = tables = {name: _table(name, value) for name, value in given.items()}
        _check_lengths(tables)
        found = Schema({name: _field(name, table) for name, table in tables.items()})
        fields = dict(found)
        for name in [bits] if isinstance(bits, str) else bits:
            if found[name].encoding == "bytes_list" or name == label:
                raise OptionError(f"{name!r} cannot be bits: it is text, or the label.")
            fields[name] = Field("bits", found[name].shape)
        self._labels = {}
        if label is not None and found[label]:
            self._labels[label] = find_labels(label, tables[label].chunks())
            fields[label] = self._labels[label].field
        self.schema = Schema(fields)
        files = [arrays] if is_path(arrays) else given.values()
        self._traits = Traits(
            inputs=[str(location(f)) for f in files if is_path(f)],
            longest={n: _longest(tables[n]) for n, f in fields.items() if f == Field("string")},
            slow_to_seek=any(table.slow_to_seek for table in tables.values()),
        )

    def __len__(self) -> int:
        return len(next(iter(self._tables.values())))

    def take(self, rows: Ints) -> Batch:
        return {name: self._column(name, rows) for name in self.schema}

    def fingerprint(self) -> str:
        return digest(self.schema, [table.fingerprint() for table in self._tables.values()])

    def _values(self, name: str, rows: Ints) -> Batch:
        return {name: self._column(name, rows)}

    def _column(self, name: str, rows: Ints) -> Array:
        values, field = self._tables[name].take(rows), self.schema[name]
        if name in self._labels:
            return self._labels[name].encode(values)
        if field.dtype != "bits":
            return values.astype(object) if values.dtype.kind in "SU" else values
        values = values.reshape(len(rows), value_count(field))
        ones = values != 0
        if values.dtype != bool and (wrong := values != ones).any():
            raise BadRecordError(
                int(wrong.any(axis=1).argmax()),
                f"{name!r} holds {values[wrong][0]}, and bits can only be 0 or 1",
            )
        return np.packbits(ones, axis=1)


def named_arrays(file: PathLike) -> dict[str, Table]:
    """Return the arrays of a .npz file, or that of a .npy file under the file's name."""
    path = location(file)
    magic = InputFile.of(path).start(len(NPY_MAGIC))
    return read_npz(path) if magic.startswith(b"PK") else {path.stem: read_npy(path)}


def _table(name: str, value: Any) -> Table:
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
        hint = " For Keras's mnist.npz, use `convert mnist`." if "x_train" in tables else ""
        raise InputError(f"The arrays must have the same number of rows: {listed}.{hint}")
    if lengths == {0}:
        raise InputError("The arrays have no rows.")


def _field(name: str, table: Table) -> Field:
    dtype: Any = {"U": "string", "S": "bytes"}.get(table.dtype.kind, table.dtype)
    if table.dtype == object:
        kinds = {type(item) for chunk in table.chunks() for item in chunk.flat}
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


def _longest(table: Table) -> int:
    return max(
        max(len(text.encode(errors="replace")) for text in chunk.tolist())
        for chunk in table.chunks()
    )
