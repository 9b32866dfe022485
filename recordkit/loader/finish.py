"""The last stage: from the columns of a block to its batches."""

from collections.abc import Collection, Container, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import MASK, Array, Batch, Ragged, blank, count_rows
from recordkit.schema import Schema


def padded(schema: Schema, batch: Batch, size: int) -> Batch:
    """Return the columns filled up to `size` rows, beside a mask of the real ones."""
    count = count_rows(batch)
    for name, column in batch.items() if count < size else ():
        if isinstance(column, Ragged):
            batch[name] = Ragged(column.values, np.pad(column.offsets, (0, size - count), "edge"))
        else:
            text = (
                isinstance(column.flat[0], str)
                if column.size
                else name in schema and schema[name].dtype == "string"
            )
            batch[name] = blank((size, *column.shape[1:]), column.dtype, text)
            batch[name][:count] = column
    return batch | {MASK: np.arange(size) < count}


def as_float32(column: Any) -> Any:
    if isinstance(column, Ragged):
        return Ragged(as_float32(column.values), column.offsets)
    if column.dtype == np.float32:
        return column
    floats = buffers.empty(column.shape, np.float32)
    floats[...] = column
    return floats


def cut(
    columns: Batch, steps: int, uncopied: Container[str] = (), even: Collection[str] = ()
) -> Iterator[Batch]:
    """Yield `steps` batches of one size. But for `uncopied` columns, each has its own memory.

    The rows of an `even` Ragged have one length in each batch, and come as a rectangle.
    """
    if steps == 1 and not even:
        yield columns
        return
    size = count_rows(columns) // steps
    rectangles = {name: _rectangles(columns[name], size) for name in even}
    for at in range(0, size * steps, size):
        parts = {
            name: next(rectangles[name]) if name in even else column[at : at + size]
            for name, column in columns.items()
        }
        yield {
            name: part if name in uncopied or steps == 1 else part.copy()
            for name, part in parts.items()
        }


def _rectangles(column: Ragged, size: int) -> Iterator[Array]:
    values, item = column.values, column.values.shape[1:]
    for start, stop in pairwise(column.offsets[::size].tolist()):
        yield values[start:stop].reshape(size, (stop - start) // size, *item)
