"""One field of a stream of Python samples: check each value, and work out the field from all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recordkit.columns import (
    Array,
    Batch,
    Ragged,
    blank,
    cast_exactly,
    object_array,
    offsets_of,
    presence,
)
from recordkit.errors import InputError
from recordkit.format import spans
from recordkit.kinds import kind_of
from recordkit.kinds.plain import MisfitError
from recordkit.schema import Field, array_dtype, fixed_shape, is_list, value_count
from recordkit.sources.python_values import is_missing, not_for_numpy
from recordkit.storage.spool import Spool
from recordkit.text import is_unicode

_KINDS = {"string": "text", "bytes": "bytes"}


def as_array(value: Any) -> Array:
    """Return a copy, since a generator may go on to reuse its buffer."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return object_array([value if isinstance(value, str) else bytes(value)]).reshape(())
    try:
        array = np.asarray(value)
    except ValueError:
        raise MisfitError("has rows of different lengths") from None
    except (TypeError, RuntimeError) as error:
        raise MisfitError(not_for_numpy(value, error)) from None
    if array.dtype.kind in "SUTO":
        array = np.array(value, object)  # NumPy's own strings drop trailing NULs.
        if not any(all(isinstance(item, kind) for item in array.flat) for kind in (str, bytes)):
            kinds = sorted({type(item).__name__ for item in array.flat})
            raise MisfitError(f"holds {' and '.join(kinds)}, which cannot be stored as it is")
        return array
    widest = 16 if array.dtype.kind == "c" else 8
    if array.dtype.kind not in "biufc" or array.dtype.itemsize > widest:
        raise MisfitError(f"is {array.dtype}, which cannot be stored")
    huge = (
        isinstance(value, list | tuple)
        and array.dtype.kind == "f"
        and (np.abs(array) >= 2**53).any()
    )
    if huge and (np.array(value, object) != array.astype(object))[array == array].any():
        raise MisfitError("mixes numbers that no one type holds exactly")
    return array.copy()


