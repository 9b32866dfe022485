"""From the records that a user's function returns, back to columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Batch, Ragged, object_array, offsets_of, presence
from recordkit.errors import OptionError
from recordkit.schema import Field, Schema, array_dtype, fixed_shape, is_list


def gathered(fields: Schema, records: list[Batch], name_of: Callable[[int], str]) -> Batch:
    batch: Batch = {}
    for row, record in enumerate(records):
        if record.keys() != records[0].keys():
            raise OptionError(
                f"The transform gave {name_of(row)} the fields {', '.join(record)}, and another "
                f"{', '.join(records[0])}. Give every record the same."
            )
    for name in records[0]:
        field, values = fields.get(name), [record[name] for record in records]
        has = np.array([value is not None for value in values])
        if not has.all() and not (field and field.optional):
            raise OptionError(f"The transform gave {name_of(int(has.argmin()))} None for {name!r}.")
        batch[name] = _column(name, field, values, name_of)
        batch |= {presence(name): has} if field and field.optional else {}
    return batch


def _column(
    name: str, field: Field | None, values: list[Any], name_of: Callable[[int], str]
) -> Any:
    """Return the values of one field as a column. A missing one is zero or empty."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, str | bytes) or (
        first is None and field and field.dtype in ("string", "bytes") and not field.shape
    ):
        empty = (
            ""
            if isinstance(first, str) or (first is None and field and field.dtype == "string")
            else b""
        )
        return object_array([empty if value is None else value for value in values])
    if first is None and field:
        shape = (0, *fixed_shape(field)) if is_list(field) else [n or 1 for n in field.shape]
        first = np.zeros(shape, array_dtype(field))
    like, ragged = np.asarray(first), bool(field and is_list(field))
    blank = like[:0] if ragged and like.ndim else np.zeros_like(like)
    arrays = [blank if value is None else np.asarray(value) for value in values]
    if ragged and like.ndim:
        return Ragged(np.concatenate(arrays), offsets_of(np.array([*map(len, arrays)])))
    for row, array in enumerate(arrays):
        if array.shape != like.shape:
            raise OptionError(
                f"The transform gave {name_of(row)} a {name!r} of shape {array.shape}, and another "
                f"record {like.shape}. End it with a crop to one size, or use a batch size of 1."
            )
    dtype = np.result_type(*{array.dtype for array in arrays})
    return np.stack(
        arrays,
        out=buffers.empty((len(arrays), *like.shape), object if dtype.kind in "US" else dtype),
    )
