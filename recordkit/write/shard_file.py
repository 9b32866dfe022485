"""Write frames to one shard and its index, and describe the result."""

import os
import struct
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from recordkit.columns import Ragged
from recordkit.format import framing, spans
from recordkit.format.manifest import TAIL_BYTES, FileInfo, ShardInfo
from recordkit.storage.local import start_write_back
from recordkit.storage.paths import Location
from recordkit.storage.spool import Spool, writing_temporary
from recordkit.storage.url import Url

# Written by hand, since the gzip module would add a file name and a time.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_GZIP_LEVEL = 4
_WRITE_BACK_BYTES = 1_000_000


def shard_ending(compression: str | None) -> str:
    return ".tfrecord.gz" if compression else ".tfrecord"


class Output:
    """A file that appears under its name only when whole; or, if `dry`, only its checksum.

    If `lasting`, it is on disk by then. Leaving its context without `publish` leaves nothing.
    """

    def __init__(self, path: Location, dry: bool = False, lasting: bool = True) -> None:
        self._path, self._lasting = path, lasting and isinstance(path, Path)
        self._file: IO[bytes] | None = None
        self._writing = nullcontext if isinstance(path, Path) else writing_temporary
        if isinstance(path, Path):
            # A name of its own, so that a task that runs twice at once does no harm.
            self._aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
            self._file = None if dry else open(self._aside, "wb")  # noqa: SIM115
        elif not dry:
            # From a local file, a failed upload can start again, and none is ever left half done.
            self._spool = Spool()
            self._aside = Path(self._spool.path)
            self._file = open(self._aside, "wb")  # noqa: SIM115
        self.size = self._crc = self._sent = 0
        self.tail = b""

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        self._crc = framing.crc32c(view, self._crc)
        self.size += len(view)
        self.tail = (self.tail + bytes(view[-TAIL_BYTES:]))[-TAIL_BYTES:]
        if self._file:
            with self._writing():
                self._file.write(view)
            if self._lasting and self.size - self._sent >= _WRITE_BACK_BYTES:
                start_write_back(self._file.fileno(), self._sent, self.size - self._sent)
                self._sent = self.size

    def publish(self) -> FileInfo:
        if self._file:
            with self._writing():
                self._file.flush()
            if self._lasting:
                os.fsync(self._file.fileno())
            self._file.close()
            if isinstance(self._path, Url):
                self._path.upload(self._aside)
                self._aside.unlink()
            else:
                os.replace(self._aside, self._path)
            self._file = None
        return FileInfo(self._path.name, self.size, f"{self._crc:08x}")

    def discard(self) -> None:
        """Remove the file, unless it was published."""
        if self._file:
            with suppress(OSError):  # A full disk fails the flush again.
                self._file.close()
            self._aside.unlink(missing_ok=True)


class ShardFile:
    """A context manager. Leaving it without `finish` leaves nothing on disk."""

    def __init__(
        self, stem: Location, compression: str | None, text_index: bool, dry: bool
    ) -> None:
        self._stem, self._compression, self._dry = stem, compression, dry
        self._data = Output(stem.parent / (stem.name + shard_ending(compression)), dry)
        self._text = Output(stem.parent / f"{stem.name}.idx", dry) if text_index else None
        self._index: Output | None = None
        self.records = self._raw_bytes = self._gzip_crc = 0
        self._size: int | None = None
        # TensorFlow can stop early, with no error, at the end of a gzip member: write only one.
        self._deflate = zlib.compressobj(_GZIP_LEVEL, wbits=-15) if compression else None
        if compression:
            self._data.write(_GZIP_HEADER)

    def __enter__(self) -> "ShardFile":
        return self

    def __exit__(self, *_: object) -> None:
        for output in (self._data, self._index, self._text):
            if output:
                output.discard()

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
        index = Output(self._stem.parent / f"{self._stem.name}.index", self._dry)
        if self._size:  # The records so far had one size.
            index.write((np.arange(1, self.records + 1) * self._size).astype("<u8"))
        return index

    def finish(self) -> ShardInfo:
        """Put the files on disk under their names."""
        if self._deflate:
            trailer = struct.pack("<II", self._gzip_crc, self._raw_bytes & 0xFFFFFFFF)
            self._data.write(self._deflate.flush() + trailer)
        return ShardInfo(
            **vars(self._data.publish()),
            records=self.records,
            raw_bytes=self._raw_bytes,
            record_bytes=self._size,
            tail=self._data.tail.hex(),
            compression=self._compression,
            index=self._index.publish() if self._index else None,
            text_index=self._text.publish() if self._text else None,
        )