def _cast(values: Array, dtype: np.dtype[Any], may_round: bool) -> Array:
    """Return the values in another dtype. Only a float may be rounded, and only if that is asked."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise MisfitError(f"is complex, and does not fit {dtype}")
    typed, wrong = cast_exactly(values, dtype)
    if may_round and dtype.kind in "fc" and values.dtype.kind in "fc":
        wrong = np.isinf(typed) & ~np.isinf(values)
    if wrong.any():
        raise MisfitError(f"is {values[wrong][0]}, which does not fit {dtype}")
    return typed


class Inference:
    """Works out one field from its values, unless the field is given."""

    def __init__(self, name: str, field: Field | None = None) -> None:
        self._name, self._given = name, field
        self._kind = _KINDS.get(field.dtype, "a number") if field else ""
        self._shape: tuple[int | None, ...] | None = field.shape if field else None
        self._dtypes = frozenset[np.dtype[Any]]()
        self._optional = False
        self._only_nan: bool | None = None  # None until there is a value.

    def is_gap(self, value: Any) -> bool:
        """Say whether a value is missing. Among numbers, NaN is a value."""
        is_number = isinstance(value, float | np.floating) and self._kind not in _KINDS.values()
        return not is_number and is_missing(value)

    def check_like(self, array: Array) -> None:
        """Raise `MisfitError` if a value cannot share a field with those so far."""
        kind, shape = sort_of(array), self._shape
        if self._only_nan and kind in _KINDS.values() and not array.ndim:
            return
        if kind and self._kind and kind != self._kind:
            classes = " among the classes" if self._given and self._given.classes else ""
            raise MisfitError(f"is {kind}, not {self._kind}{classes}")
        if self._is_empty_list(array):
            return
        settled = self._kind or not array.ndim  # There may have been only empty lists so far.
        if (
            shape is not None
            and settled
            and (array.shape[1:], array.ndim) != (shape[1:], len(shape))
        ):
            raise MisfitError(
                f"has the shape {array.shape}, not {shape}"
                + ". Only the first dimension may vary, so put the one that varies first"
                * (array.ndim == len(shape) and not self._given)
            )
        if 0 in array.shape[1:]:
            raise MisfitError(f"has the shape {array.shape}, and only its first size can be 0")

    def _is_empty_list(self, array: Array) -> bool:
        shape = self._shape
        return bool(shape and array.shape == (0,) and not (self._given and shape[0]))

    def _ends_gaps(self, array: Array | None) -> bool:
        """Say whether this value shows that the NaNs before it were gaps in text."""
        return bool(self._only_nan and array is not None and array.dtype.hasobject)

    def learn(self, array: Array | None) -> None:
        """Take account of a value that fits."""
        if self._ends_gaps(array):
            self._kind, self._shape, self._optional = "", None, True
        if array is not None and self._only_nan is not False:
            self._only_nan = not (self._given or array.ndim) and is_missing(array[()])
        if array is None:
            self._optional = True
        elif not self._given:
            if self._shape is None or not self._kind:
                first = array.shape[:1] if self._shape is None and array.size else (None,)
                self._shape = (*first, *array.shape[1:])
            elif array.shape != self._shape:
                self._shape = (None, *self._shape[1:])
            self._kind = self._kind or sort_of(array)
            if array.dtype not in self._dtypes and array.size and not array.dtype.hasobject:
                self._dtypes |= {array.dtype}

    @property
    def has_type(self) -> bool:
        return bool(self._kind)

    def field(self) -> Field:
        if self._given:
            return self._given
        if not self._kind:
            raise InputError(f"{self._name!r} never has a value, so it has no type. Pass a schema.")
        dtype = {"text": "string", "bytes": "bytes"}.get(self._kind) or np.result_type(
            *self._dtypes
        ).name
        return Field(dtype, self._shape or (), optional=self._optional)


class Column(Inference):
    """Takes values one by one, spools them in chunks, and gives them back in the final type."""

    def __init__(self, name: str, field: Field | None) -> None:
        super().__init__(name, field)
        self._codes = {c: i for i, c in enumerate(field.classes or ())} if field else {}
        self._pending: list[Array | None] = []
        self._spool = Spool()
        self._chunks: list[list[tuple[np.dtype[Any], int]]] = []
        self.longest = 0

    def check(self, value: Any) -> Array | None:
        """Return the value as an array, or raise `MisfitError`. Nothing is remembered yet."""
        field = self._given
        if self.is_gap(value):
            if field and not field.optional:
                raise MisfitError("is missing, and the field is not optional")
            return None
        if field and kind_of(field).holds_files:
            given = value if isinstance(value, bytes) else as_array(value)
            return as_array(kind_of(field).stored_file(given))
        if self._codes and isinstance(value, list | tuple):
            value = [
                self._codes.get(item, item) if isinstance(item, str) else item for item in value
            ]
        array = as_array(self._codes.get(value, value) if isinstance(value, str) else value)
        if sort_of(array) == "text" and not all(map(is_unicode, array.flat)):
            raise MisfitError("is not valid Unicode")
        self.check_like(array)
        return self._fitted(field, array) if field and not self._is_empty_list(array) else array

    def _fitted(self, field: Field, array: Array) -> Array:
        if field.shape and field.shape[0] not in (None, len(array)):
            raise MisfitError(f"has the shape {array.shape}, not {field.shape}")
        if array.dtype.hasobject:
            return array
        array = _cast(array, np.dtype(bool) if field.dtype == "bits" else array_dtype(field), True)
        if field.classes and not field.shape and not 0 <= int(array) < len(field.classes):
            raise MisfitError(f"is {array}, and the classes are 0 to {len(field.classes) - 1}")
        return array

    def add(self, array: Array | None) -> None:
        """Take a value that `check` returned."""
        if self._ends_gaps(array):
            self._pending = [None] * len(self._pending)
        self._pending.append(array)
        self.learn(array)

    def flush(self) -> None:
        """Spool the pending values, as lengths (-1 where missing) and the values end to end."""
        arrays, self._pending = self._pending, []
        lengths = np.array([-1 if array is None else array.size for array in arrays], np.int64)
        filled = [array for array in arrays if array is not None and array.size]
        parts = [lengths]
        if filled and filled[0].dtype.hasobject:
            strings = spans.from_objects(np.concatenate(filled, axis=None))
            self.longest = max(self.longest, int(strings.lengths.max()))
            parts += [strings.offsets, strings.values]
        elif filled:
            dtypes = {array.dtype.newbyteorder("=") for array in filled}
            dtype = np.result_type(*dtypes)
            parts.append(
                np.concatenate([self._exactly(array, dtype) for array in filled], axis=None)
            )
        self._chunks.append([(part.dtype, len(part)) for part in parts])
        for part in parts:
            self._spool.append(part.view(np.uint8))

    def _exactly(self, values: Array, dtype: np.dtype[Any]) -> Array:
        try:
            return _cast(values, dtype, False)
        except MisfitError as error:
            raise InputError(
                f"{self._name!r} mixes types of number, and one value {error}. Pass a schema."
            ) from None

    def chunks(self) -> Iterator[Batch]:
        field = self.field()
        with open(self._spool.path, "rb") as file:
            for parts in self._chunks:
                lengths, *rest = (np.fromfile(file, dtype, count) for dtype, count in parts)
                yield self._columns(field, lengths, rest)

    def _columns(self, field: Field, lengths: Array, parts: list[Array]) -> Batch:
        encoded, has = kind_of(field).holds_files, lengths >= 0
        dtype = np.dtype(
            object if encoded else bool if field.dtype == "bits" else array_dtype(field)
        )
        if len(parts) == 1 and dtype.hasobject:  # NaN, before the first text.
            has, parts = np.zeros_like(has), []
        if len(parts) == 2:
            values = spans.to_objects(Ragged(parts[1], parts[0]))
        else:
            values = self._exactly(parts[0], dtype) if parts else np.empty(0, dtype)
        values = values.reshape(-1, *(() if encoded else fixed_shape(field)))
        if is_list(field):
            column: Any = Ragged(values, offsets_of(lengths * has // value_count(field)))
        else:
            column = blank((len(has), *values.shape[1:]), dtype, False)
            column[has] = values
        if field.dtype == "bits":
            column = np.packbits(column.reshape(len(has), -1), axis=1)
        return {self._name: column, presence(self._name): has}


def sort_of(array: Array) -> str:
    """Return nothing for an empty list, which fits any kind."""
    if not array.size or not array.dtype.hasobject:
        return "a number" if array.size else ""
    return "text" if isinstance(array.flat[0], str) else "bytes"
