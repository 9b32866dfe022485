"""Sources whose records already lie in files as frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recordkit import buffers
from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of
from recordkit.errors import DamagedDatasetError, SourceChangedError
from recordkit.format import framing, spans
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from recordkit.sources.source import Source
from recordkit.sources.tables import FileTable, is_slow_to_seek, shared_reads
from recordkit.storage.input_file import InputFile, ReadAt
from recordkit.storage.spool import Spool


@dataclass(frozen=True)
class FrameFile:
    """An uncompressed file of frames, of one `size` or with an `index` of ends, or of spans."""

    file: InputFile
    records: int
    size: int | None
    index: FileTable | None
    spools: tuple[Spool, ...] = ()  # They last as long as this does.

    def frames(self, rows: Ints) -> Ragged:
        """Return the checked frames of ascending, distinct rows."""
        if self.index is not None and len(self.index) != self.records:
            raise self._damage(len(self.index), "the index ends before it")
        if self.size:
            table = FileTable(self.file, 0, (self.records, self.size), np.dtype(np.uint8))
            frames = spans.from_matrix(table.take(rows))
        else:
            frames = self._indexed(rows)
        if not framing.all_intact(frames, self.size):
            bad, reason = next(framing.damaged(frames))
            raise self._damage(rows[bad], reason)
        return frames

    def _damage(self, row: int, reason: str) -> DamagedDatasetError:
        return DamagedDatasetError(
            f"{self.file.path}: record {row}: {reason}. Run `recordkit verify`."
        )

    def _indexed(self, rows: Ints) -> Ragged:
        assert self.index is not None
        ends = self.index.take(rows)
        if ends.ndim == 2:
            starts, ends = ends.T
        else:
            starts = np.where(rows > 0, self.index.take(np.maximum(rows - 1, 0)), 0)
        wrong = (starts < np.append(0, ends[:-1])) | (ends > self.file.size) | (ends <= starts)
        if wrong.any():
            raise self._damage(rows[wrong][0], "its entry in the index is damaged")
        offsets = offsets_of(ends - starts)
        values = buffers.empty((int(offsets[-1]),))

        def read_runs(read_at: ReadAt) -> None:
            for a, b in shared_reads(self.file, starts, ends):
                target, first = values[offsets[a] : offsets[b]], int(starts[a])
                whole = ends[b - 1] - first == len(target)
                run = target if whole else buffers.empty((int(ends[b - 1]) - first,))
                if read_at(run, first) < len(run):
                    raise SourceChangedError(self.file.path)
                if not whole:
                    target[:] = spans.cut(run, starts[a:b] - first, ends[a:b] - first).values

        self.file.use(read_runs)
        return Ragged(values, offsets)


def index_table(index: InputFile) -> FileTable:
    return FileTable(index, 0, (index.size // 8,), np.dtype("<i8"))


class FrameSpool:
    """Collects frames from a stream in temporary files."""

    def __init__(self) -> None:
        self._data, self._ends = Spool(), Spool()
        self._sizes: set[int | None] = set()
        self.crc = 0

    def append(self, frames: Ragged) -> None:
        if len(frames):
            self._sizes.add(spans.one_length(frames))
            self._ends.append((frames.offsets[1:] + self._data.size).astype("<i8"))
            self._data.append(frames.values)
            self.crc = framing.crc32c(frames.values, self.crc)

    def finish(self) -> FrameFile:
        data, ends = InputFile.of(self._data.path), InputFile.of(self._ends.path)
        size = next(iter(self._sizes)) if len(self._sizes) == 1 else None
        return FrameFile(data, ends.size // 8, size, index_table(ends), (self._data, self._ends))


class Frames:
    """Frame files end to end, with the layout that their records have."""

    def __init__(self, layout: Layout, files: Sequence[FrameFile]) -> None:
        self.layout, self._files = layout, files
        self._starts = offsets_of(np.array([file.records for file in files]))
        total = sum(file.file.size for file in files)
        self.record_bytes = total // max(1, len(self))
        self.slow_to_seek = is_slow_to_seek(
            [each.file for each in files], self.record_bytes, len(self)
        )

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: Ints) -> Ragged:
        if not len(rows):
            return spans.from_matrix(np.empty((0, 0), np.uint8))
        in_order = bool((np.diff(rows) > 0).all())
        distinct, places = (rows, rows) if in_order else np.unique(rows, return_inverse=True)
        cuts = np.searchsorted(distinct, self._starts)
        frames: Ragged = concatenate(
            [
                self._files[i].frames(distinct[cuts[i] : cuts[i + 1]] - self._starts[i])
                for i in np.flatnonzero(np.diff(cuts)).tolist()
            ]
        )
        return frames if in_order else spans.take(frames, places)


class FrameSource(Source):
    """A source that hands its frames on byte for byte."""

    _stored: Frames

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, rows: Ints) -> Batch:
        return decode(self._stored.layout, self._stored.take(rows), list(self.schema))

    def _layout(self) -> Layout:
        return self._stored.layout

    def _values(self, name: str, rows: Ints) -> Batch:
        return decode(self._stored.layout, self._stored.take(rows), [name])

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        return self._stored.take(rows), {}
