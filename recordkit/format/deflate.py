"""The values of a compressed field, each as a zlib stream of its own. libdeflate does the work."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ragged, offsets_of
from recordkit.errors import BadRecordError
from recordkit.threads import SHORT_STEPS

MOST_RATIO = 1032  # No stream is smaller than its content by more than this.
_LEVEL = 6
_SHORT = 8192  # A smaller value takes less time than handing the GIL to another thread does.


def deflated(rows: Array) -> Ragged:
    """Return a stream for each row of bytes."""
    from imagecodecs import deflate_encode

    streams = [deflate_encode(row, _LEVEL) for row in rows]
    lengths = np.fromiter(map(len, streams), np.int64, len(streams))
    return Ragged(np.frombuffer(b"".join(streams), np.uint8), offsets_of(lengths))


def inflated(streams: Ragged, size: int) -> Array:
    """Return a row of `size` bytes for each stream. None is given room for more."""
    from imagecodecs import DeflateError, deflate_decode

    rows, data = buffers.empty((len(streams), size)), np.ascontiguousarray(streams.values).data
    edges, number = streams.offsets.tolist(), 0
    in_turns: AbstractContextManager[Any] = SHORT_STEPS if size < _SHORT else nullcontext()
    try:
        with in_turns:
            for number, row in enumerate(rows):
                if len(deflate_decode(data[edges[number] : edges[number + 1]], out=row)) != size:
                    break
            else:
                return rows
    except DeflateError:
        pass
    raise BadRecordError(number, f"is not a zlib stream of {size:,} bytes")
