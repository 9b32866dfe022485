"""Spans of a file that lie close together share one read. Disks and stores both use this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints
from recordkit.errors import SourceChangedError
from recordkit.storage.input_file import InputFile, ReadAt


class Reads(NamedTuple):
    """Read `i` goes from `starts[i]` to `ends[i]`, and holds the spans `edges[i]:edges[i + 1]`."""

    starts: Ints
    ends: Ints
    edges: Ints


def merge_nearby(starts: Ints, ends: Ints, gap: int, reach: int | None = None) -> Reads:
    """Return the reads that cover one or more ascending spans, which may repeat.

    A read goes through gaps of up to `gap` bytes. Its spans all start within `reach` bytes.
    """
    edges = np.concatenate([[0], np.flatnonzero(starts[1:] - ends[:-1] > gap) + 1, [len(starts)]])
    if reach:
        firsts, lasts = starts[edges[:-1]], starts[edges[1:] - 1]
        long = np.flatnonzero(lasts - firsts >= reach)
        if cuts := [np.arange(firsts[i] + reach, lasts[i] + 1, reach) for i in long]:
            edges = np.union1d(edges, starts.searchsorted(np.concatenate(cuts)))
    return Reads(starts[edges[:-1]], ends[edges[1:] - 1], edges)


def read_nearby(
    file: InputFile,
    starts: Ints,
    ends: Ints,
    out: Array,
    offsets: Ints,
    keep: Callable[[Array, slice], None],
) -> None:
    """Read one or more ascending spans of a file, each to its offset in the flat array `out`.

    Spans that touch both in the file and in `out` are read straight there. For the others, `keep`
    gets all the bytes of a read and the numbers of its spans, and copies them out.
    """
    medium = file.medium
    reads = merge_nearby(
        starts, ends, medium.gap_bytes, medium.read_bytes * (1 + medium.has_latency)
    )
    firsts, stops = reads.edges[:-1], reads.edges[1:]
    plan = reads.starts, reads.ends - reads.starts, offsets[firsts], firsts, stops

    def touch(a: int, b: int) -> bool:
        if offsets[b - 1] - offsets[a] != starts[b - 1] - starts[a]:
            return False
        shifts = offsets[a:b] - starts[a:b]
        return bool((shifts == shifts[0]).all() and (starts[a + 1 : b] == ends[a : b - 1]).all())

    def read_all(read_at: ReadAt) -> None:
        for start, size, at, a, b in zip(*(each.tolist() for each in plan), strict=True):
            is_straight = b - a == 1 or touch(a, b)
            data = out[at : at + size] if is_straight else buffers.empty((size,))
            if read_at(data, start) < size:
                raise SourceChangedError(file.path)
            if not is_straight:
                keep(data, slice(a, b))

    file.use(read_all)
