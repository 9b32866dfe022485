"""Turning a column of numbers or names into a class field."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array
from recordkit.errors import InputError
from recordkit.schema import INTEGERS, MAX_CLASSES, Field


@dataclass(frozen=True)
class Labels:
    """A class field, and how to get its values from the source's."""

    field: Field
    values: Array | None  # Sorted; None where the numbers are the classes already.

    def encode(self, column: Array) -> Array:
        """Return the class of each value."""
        flat = column.reshape(-1)
        codes = flat if self.values is None else np.searchsorted(self.values, flat)
        return codes.astype(self.field.dtype, copy=False)


def find_labels(name: str, chunks: Iterable[Array]) -> Labels:
    """Return the classes of a column.

    Whole numbers from 0 up keep their values. Names, and numbers of which some are negative or
    huge, are sorted and numbered.
    """
    values = None
    for chunk in chunks:
        if chunk.size != len(chunk):
            raise InputError(
                f"{name!r} has {chunk.size // len(chunk):,} values in each record, and a label has "
                "one. If it is one-hot, save its argmax instead."
            )
        values = np.unique(chunk if values is None else np.concatenate([values, chunk.reshape(-1)]))
        check_class_count(name, len(values))
    if values is None:
        raise InputError(f"{name!r} has no values.")
    if values.dtype.kind in "USO":
        names = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values]
        return Labels(Field("int64", classes=names), values)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all() or (values % 1).any():
        raise InputError(f"{name!r} cannot be a class label: not all its values are whole numbers.")
    if values[0] < 0 or int(values[-1]) >= MAX_CLASSES:
        return Labels(Field("int64", classes=[str(int(value)) for value in values]), values)
    dtype = values.dtype.name if values.dtype.name in INTEGERS else "int64"
    return Labels(Field(dtype, classes=map(str, range(int(values[-1]) + 1))), None)


def check_class_count(name: str, count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{name!r} has over {MAX_CLASSES:,} values: too many for classes.")
