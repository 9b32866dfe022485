"""Walk through a TFRecord file from its start, compressed or not, with no index."""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recordkit.columns import Ints, Ragged
from recordkit.format import framing, spans
from recordkit.schema import MAX_RECORD_BYTES
from recordkit.storage import reading

CHUNK_BYTES = 1 << 20

_LENGTH = struct.Struct("<Q").unpack_from


class StreamError(Exception):
    """A compressed stream is damaged or cut short."""


@dataclass(frozen=True)
class Block:
    """Intact frames that follow one another, from `offset` in the uncompressed file."""

    offset: int
    frames: Ragged


@dataclass(frozen=True)
class Gap:
    """Bytes that hold no intact frame. `one_record` says that they are exactly one frame."""

    offset: int
    size: int
    reason: str
    one_record: bool = False

    def described(self) -> str:
        """Return the reason, and how much is lost if that is not just the one record."""
        whole = self.one_record or not self.size
        return self.reason if whole else f"{self.reason}; {self.size:,} bytes cannot be read"


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the rest of a file."""
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the content of gzip or zlib streams, one after another, in pieces of bounded size."""
    stream, started = zlib.decompressobj(32 + zlib.MAX_WBITS), False
    for chunk in chunks:
        # Small pieces lose little when zlib fails: it gives none of that call's output.
        for at in range(0, len(chunk), 1 << 15):
            data = chunk[at : at + (1 << 15)]
            while True:
                try:
                    piece, started = stream.decompress(data, CHUNK_BYTES), True
                except zlib.error as error:
                    reason = str(error).rpartition(": ")[2]
                    raise StreamError(f"the compressed data is damaged ({reason})") from None
                yield piece
                data = stream.unused_data if stream.eof else stream.unconsumed_tail
                if stream.eof:
                    stream, started = zlib.decompressobj(32 + zlib.MAX_WBITS), False
                if not data and not (started and len(piece) == CHUNK_BYTES):
                    break
    if started:
        raise StreamError("the compressed data is cut short")


class _Window:
    """The unread bytes of a stream, as far as they have been fetched."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.data = bytearray()
        self.offset = 0
        self.error: str | None = None

    def fill(self, size: int) -> bool:
        """Fetch until `size` bytes are at hand. Return False if the stream ends first."""
        try:
            while len(self.data) < size:
                self.data += next(self._chunks)
        except StopIteration:
            return False
        except StreamError as error:
            self.error = str(error)
            return False
        return True

    def take(self, size: int) -> bytearray:
        """Remove and return the first `size` bytes."""
        self.offset += size
        if size < len(self.data) // 2:
            taken = self.data[:size]
            del self.data[:size]
        else:
            taken, self.data = self.data, self.data[size:]
            del taken[size:]
        return taken


def scan_file(
    path: Path, compression: str | None, seen: Callable[[Any], None] = lambda _: None
) -> Iterator[Block | Gap]:
    """Scan a file. `seen` is shown its stored bytes, each once and in order."""

    def chunks(file: BinaryIO) -> Iterator[bytes]:
        for chunk in read_chunks(file):
            seen(chunk)
            yield chunk

    with reading(path), open(path, "rb", buffering=0) as file:
        yield from scan(inflate(chunks(file)) if compression else chunks(file))


def scan(chunks: Iterator[bytes]) -> Iterator[Block | Gap]:
    """Yield all the content, in order. After a damaged length, go on from the next valid header."""
    window = _Window(chunks)
    while window.fill(CHUNK_BYTES) or window.data:
        start = window.offset
        length = framing.payload_length(bytes(window.data[: framing.HEADER]))
        if length is None or length > MAX_RECORD_BYTES:
            cut = len(window.data) < framing.HEADER
            _skip_to_header(window)
            reason = "the file ends inside it" if cut else "its length is damaged"
            yield Gap(start, window.offset - start, reason)
        elif not window.fill(length + framing.OVERHEAD):
            _skip_to_header(window)
            yield Gap(start, window.offset - start, "the file ends inside it")
        else:
            yield from _checked_frames(window, _frame_offsets(window.data))
    if window.error:
        yield Gap(window.offset, 0, window.error)


def _frame_offsets(data: bytearray) -> Ints:
    """Follow the lengths, unchecked, while whole frames are at hand."""
    size: int = _LENGTH(data)[0] + framing.OVERHEAD
    lengths = np.ndarray(len(data) // size, "<i8", data, strides=(size,))
    if (lengths == lengths[0]).all():
        return np.arange(0, (len(lengths) + 1) * size, size, dtype=np.int64)
    offsets, at, end, last = [], 0, len(data), len(data) - framing.OVERHEAD
    while at <= last:
        offsets.append(at)
        at += _LENGTH(data, at)[0] + 16
    return np.array([*offsets, at] if at <= end else offsets)


def _checked_frames(window: _Window, offsets: Ints) -> Iterator[Block | Gap]:
    start = window.offset
    frames = Ragged(np.frombuffer(window.take(int(offsets[-1])), np.uint8), offsets)
    if framing.all_intact(frames, spans.one_length(frames)):
        yield Block(start, frames)
        return
    bad, reason = next(framing.damaged(frames))
    if bad:
        yield Block(start, frames[:bad])
    # Put back the rest: what follows a damaged frame is not known to be cut at the right places.
    window.data[:0] = frames.values[offsets[bad] :].data
    window.offset = start = start + int(offsets[bad])
    size = int(frames.lengths[bad])
    if framing.payload_length(bytes(window.data[: framing.HEADER])) is None:
        return
    window.fill(size + framing.HEADER)
    following = bytes(window.data[size : size + framing.HEADER])
    if not following or framing.payload_length(following) is not None:
        window.take(size)
    else:  # Bytes may have been lost, so that the next frame starts inside this one.
        _skip_to_header(window)
    yield Gap(start, window.offset - start, reason, window.offset - start == size)


def _skip_to_header(window: _Window) -> None:
    """Drop at least one byte, and all up to the next valid header or the end."""
    window.take(1)
    while window.fill(CHUNK_BYTES) or len(window.data) >= framing.HEADER:
        data = np.frombuffer(bytes(window.data[:CHUNK_BYTES]), np.uint8)
        words = framing.numbers_at(data, "<u4")
        # A length is under 2 GiB, and runs of zeros are not worth a closer look.
        places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
        places = places[framing.length_checksums(words[places]) == words[places + 8]]
        if len(places):
            window.take(int(places[0]))
            return
        window.take(len(data) - framing.HEADER + 1)
    window.take(len(window.data))
