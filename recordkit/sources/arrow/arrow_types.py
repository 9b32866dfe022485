"""Arrow's types, reduced to structs around lists around plain values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from recordkit.columns import Array, Ints, offsets_of
from recordkit.errors import InputError
from recordkit.sources.arrow.parts import MAX_DEPTH, ColumnPath, dotted


class ColumnError(InputError):
    """A column cannot be stored. The message follows the column's name."""


def _storage(kind: Any) -> Any:
    while isinstance(kind, pa.BaseExtensionType) or types.is_dictionary(kind):
        kind = kind.value_type if types.is_dictionary(kind) else kind.storage_type
    return _storage(kind.value_type) if types.is_run_end_encoded(kind) else kind


def plain(array: Any) -> Any:
    """Return the values without a dictionary, runs or an extension around them."""
    while array.type != _storage(array.type):
        if types.is_dictionary(array.type):
            array = _sized(array.dictionary).take(array.indices)
        elif types.is_run_end_encoded(array.type):
            array = pc.run_end_decode(array)
        elif isinstance(array.type, pa.FixedShapeTensorType):
            array = _tensors(array)
        else:
            array = array.storage
    return array


def _tensors(array: Any) -> Any:
    """Return tensors as nested lists. Their storage is flat, and perhaps in another order of axes."""
    kind, has = array.type, array.is_valid().to_numpy(zero_copy_only=False)
    values, count, shape = array.storage.flatten(), int(has.sum()), kind.shape
    if order := kind.permutation:
        places = np.arange(len(values)).reshape(count, *shape).transpose(0, *np.add(order, 1))
        values, shape = values.take(places.ravel()), places.shape[1:]
    for axis in reversed(range(len(shape))):
        offsets = np.arange(count * math.prod(shape[:axis]) + 1) * shape[axis]
        values = pa.LargeListArray.from_arrays(offsets, values)
    return _spread(values, has)


def _spread(values: Any, has: Array) -> Any:
    """Return the values at the rows that have one, with nulls between them."""
    return values if has.all() else values.take(pa.array(has.cumsum() - 1, mask=~has))


def _sized(array: Any) -> Any:
    """Give text and bytes the one form that every kernel takes, and that has no limit in size."""
    kind = _UNLIMITED.get(array.type)
    return array.cast(kind) if kind else array


_UNLIMITED = dict.fromkeys([pa.string(), pa.string_view()], pa.large_string())
_UNLIMITED |= dict.fromkeys([pa.binary(), pa.binary_view()], pa.large_binary())


def _is_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]


def members(kind: Any) -> list[Any]:
    """Return the fields of a struct, and none for any other type."""
    return list(kind) if types.is_struct(kind := _storage(kind)) else []


def item_members(kind: Any) -> list[Any]:
    """Return the fields of the structs in a list, and none for any other type."""
    is_list = types.is_nested(kind := _storage(kind)) and _is_list(kind)
    return members(kind.value_type) if is_list else []


def _inner(path: ColumnPath, name: str) -> ColumnPath:
    if len(path) >= MAX_DEPTH:
        raise InputError(
            f"{path[0]!r} is nested over {MAX_DEPTH} deep, the limit. Leave it out with --drop."
        )
    return (*path, name)


def column_types(fields: Any, path: ColumnPath = ()) -> Iterator[tuple[ColumnPath, Any]]:
    """Yield the columns of a schema that are not structs."""
    for field in fields:
        own, inside = (*path, field.name), members(field.type)
        deeper = inside and len(own) <= MAX_DEPTH
        yield from column_types(inside, own) if deeper else [(own, field.type)]


def flattened(
    batch: Any, enter: Any, around: ColumnPath = ()
) -> tuple[dict[ColumnPath, Any], dict[ColumnPath, Any]]:
    """Return the columns and the structs. A column is null wherever a struct around it is."""
    columns, structs = dict[ColumnPath, Any](), dict[ColumnPath, Any]()
    names: set[str] = set()

    def visit(path: ColumnPath, array: Any) -> None:
        if (inside := members(array.type)) and enter(path):
            structs[path] = array = plain(array)
            for field, child in zip(inside, array.flatten(), strict=True):
                visit(_inner(path, field.name), child)
        elif not inside:
            if dotted(path) in names:
                raise InputError(f"Two columns are called {dotted(path)!r}. Rename one of them.")
            names.add(dotted(path))
            columns[path] = array
        else:
            columns.update(dict.fromkeys(own for own, _ in column_types(inside, path)))

    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        visit((*around, name), array)
    return columns, structs


