"""TFRecord framing: an 8-byte length, its checksum, the payload, and the payload's checksum."""

import struct
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from recordkit.columns import Array, Ints, Ragged
from recordkit.format import spans
from recordkit.native import crc
from recordkit.native.crc import FOOTER as FOOTER
from recordkit.native.crc import HEADER as HEADER
from recordkit.native.crc import OVERHEAD as OVERHEAD
from recordkit.native.crc import crc32c as crc32c
from recordkit.native.crc import header as header
from recordkit.native.crc import mask as mask

_LENGTH = struct.Struct("<I").unpack_from


@lru_cache(maxsize=1)
def _length_tables() -> Array:
    lengths = [byte << 8 * place for place in range(4) for byte in range(256)]
    return np.array([crc32c(struct.pack("<Q", n)) for n in lengths], np.uint32).reshape(4, 256)


def length_checksums(lengths: Array) -> Array:
    """Return the stored checksum of each length under 4 GiB. A CRC is affine in its bytes."""
    tables = _length_tables()
    crcs = np.full(len(lengths), tables[0, 0])
    for place, table in enumerate(tables):
        crcs ^= table[lengths >> 8 * place & 0xFF]
    stored: Array = mask(crcs)
    return stored


def payload_length(first_bytes: bytes) -> int | None:
    """Return the length in a frame's header, or None if the header is short or damaged."""
    length = int.from_bytes(first_bytes[:8], "little")
    return length if first_bytes[:HEADER] == header(length) else None


def numbers_at(buffer: Array, dtype: str) -> Array:
    """Return a view whose item `i` is the number that starts at byte `i`."""
    count = max(0, len(buffer) - np.dtype(dtype).itemsize + 1)
    return np.ndarray(count, dtype, buffer, strides=(1,))


def frame(payloads: Ragged) -> Ragged:
    """Return each payload with its header and checksum."""
    headers = np.zeros((len(payloads), 3), "<u4")
    headers[:, 0], headers[:, 2] = payloads.lengths, length_checksums(payloads.lengths)
    footers = crc.footers(spans.to_objects(payloads), len(payloads))
    return spans.join(
        [spans.from_matrix(headers.view(np.uint8)), payloads, spans.from_matrix(footers)]
    )


def payload_bounds(frames: Ragged) -> tuple[Ints, Ints]:
    """Return where each payload starts and ends in `frames.values`."""
    return frames.offsets[:-1] + HEADER, frames.offsets[1:] - FOOTER


def all_intact(frames: Ragged, size: int | None = None) -> bool:
    """Check every length and checksum with one CRC call. `size` is that of every frame, if known.

    The checksums are rewritten in place and then put back, so the buffer must be private.
    """
    if not len(frames):
        return True
    if size:
        return crc.rows_intact(frames.values.reshape(-1, size))
    data, words, lengths = frames.values, numbers_at(frames.values, "<u4"), frames.lengths
    if lengths.min() < OVERHEAD:
        return False
    places = np.concatenate([frames.offsets[:-1] + 8, frames.offsets[1:] - FOOTER])
    stored = words[places]
    words[places] = crc.unmask(stored) ^ crc.CLOSING
    intact = crc32c(data) == 0
    words[places] = stored
    return intact and bool(
        (numbers_at(data, "<i8")[frames.offsets[:-1]] + OVERHEAD == lengths).all()
    )


def first_damage(frames: Ragged, size: int | None = None) -> tuple[int, str] | None:
    """Return the number of the first damaged frame, and its fault. The buffer must be private."""
    return None if all_intact(frames, size) else next(damaged(frames))


def find_frames(buffer: Array) -> tuple[Ints, int | None]:
    """Follow the lengths, unchecked, while whole frames are at hand. Also return their one size.

    Only the low half of a length is read, since a record takes under 2 GiB.
    """
    data, end = buffer.data, len(buffer)
    size: int = _LENGTH(data)[0] + OVERHEAD if end >= OVERHEAD else end + 1
    if (numbers_at(buffer, "<u4")[::size] == size - OVERHEAD).all():
        return np.arange(end // size + 1) * size, size
    offsets, at, last = [], 0, end - OVERHEAD
    while at <= last:
        offsets.append(at)
        at += _LENGTH(data, at)[0] + OVERHEAD
    return np.array([*offsets, at] if at <= end else offsets), None


def damaged(frames: Ragged) -> Iterator[tuple[int, str]]:
    """Yield the number of each damaged frame, and what is wrong with it."""
    for i, data in enumerate(frames):
        if payload_length(data[:HEADER].tobytes()) != len(data) - OVERHEAD:
            yield i, "its length is damaged"
        elif mask(crc32c(data[HEADER:-FOOTER])) != int.from_bytes(data[-FOOTER:], "little"):
            yield i, "its content does not match its checksum"
