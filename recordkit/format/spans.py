"""Many byte strings in one buffer (a `Ragged` of uint8), moved about with Arrow's kernels.

Arrow is imported on first use: records of one size never need it.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Ints, Ragged, object_array, offsets_of
from recordkit.errors import BadRecordError

_FEW, _LONG = 4096, 16_000  # So few strings of such a mean length are copied one by one.


def from_matrix(rows: Array) -> Ragged:
    """Return each row of a byte matrix as one string."""
    return Ragged(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1])


def one_length(strings: Ragged) -> int | None:
    """Return the length that all the strings have, if there is one."""
    lengths = strings.lengths
    return int(lengths[0]) if len(lengths) and (lengths == lengths[0]).all() else None


def to_arrow(strings: Ragged) -> Any:
    """Return an Arrow array on the same memory."""
    import pyarrow as pa

    parts = [pa.py_buffer(np.ascontiguousarray(a)) for a in (strings.offsets, strings.values)]
    return pa.Array.from_buffers(pa.large_binary(), len(strings), [None, *parts])


def from_arrow(array: Any) -> Ragged:
    """Return the bytes of an Arrow string or binary array that has no nulls."""
    import pyarrow as pa

    if not len(array):
        return Ragged(np.empty(0, np.uint8), np.zeros(1, np.int64))
    array = array.cast(pa.large_binary()) if array.type != pa.large_binary() else array
    _, edges, data = array.buffers()
    offsets = np.frombuffer(edges, np.int64, len(array) + 1, 8 * array.offset)
    values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return Ragged(values, offsets - offsets[0])


def from_objects(items: Any) -> Ragged:
    """Return a sequence of `bytes`, or of `str` as UTF-8."""
    import pyarrow as pa

    return from_arrow(pa.array(items, pa.large_binary()))


def to_objects(strings: Ragged, text: bool = False) -> Array:
    """Return an object array of `bytes`, or of `str` if `text`."""
    if not text:  # Arrow is no faster at this, and leaves the GIL five times.
        data, edges = np.ascontiguousarray(strings.values).data, strings.offsets.tolist()
        return object_array([data[start:end].tobytes() for start, end in pairwise(edges)])
    import pyarrow as pa

    array = to_arrow(strings)
    try:
        typed = array.cast(pa.large_string())
    except pa.ArrowInvalid:
        items = array.to_pylist()
        bad = next(
            i for i, item in enumerate(items) if item.decode(errors="ignore").encode() != item
        )
        raise BadRecordError(bad, "is not UTF-8 text") from None
    objects: Array = typed.to_numpy(zero_copy_only=False) if len(array) else object_array([])
    return objects if objects.flags.writeable else objects.copy()


def take(strings: Ragged, rows: Ints) -> Ragged:
    """Return a copy of the strings at `rows`."""
    picks = np.ascontiguousarray(rows, np.int64)
    if native.copy_spans:
        return cut(strings.values, strings.offsets[picks], strings.offsets[picks + 1])
    if len(picks) <= _FEW:
        starts, ends = strings.offsets[picks], strings.offsets[picks + 1]
        if (ends - starts).sum() > _LONG * len(picks):
            return _copied(strings.values, starts, ends)
    import pyarrow as pa

    indices = pa.Array.from_buffers(pa.int64(), len(picks), [None, pa.py_buffer(picks)])
    return from_arrow(to_arrow(strings).take(indices))


def _copied(buffer: Array, starts: Ints, ends: Ints) -> Ragged:
    """Arrow grows its result in fresh memory, and the page faults cost several times the copy."""
    offsets = offsets_of(ends - starts)
    values = buffers.empty((int(offsets[-1]),))
    for start, end, at in zip(starts.tolist(), ends.tolist(), offsets.tolist(), strict=False):
        values[at : at + end - start] = buffer[start:end]
    return Ragged(values, offsets)


def cut(buffer: Array, starts: Ints, ends: Ints) -> Ragged:
    """Return a copy of each `buffer[start:end]`. The spans must ascend, and not overlap."""
    if native.copy_spans:
        return gathered((np.ascontiguousarray(buffer),), None, starts, ends)
    edges = np.zeros(2 * len(starts) + 1, np.int64)
    edges[1::2], edges[2::2] = starts, ends
    return take(Ragged(buffer, edges), np.arange(1, len(edges), 2))


def gathered(sources: tuple[Array, ...], owners: Ints | None, starts: Ints, ends: Ints) -> Ragged:
    """Return a copy of spans of several buffers, in any order. It needs the kernels."""
    assert native.copy_spans
    starts, ends = (np.ascontiguousarray(each, np.int64) for each in (starts, ends))
    offsets = offsets_of(ends - starts)
    native.copy_spans(sources, owners, starts, ends, values := buffers.empty((int(offsets[-1]),)))
    return Ragged(values, offsets)


def join(pieces: list[Ragged]) -> Ragged:
    """Return, for each row, its strings from all the pieces end to end."""
    import pyarrow as pa
    import pyarrow.compute as pc

    nothing = pa.scalar(b"", pa.large_binary())
    return from_arrow(pc.binary_join_element_wise(*map(to_arrow, pieces), nothing))


def only_where(strings: Ragged, wanted: Array) -> Ragged:
    """Return the strings, with an empty one in each row that is not wanted."""
    kept = take(strings, np.flatnonzero(wanted))
    return Ragged(kept.values, offsets_of(strings.lengths * wanted))


def intern(strings: Ragged) -> tuple[list[bytes], Ints]:
    """Return the distinct strings in the order first seen, and each row's place among them."""
    coded = to_arrow(strings).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)