class Peeled(NamedTuple):
    """A column taken apart. For each level of lists, `lengths` has those that are not null."""

    lengths: list[Ints]
    values: Any
    has_null_lists: bool  # Inside a list.


def peeled(array: Any) -> Peeled:
    array, lengths, gaps = plain(array), list[Ints](), False
    while _is_list(array.type):
        gaps |= bool(lengths and array.null_count)
        lengths.append(pc.list_value_length(array).drop_null().to_numpy().astype(np.int64))
        array = plain(array.flatten())
    if types.is_struct(array.type) and not array.type.num_fields:  # JSON's {}.
        array = pa.nulls(len(array))
    if types.is_nested(array.type) or types.is_interval(array.type):
        kind = "map" if types.is_map(array.type) else str(array.type).partition("<")[0]
        raise ColumnError(f"holds {'lists of ' * len(lengths)}{kind}s, which no field can hold")
    return Peeled(lengths, _sized(array), gaps)


def presence_in(array: Any) -> Array:
    found: Array = plain(array).is_valid().to_numpy(zero_copy_only=False)
    return found


def outline(kind: Any) -> str:
    """Return a type in words, less what only says how it is held."""
    kind = _storage(kind)
    if _is_list(kind):
        return f"list<{outline(kind.value_type)}>"
    if members(kind):
        return "struct"
    return str(_UNLIMITED.get(kind, kind)).removeprefix("large_")


def dtype_of(kind: Any) -> str:
    """Return the dtype of the field that holds plain values of a type."""
    if types.is_temporal(kind):
        return f"int{kind.bit_width}"
    if types.is_large_string(kind) or types.is_decimal(kind):
        return "string"  # No number type holds every decimal.
    if types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return "bytes"
    if types.is_floating(kind):
        return f"float{kind.bit_width}"
    # Bools and integers have NumPy's names. `to_pandas_dtype` needs pandas in pyarrow 21.
    return "float32" if types.is_null(kind) else str(kind)


def widened(a: Any, b: Any) -> Any:
    """Return the type for values of both types, or None."""
    if a == b or types.is_null(a) or types.is_null(b):
        return b if types.is_null(a) else a
    if not all(types.is_integer(kind) or types.is_floating(kind) for kind in (a, b)):
        return None
    if pa.uint64() in (a, b) and types.is_integer(a) and types.is_integer(b):
        return pa.uint64()
    return pa.from_numpy_dtype(np.result_type(dtype_of(a), dtype_of(b)))


def as_stored(values: Any, kind: Any) -> Any:
    """Return plain values as the encoder takes them, with zero or nothing for each null."""
    try:
        values, dtype = values.cast(kind), dtype_of(kind)
    except pa.ArrowInvalid as error:
        raise ColumnError(f"mixes numbers that no one type holds exactly ({error})") from None
    if dtype in ("string", "bytes"):
        values = values.cast(pa.large_string()) if types.is_decimal(kind) else values
        return values.cast(pa.large_binary()).fill_null(b"")
    if types.is_null(kind):
        return np.zeros(len(values), dtype)
    if dtype == "bool":
        return values.fill_null(False).to_numpy(zero_copy_only=False)
    bits = values.view(pa.type_for_alias(f"int{kind.bit_width}"))
    return (bits.fill_null(0) if bits.null_count else bits).to_numpy().view(dtype)


def from_arrays(cells: list[Array | None]) -> Any:
    """Return arrays of one rank as nested lists, with a null for each None."""
    arrays = [cell for cell in cells if cell is not None]
    flat = np.concatenate(arrays, axis=None)
    values = pa.array(flat.astype(flat.dtype.newbyteorder("=")))
    for axis in reversed(range(arrays[0].ndim)):
        sizes, counts = zip(
            *((a.shape[axis], math.prod(a.shape[:axis])) for a in arrays), strict=True
        )
        values = pa.LargeListArray.from_arrays(offsets_of(np.repeat(sizes, counts)), values)
    return _spread(values, np.array([cell is not None for cell in cells]))
