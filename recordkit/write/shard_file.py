"""Write frames to one shard and its index, and describe the result."""

import struct
import zlib
from contextlib import ExitStack

import numpy as np

from recordkit.columns import Ragged
from recordkit.format import spans
from recordkit.format.manifest import TAIL_BYTES, FileInfo, ShardInfo
from recordkit.storage.output import Output
from recordkit.storage.paths import Location

# Written by hand, since the gzip module would add a file name and a time.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_GZIP_LEVEL = 4


def shard_ending(compression: str | None) -> str:
    return ".tfrecord.gz" if compression else ".tfrecord"


def _published(output: Output) -> FileInfo:
    output.publish()
    return FileInfo(output.path.name, output.size, f"{output.crc:08x}")


class ShardFile(ExitStack):
    """A context manager. Leaving it without `finish` leaves nothing on disk."""

    def __init__(
        self, stem: Location, compression: str | None, text_index: bool, dry: bool
    ) -> None:
        super().__init__()
        self._stem, self._compression, self._dry = stem, compression, dry
        self._data = self._open(shard_ending(compression))
        self._text = self._open(".idx") if text_index else None
        self._index: Output | None = None
        self.records = self._raw_bytes = self._gzip_crc = 0
        self._size: int | None = None
        # TensorFlow can stop early, with no error, at the end of a gzip member: write only one.
        self._deflate = zlib.compressobj(_GZIP_LEVEL, wbits=-15) if compression else None
        if compression:
            self._data.write(_GZIP_HEADER)

    def _open(self, ending: str) -> Output:
        return self.enter_context(Output(self._stem.parent / (self._stem.name + ending), self._dry))

    def write(self, frames: Ragged) -> None:
        """Append framed records."""
        if not len(frames):
            return
        size = spans.one_length(frames)
        if size is None or (self.records and size != self._size):
            size = None
            if not self._compression:
                self._index = self._index or self._start_index()
                self._index.write((frames.offsets[1:] + self._raw_bytes).astype("<u8"))
        if self._text:
            places = np.column_stack([frames.offsets[:-1] + self._raw_bytes, frames.lengths])
            self._text.write(b"%d %d\n" * len(frames) % tuple(places.ravel().tolist()))
        self._size = size
        self.records += len(frames)
        self._raw_bytes += len(frames.values)
        if self._deflate:
            self._gzip_crc = zlib.crc32(frames.values.data, self._gzip_crc)
            self._data.write(self._deflate.compress(frames.values.data))
        else:
            self._data.write(frames.values)

    def _start_index(self) -> Output:
        index = self._open(".index")
        if self._size:  # The records so far had one size.
            index.write((np.arange(1, self.records + 1) * self._size).astype("<u8"))
        return index

    def finish(self) -> ShardInfo:
        """Put the files on disk under their names."""
        if self._deflate:
            trailer = struct.pack("<II", self._gzip_crc, self._raw_bytes & 0xFFFFFFFF)
            self._data.write(self._deflate.flush() + trailer)
        return ShardInfo(
            **vars(_published(self._data)),
            records=self.records,
            raw_bytes=self._raw_bytes,
            record_bytes=self._size,
            tail=self._data.tail[-TAIL_BYTES:].hex(),
            compression=self._compression,
            index=_published(self._index) if self._index else None,
            text_index=_published(self._text) if self._text else None,
        )
