"""What only the values in Parquet files can tell: whether floats are whole, and how far dates go."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.sources.arrow.arrow_types import flattened, plain
from recordkit.sources.arrow.json_types import EXACT
from recordkit.sources.arrow.parts import ColumnPath

_NANOSECONDS_END, _MICROSECONDS_END = 2**63 // 10**6, 2**63 // 10**3  # In milliseconds.


def floats_are(parquet: Any, path: ColumnPath) -> str:
    """Say whether a column of floats is "empty", "whole" or "fractional"."""
    found = "empty"
    for batch in parquet.iter_batches(columns=[path[0]]):
        column = flattened(batch, lambda _: True)[0][path]
        values = _leaves(column)[0].drop_null().to_numpy()
        if not ((values == np.trunc(values)) & (np.abs(values) <= EXACT)).all():
            return "fractional"
        found = "whole" if len(values) else found
    return found


def far_dates(in_milliseconds: Any, columns: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield the INT96 columns that nanoseconds cannot hold, and whether microseconds can."""
    for name in columns:
        ends = (np.abs(times).max(initial=0) for times in _times(in_milliseconds, name))
        if (end := max(ends, default=0)) >= _NANOSECONDS_END:
            yield name, end < _MICROSECONDS_END


def has_nanoseconds(in_microseconds: Any, in_nanoseconds: Any, name: str) -> bool:
    """Say whether microseconds would round a time. Both sides wrap around alike."""
    pairs = zip(_times(in_microseconds, name), _times(in_nanoseconds, name), strict=True)
    return any((coarse * 1000 != fine).any() for coarse, fine in pairs)


def _times(parquet: Any, name: str) -> Iterator[Any]:
    for batch in parquet.iter_batches(columns=[name]):
        for times in (each for column in batch.columns for each in _leaves(column)):
            if pa.types.is_timestamp(times.type):
                yield times.drop_null().cast(pa.int64()).to_numpy()


def _leaves(array: Any) -> list[Any]:
    array = plain(array)
    if pa.types.is_map(array.type):
        return [*_leaves(array.keys), *_leaves(array.items)]
    if pa.types.is_struct(array.type):
        return [leaf for member in array.flatten() for leaf in _leaves(member)]
    return _leaves(array.flatten()) if pa.types.is_nested(array.type) else [array]
