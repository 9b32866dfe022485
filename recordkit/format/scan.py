"""Walk through a TFRecord file from its start, compressed or not, with no index."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, Protocol

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, Ragged
from recordkit.format import framing
from recordkit.schema import MAX_RECORD_BYTES
from recordkit.storage.paths import reading

CHUNK_BYTES = 1 << 21

_MOST_GARBAGE = 256_000_000  # Decompressed in search of a header, before taking it for a bomb.
_ENDLESS = 1 << 62
_LOOK_AHEAD = 16_000_000
_MOST_CANDIDATES = 100_000


class Openable(Protocol):
    def open(self, mode: Literal["rb"], buffering: Literal[0]) -> Any: ...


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


def read_chunks(file: BinaryIO, seen: Callable[[Any], None] = lambda _: None) -> Iterator[bytes]:
    """Yield the rest of a file. `seen` is shown each chunk first."""
    while chunk := file.read(CHUNK_BYTES):
        seen(chunk)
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


# Returns the bytes that it is given and those that follow: as many as asked for, unless they end.
More = Callable[[Array, int], Array]


def _from_file(file: BinaryIO, seen: Callable[[Any], None]) -> More:
    length = file.seek(0, os.SEEK_END)
    file.seek(0)

    def more(data: Array, size: int) -> Array:
        left = max(0, length - file.tell())
        buffer = buffers.empty((min(size, len(data) + left),))
        buffer[: len(data)] = data
        end = len(data)
        while end < len(buffer) and (count := file.readinto(buffer[end:].data)):  # type: ignore[attr-defined]
            end += count
        seen(buffer[len(data) : end])
        return buffer[:end]

    return more


class _Pieces:
    """Joins pieces of any size. It keeps the error that ends them."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self.error: str | None = None

    def __call__(self, data: Array, size: int) -> Array:
        joined = bytearray(data.data)
        try:
            while len(joined) < size:
                joined += next(self._pieces)
        except StopIteration:
            pass
        except StreamError as error:
            self.error = str(error)
        return np.frombuffer(joined, np.uint8)


class _Window:
    """The unread bytes of a stream, as far as they have been fetched."""

    def __init__(self, more: More, patience: int) -> None:
        self._more, self.patience = more, patience
        self.data: Array = np.empty(0, np.uint8)
        self.offset = 0
        self.gave_up = self._ended = False

    def fill(self, size: int) -> bool:
        """Fetch until `size` bytes are at hand. Return False if the stream ends first."""
        if len(self.data) < size and not self._ended:
            self.data = self._more(self.data, size)
            self._ended = len(self.data) < size
        return len(self.data) >= size

    def give_up(self) -> None:
        self.gave_up = self._ended = True
        self.data = self.data[:0]

    def skip(self, size: int) -> None:
        self.offset += size
        self.data = self.data[size:]


def scan_file(
    path: Openable,
    compression: str | None,
    seen: Callable[[Any], None] = lambda _: None,
    limit: int | None = None,
    recover: bool = True,
) -> Iterator[Block | Gap]:
    """Scan a file. `seen` is shown its stored bytes, each once and in order.

    Decompression stops past `limit` bytes. Unless it should `recover`, the scan does not look for
    where a gap ends.
    """
    with reading(path), path.open("rb", buffering=0) as file:
        if compression:
            pieces = _limited(inflate(read_chunks(file, seen)), limit)
            yield from scan(pieces, _MOST_GARBAGE * recover)
        else:
            yield from _walk(_Window(_from_file(file, seen), _ENDLESS * recover))


def _limited(pieces: Iterator[bytes], limit: int | None) -> Iterator[bytes]:
    total = 0
    for piece in pieces:
        total += len(piece)
        yield piece
        if limit is not None and total > limit:
            raise StreamError("the compressed data holds more than the manifest says")


def scan(chunks: Iterator[bytes], patience: int = _ENDLESS) -> Iterator[Block | Gap]:
    """Yield all the content, in order. After damage, search `patience` bytes for the next frame."""
    pieces = _Pieces(chunks)
    window = _Window(pieces, patience)
    yield from _walk(window)
    if pieces.error and not window.gave_up:
        yield Gap(window.offset, 0, pieces.error)


def _walk(window: _Window) -> Iterator[Block | Gap]:
    while window.fill(CHUNK_BYTES) or len(window.data):
        start = window.offset
        length = framing.payload_length(bytes(window.data[: framing.HEADER]))
        if length is None or length > MAX_RECORD_BYTES:
            cut, size = len(window.data) < framing.HEADER, _size_by_checksum(window)
            window.skip(size) if size else _skip_to_header(window)
            reason = "the file ends inside it" if cut else "its length is damaged"
            yield Gap(start, window.offset - start, reason, bool(size))
        elif not window.fill(length + framing.OVERHEAD):
            window.skip(len(window.data))  # Any frames in there may be part of its payload.
            yield Gap(start, window.offset - start, "the file ends inside it")
        else:
            yield from _checked_frames(window, *framing.find_frames(window.data))
    if window.gave_up:
        reason = "the rest was not searched, since no record follows for a long way"
        yield Gap(window.offset, 0, reason)


def _checked_frames(window: _Window, offsets: Ints, size: int | None) -> Iterator[Block | Gap]:
    start, frames = window.offset, Ragged(window.data[: offsets[-1]], offsets)
    if not (fault := framing.first_damage(frames, size)):
        window.skip(len(frames.values))
        yield Block(start, frames)
        return
    # What follows a damaged frame is not known to be cut at the right places.
    bad, reason = fault
    window.skip(int(offsets[bad]))
    if bad:
        yield Block(start, frames[:bad])
    start, size = window.offset, int(frames.lengths[bad])
    if framing.payload_length(bytes(window.data[: framing.HEADER])) is None:
        return
    window.fill(size + framing.HEADER)
    following = bytes(window.data[size : size + framing.HEADER])
    if not following or framing.payload_length(following) is not None:
        window.skip(size)
    else:  # Bytes may have been lost, so that the next frame starts inside this one.
        _skip_to_header(window)
    yield Gap(start, window.offset - start, reason, window.offset - start == size)


def _headers(data: Array) -> list[int]:
    """Return the offset of every valid header."""
    words = framing.numbers_at(data, "<u4")
    # A length is under 2 GiB, and runs of zeros are not worth a closer look.
    places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
    found: list[int] = places[framing.length_checksums(words[places]) == words[places + 8]].tolist()
    return found


def _skip_to_header(window: _Window) -> None:
    """Drop at least one byte, and all up to the next valid header or the end."""
    start = window.offset
    window.skip(1)
    while window.fill(CHUNK_BYTES) or len(window.data) >= framing.HEADER:
        data = window.data[:CHUNK_BYTES]
        if places := _headers(data):
            window.skip(places[0])
            return
        window.skip(len(data) - framing.HEADER + 1)
        if window.offset - start > window.patience:
            window.give_up()
    window.skip(len(window.data))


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
