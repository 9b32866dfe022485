"""A run: a temporary file of frames, sorted by the place where each belongs.

It starts with the offset of each of `CELLS` even parts of its span of places, so that any stretch
of places is one read. While a frame is in a run, its place stands in its header.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.errors import RecordkitError
from recordkit.format import framing, spans
from recordkit.storage.input_file import read_ranges
from recordkit.storage.output import Output
from recordkit.storage.paths import Location
from recordkit.write.take_rows import CHUNK_BYTES

CELLS = 2048

_PLACE_AT = 4  # After the low half of the length. The rest of a header follows from that half.


def cell_edges(span: range) -> Ints:
    """Return the first place of each cell, and the end of the last."""
    return span.start + np.arange(CELLS + 1) * len(span) // CELLS


def cells_of(span: range, wanted: range) -> range:
    """Return the cells that hold some places."""
    first, last = np.searchsorted(cell_edges(span), [wanted.start, wanted.stop - 1], "right")
    return range(int(first) - 1, int(last))


@dataclass(frozen=True)
class Placed:
    """Frames in any order, and the place of each."""

    frames: Ragged
    places: Ints

    def order(self, wanted: range) -> Ints:
        """Return the frames that belong at these places, in their order."""
        order = np.argsort(self.places)
        start, stop = np.searchsorted(self.places[order], [wanted.start, wanted.stop])
        return order[start:stop]

    def chunks(self, order: Ints) -> Iterator[Ragged]:
        """Yield copies of frames, a few megabytes at a time."""
        size = spans.one_length(self.frames)
        step = max(1, CHUNK_BYTES * len(self.frames) // max(1, len(self.frames.values)))
        for rows in (order[start : start + step] for start in range(0, len(order), step)):
            if size:
                yield spans.from_matrix(buffers.take(self.frames.values.reshape(-1, size), rows))
            else:
                yield spans.take(self.frames, rows)


def write_run(path: Location, span: range, placed: Placed) -> None:
    """Write the frames that belong in `span`. Their headers are overwritten where they lie."""
    frames, order = placed.frames, placed.order(span)
    framing.numbers_at(frames.values, "<i8")[frames.offsets[:-1] + _PLACE_AT] = placed.places
    firsts = np.searchsorted(placed.places[order], cell_edges(span))
    offsets = offsets_of(frames.lengths[order])[firsts] + 8 * (CELLS + 1)
    with Output(path, lasting=False) as output:
        output.write(offsets.astype("<i8"))
        for chunk in placed.chunks(order):
            output.write(chunk.values)
        output.publish()


@lru_cache(maxsize=8)
def _cell_offsets(paths: tuple[Location, ...]) -> Array:
    """No path is used for two contents, so what has been read of one stays true."""
    offsets = np.empty((len(paths), CELLS + 1), "<i8")
    read_ranges([(path, 0, row.view(np.uint8)) for path, row in zip(paths, offsets, strict=True)])
    return offsets


def read_cells(paths: Sequence[Location], cells: range, room: int) -> Placed:
    """Return the checked frames in some cells of runs that have one span.

    `room` is their usual size. Buffers of one size are reused, where others would pile up.
    """
    starts, stops = _cell_offsets(tuple(paths))[:, [cells.start, cells.stop]].T
    edges = offsets_of(stops - starts)
    if (stops < starts).any() or edges[-1] >= 1 << 40:
        raise damaged(paths[0])
    values = buffers.empty((max(room, int(edges[-1])),))[: edges[-1]]
    parts = Ragged(values, edges)
    read_ranges([read for read in zip(paths, starts.tolist(), parts, strict=True) if len(read[2])])
    offsets, size = framing.find_frames(values)
    frames = Ragged(values, offsets)
    if frames.offsets[-1] != len(values):
        raise damaged(paths[0])
    at, lengths = frames.offsets[:-1] + _PLACE_AT, frames.lengths - framing.OVERHEAD
    words = framing.numbers_at(values, "<i8")
    places = words[at]
    words[at] = framing.length_checksums(lengths).astype(np.int64) << 32
    if framing.first_damage(frames, size):
        raise damaged(paths[0])
    return Placed(frames, places)


def damaged(path: Location) -> RecordkitError:
    return RecordkitError(f"A temporary file in {path.parent} is damaged. Try --resume.")
