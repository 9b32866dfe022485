"""Walk through a TFRecord file from its start, compressed or not, with no index."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from recordkit.columns import Ints, Ragged
from recordkit.format import framing, spans
from recordkit.schema import MAX_RECORD_BYTES
from recordkit.storage import reading

CHUNK_BYTES = 1 << 20

_MOST_GARBAGE = 256_000_000  # Decompressed in search of a header, before taking it for a bomb.
_LOOK_AHEAD = 16_000_000
_MOST_CANDIDATES = 100_000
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
        for at in range(0, len(chunk), 1 << 16):
            data = chunk[at : at + (1 << 16)]
            while True:
                before = stream.copy()
                try:
                    piece, started = stream.decompress(data, CHUNK_BYTES), True
                except zlib.error as error:
                    yield from _up_to_the_damage(before, data)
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


def _up_to_the_damage(stream: Any, data: bytes) -> Iterator[bytes]:
    """A call that fails gives none of its output, so make it again a byte at a time."""
    with suppress(zlib.error):
        for at in range(len(data)):
            yield stream.decompress(data[at : at + 1])


class _Window:
    """The unread bytes of a stream, as far as they have been fetched."""

    def __init__(self, chunks: Iterator[bytes], patience: int) -> None:
        self._chunks, self.patience = chunks, patience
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

    def give_up(self, reason: str) -> None:
        self._chunks, self.error = iter(()), self.error or reason
        self.data.clear()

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
    path: Path,
    compression: str | None,
    seen: Callable[[Any], None] = lambda _: None,
    limit: int | None = None,
    recover: bool = True,
) -> Iterator[Block | Gap]:
    """Scan a file. `seen` is shown its stored bytes, each once and in order.

    Decompression stops past `limit` bytes. Unless it should `recover`, the scan does not look for
    where a gap ends.
    """

    def chunks(file: BinaryIO) -> Iterator[bytes]:
        for chunk in read_chunks(file):
            seen(chunk)
            yield chunk

    with reading(path), open(path, "rb", buffering=0) as file:
        content = _limited(inflate(chunks(file)), limit) if compression else chunks(file)
        yield from scan(content, (_MOST_GARBAGE if compression else 1 << 62) if recover else 0)


def _limited(pieces: Iterator[bytes], limit: int | None) -> Iterator[bytes]:
    total = 0
    for piece in pieces:
        total += len(piece)
        yield piece
        if limit is not None and total > limit:
            raise StreamError("the compressed data holds more than the manifest says")


def scan(chunks: Iterator[bytes], patience: int = 1 << 62) -> Iterator[Block | Gap]:
    """Yield all the content, in order. After damage, search `patience` bytes for the next frame."""
    window = _Window(chunks, patience)
    while window.fill(CHUNK_BYTES) or window.data:
        start = window.offset
        length = framing.payload_length(bytes(window.data[: framing.HEADER]))
        if length is None or length > MAX_RECORD_BYTES:
            cut, size = len(window.data) < framing.HEADER, _size_by_checksum(window)
            window.take(size) if size else _skip_to_header(window)
            reason = "the file ends inside it" if cut else "its length is damaged"
            yield Gap(start, window.offset - start, reason, bool(size))
        elif not window.fill(length + framing.OVERHEAD):
            window.take(len(window.data))  # Any frames in there may be part of its payload.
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


def _headers(data: bytes | bytearray) -> list[int]:
    """Return the offset of every valid header."""
    words = framing.numbers_at(np.frombuffer(bytes(data), np.uint8), "<u4")
    # A length is under 2 GiB, and runs of zeros are not worth a closer look.
    places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
    found: list[int] = places[framing.length_checksums(words[places]) == words[places + 8]].tolist()
    return found


def _skip_to_header(window: _Window) -> None:
    """Drop at least one byte, and all up to the next valid header or the end."""
    start = window.offset
    window.take(1)
    while window.fill(CHUNK_BYTES) or len(window.data) >= framing.HEADER:
        data = window.data[:CHUNK_BYTES]
        if places := _headers(data):
            window.take(places[0])
            return
        window.take(len(data) - framing.HEADER + 1)
        if window.offset - start > window.patience:
            window.give_up("the rest was not searched, since no record follows for a long way")
    window.take(len(window.data))


def _size_by_checksum(window: _Window) -> int:
    """Return where a frame with a damaged header ends, if its payload's checksum shows it; or 0.

    The next valid header is not enough: a payload may itself hold TFRecord frames.
    """
    crc, done, searched = 0, framing.HEADER, 0
    while searched < min(window.patience, _LOOK_AHEAD):
        ended = not window.fill(searched + CHUNK_BYTES)
        data, stop = window.data, searched + CHUNK_BYTES
        ends = [searched + at for at in _headers(data[searched:stop])] + [len(data)] * ended
        for end in (end for end in ends if end - framing.FOOTER >= done):
            crc, done = framing.crc32c(data[done : end - framing.FOOTER], crc), end - framing.FOOTER
            if framing.mask(crc) == int.from_bytes(data[done:end], "little"):
                return end
        if ended or len(ends) > _MOST_CANDIDATES:
            break
        searched = stop - framing.HEADER + 1
    return 0
