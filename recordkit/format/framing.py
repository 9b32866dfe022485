"""TFRecord framing: an 8-byte length, its checksum, the payload, and the payload's checksum."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np

from recordkit.columns import Array, Ints, Ragged
from recordkit.format import spans

try:
    from awscrt import checksums
except ImportError:  # An install with --no-deps may lack it, and only loses speed.
    checksums = None

HEADER = 12
FOOTER = 4
OVERHEAD = HEADER + FOOTER

_FOOTER = struct.Struct("<I")
_LONG = 256_000
_MASK_DELTA = 0xA282EAD8

# After a message and then its CRC32C xor this constant, the CRC register is back at its initial
# value. So any run of messages closed that way has the CRC32C 0, and one call checks them all.
_CLOSING = np.uint32(0x9BE09BAB)


def crc32c(data: Any, so_far: int = 0) -> int:
    """Return the CRC32C of contiguous bytes, carrying on from the CRC32C `so_far`."""
    # google_crc32c keeps the GIL. That is quicker for short data, but would stall other threads.
    if len(data) < _LONG or not checksums:
        return int(google_crc32c.extend(so_far, data))
    return int(checksums.crc32c(data, so_far))


def mask(crc: Any) -> Any:
    """Return what TFRecord stores for a CRC32C: of one int, or of a uint32 array."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _unmask(stored: Array) -> Array:
    rotated = stored - np.uint32(_MASK_DELTA)
    crcs: Array = rotated >> 17 | rotated << 15
    return crcs


def header(length: int) -> bytes:
    """Return the 12 bytes that precede a payload of this length."""
    size = struct.pack("<Q", length)
    return size + struct.pack("<I", mask(crc32c(size)))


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


def _checksums(payloads: Any, count: int) -> Array:
    stored: Array = mask(np.fromiter(map(google_crc32c.value, payloads), "<u4", count))
    return stored.view(np.uint8).reshape(count, FOOTER)


def seal(rows: Array) -> None:
    """Write the payload checksum of each row of a matrix of frames."""
    payloads = rows[:, HEADER:-FOOTER]
    # Making a bytes object of a small row is quicker than making a view of it.
    small = 0 < payloads.shape[1] < 2048
    items = payloads.view(f"V{payloads.shape[1]}")[:, 0].tolist() if small else payloads
    rows[:, -FOOTER:] = _checksums(items, len(rows))


def frame(payloads: Ragged) -> Ragged:
    """Return each payload with its header and checksum."""
    headers = np.zeros((len(payloads), 3), "<u4")
    headers[:, 0], headers[:, 2] = payloads.lengths, length_checksums(payloads.lengths)
    footers = _checksums(spans.to_objects(payloads), len(payloads))
    return spans.join(
        [spans.from_matrix(headers.view(np.uint8)), payloads, spans.from_matrix(footers)]
    )


def payload_bounds(frames: Ragged) -> tuple[Ints, Ints]:
    """Return where each payload starts and ends in `frames.values`."""
    return frames.offsets[:-1] + HEADER, frames.offsets[1:] - FOOTER


def payloads_of(frames: Ragged) -> Ragged:
    """Return a copy of the payloads."""
    return spans.cut(frames.values, *payload_bounds(frames))


def all_intact(frames: Ragged, size: int | None = None) -> bool:
    """Check every length and checksum with one CRC call. `size` is that of every frame, if known.

    The checksums are rewritten in place and then put back, so the buffer must be private.
    """
    if not len(frames):
        return True
    data, words = frames.values, numbers_at(frames.values, "<u4")
    if size:
        footers = words[size - FOOTER :: size]
        stored = footers.copy()
        footers[:] = _unmask(stored) ^ _closing_of_frame(size)
        intact = crc32c(data) == 0
        footers[:] = stored
        return intact
    lengths = frames.lengths
    if lengths.min() < OVERHEAD:
        return False
    places = np.concatenate([frames.offsets[:-1] + 8, frames.offsets[1:] - FOOTER])
    stored = words[places]
    words[places] = _unmask(stored) ^ _CLOSING
    intact = crc32c(data) == 0
    words[places] = stored
    return intact and bool(
        (numbers_at(data, "<i8")[frames.offsets[:-1]] + OVERHEAD == lengths).all()
    )


@lru_cache(maxsize=64)
def _closing_of_frame(size: int) -> np.uint32:
    """Return the constant that closes a whole frame of this size, with its header as it must be."""
    # A CRC is affine, so a header changes the CRC of any payload as it changes that of zeros.
    with_header, without, zeros = crc32c(header(size - OVERHEAD)), 0, bytes(min(size, 1 << 16))
    for done in range(0, size - OVERHEAD, len(zeros)):
        run = zeros[: size - OVERHEAD - done]
        with_header, without = crc32c(run, with_header), crc32c(run, without)
    return np.uint32(with_header ^ without) ^ _CLOSING


def frame_checker(size: int) -> Callable[[memoryview], bool]:
    """Return a test of one frame of this size, which may be read-only."""
    start, value, stored = header(size - OVERHEAD), google_crc32c.value, _FOOTER.unpack_from

    def intact(frame: memoryview) -> bool:
        crc = mask(value(frame[HEADER:-FOOTER]))
        return bool(crc == stored(frame, size - FOOTER)[0]) and frame[:HEADER].tobytes() == start

    return intact


def damaged(frames: Ragged) -> Iterator[tuple[int, str]]:
    """Yield the number of each damaged frame, and what is wrong with it."""
    for i, data in enumerate(frames):
        if payload_length(data[:HEADER].tobytes()) != len(data) - OVERHEAD:
            yield i, "its length is damaged"
        elif mask(crc32c(data[HEADER:-FOOTER])) != int.from_bytes(data[-FOOTER:], "little"):
            yield i, "its content does not match its checksum"
