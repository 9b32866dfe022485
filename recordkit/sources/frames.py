"""Sources whose records already lie in files as frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, concatenate, offsets_of
from recordkit.dataset.frame_reader import FrameReader
from recordkit.format import framing, spans
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from recordkit.sources.source import Source
from recordkit.sources.traits import Traits
from recordkit.storage.input_file import InputFile
from recordkit.storage.spool import Spool
from recordkit.storage.tables import FileTable, is_slow_to_seek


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

    def finish(self) -> FrameReader:
        data, ends = InputFile.of(self._data.path), InputFile.of(self._ends.path)
        size = next(iter(self._sizes)) if len(self._sizes) == 1 else None
        return FrameReader(
            data, ends.size // 8, size, index_table(ends), keeps=(self._data, self._ends)
        )


class Frames:
    """Frame files end to end, with the layout that their records have."""

    def __init__(self, layout: Layout, files: Sequence[FrameReader]) -> None:
        self.layout, self._files = layout, files
        self._starts = offsets_of(np.array([file.records for file in files]))
        total = sum(file.data.size for file in files)
        self.record_bytes = total // max(1, len(self))
        self.slow_to_seek = is_slow_to_seek(
            [each.data for each in files if isinstance(each.data, InputFile)],
            self.record_bytes,
            len(self),
        )

    def __len__(self) -> int:
        return int(self._starts[-1])

    def traits(self, others: Traits) -> Traits:
        """Return the traits of a source of these frames."""
        return replace(
            others,
            layout=self.layout,
            is_spooled=True,
            slow_to_seek=self.slow_to_seek,
            record_bytes=self.record_bytes + self.layout.inflated_bytes,
        )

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

    def _values(self, name: str, rows: Ints) -> Batch:
        return decode(self._stored.layout, self._stored.take(rows), [name])

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        return self._stored.take(rows), {}
