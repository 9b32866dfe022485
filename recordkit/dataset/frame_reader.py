"""Fetch any frames of one uncompressed file, whether it is mapped or has to be read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.errors import DamagedDatasetError
from recordkit.format import framing, spans
from recordkit.storage.input_file import InputFile
from recordkit.storage.nearby import read_nearby
from recordkit.storage.tables import FileTable, Table


@dataclass(frozen=True)
class FrameReader:
    """Frames of one `frame_size`; or with an `index` of their ends, or of their starts and ends."""

    data: Array | InputFile
    records: int
    frame_size: int | None
    index: Table | None
    damage: Callable[[str, int], Exception] | None = None  # From a reason and a record.
    keeps: object = None  # Temporary files that must last as long as this does.

    def frames(self, records: Ints, check: bool = True) -> Ragged:
        """Return a private copy of the frames of one or more ascending records, which may repeat."""
        if (records[1:] == records[:-1]).any():
            distinct, repeats = np.unique(records, return_inverse=True)
            frames = spans.take(self.frames(distinct, check), repeats)
            return frames if frames.values.flags.writeable else frames.copy()
        if self.frame_size and isinstance(self.data, InputFile):
            table = FileTable(self.data, 0, (self.records, self.frame_size), np.dtype(np.uint8))
            frames = spans.from_matrix(table.take(records))
        else:
            frames = self._cut(*self.bounds(records))
        if check and (fault := framing.first_damage(frames, self.frame_size)):
            raise self._error(fault[1], records[fault[0]])
        return frames

    def bounds(self, records: Ints) -> tuple[Ints, Ints]:
        """Return where the frames of ascending, distinct records start and end."""
        return frame_bounds(
            records, self.records, self.data.size, self.frame_size, self.index, self._error
        )

    def _cut(self, starts: Ints, ends: Ints) -> Ragged:
        if not isinstance(file := self.data, InputFile):
            frames = spans.cut(file, starts, ends)
            return frames if frames.values.flags.writeable else frames.copy()
        offsets = offsets_of(ends - starts)
        values = buffers.empty((int(offsets[-1]),))

        def keep(data: Array, part: slice) -> None:
            first = starts[part.start]
            kept = spans.cut(data, starts[part] - first, ends[part] - first)
            values[offsets[part.start] : offsets[part.stop]] = kept.values

        read_nearby(file, starts, ends, values, offsets[:-1], keep)
        return Ragged(values, offsets)

    def _error(self, reason: str, record: int) -> Exception:
        if self.damage:
            return self.damage(reason, int(record))
        where = getattr(self.data, "path", "")
        return DamagedDatasetError(f"{where}: record {record}: {reason}. Run `recordkit verify`.")


def frame_bounds(
    records: Ints,
    count: int,
    file_size: int,
    frame_size: int | None,
    index: Table | None,
    damage: Callable[[str, int], Exception],
) -> tuple[Ints, Ints]:
    """Return where ascending, distinct records start and end, in a file of `count` records."""
    if index is None:
        return records * (frame_size or 0), (records + 1) * (frame_size or 0)
    if len(index) != count:
        raise damage("the index ends before it", len(index))
    ends = index.take(records)
    if ends.ndim == 2:
        starts, ends = ends.T
    else:
        starts = np.where(records > 0, index.take(np.maximum(records - 1, 0)), 0)
    wrong = (starts < np.append(0, ends[:-1])) | (ends > file_size) | (ends < starts)
    if (wrong := wrong | (ends - starts < framing.OVERHEAD)).any():
        raise damage("its entry in the index is damaged", records[wrong][0])
    return starts, ends
