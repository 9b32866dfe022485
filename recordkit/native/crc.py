"""CRC32C as TFRecord uses it. It needs no kernels, and uses them for long data if they are there.

A frame is an 8-byte length, its checksum, the payload, and the payload's checksum.
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np

from recordkit.columns import Array
from recordkit.native.extensions import kernels

HEADER = 12
FOOTER = 4
OVERHEAD = HEADER + FOOTER

_LONG = 256_000
_MASK_DELTA = 0xA282EAD8

# After a message and then its CRC32C xor this constant, the CRC register is back at its initial
# value. So any run of messages closed that way has the CRC32C 0, and one call checks them all.
CLOSING = np.uint32(0x9BE09BAB)


def crc32c(data: Any, so_far: int = 0) -> int:
    """Return the CRC32C of contiguous bytes, carrying on from the CRC32C `so_far`."""
    # google_crc32c keeps the GIL. That is quicker for short data, but would stall other threads.
    if len(data) < _LONG or not kernels:
        return int(google_crc32c.extend(so_far, data))
    return int(kernels.crc32c(data, so_far))


def mask(crc: Any) -> Any:
    """Return what TFRecord stores for a CRC32C: of one int, or of a uint32 array."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def unmask(stored: Array) -> Array:
    """Undo `mask`."""
    rotated = stored - np.uint32(_MASK_DELTA)
    crcs: Array = rotated >> 17 | rotated << 15
    return crcs


def header(length: int) -> bytes:
    """Return the 12 bytes that precede a payload of this length."""
    size = struct.pack("<Q", length)
    return size + struct.pack("<I", mask(crc32c(size)))


def footers(payloads: Iterable[Any], count: int) -> Array:
    """Return the 4 bytes that follow each payload, as a matrix."""
    stored: Array = mask(np.fromiter(map(google_crc32c.value, payloads), "<u4", count))
    return stored.view(np.uint8).reshape(count, FOOTER)


def rows_intact(frames: Array) -> bool:
    """Check a matrix of frames with one CRC call.

    The checksums are rewritten in place and then put back, so the matrix must be private.
    """
    words = frames[:, -FOOTER:].view("<u4")
    stored = words.copy()
    words[:] = unmask(stored) ^ _closing_of_frame(frames.shape[1])
    intact = crc32c(frames.reshape(-1)) == 0
    words[:] = stored
    return intact


@lru_cache(maxsize=64)
def _closing_of_frame(size: int) -> np.uint32:
    """Return the constant that closes a whole frame of this size, with its header as it must be."""
    # A CRC is affine, so a header changes the CRC of any payload as it changes that of zeros.
    with_header, without, zeros = crc32c(header(size - OVERHEAD)), 0, bytes(min(size, 1 << 16))
    for done in range(0, size - OVERHEAD, len(zeros)):
        run = zeros[: size - OVERHEAD - done]
        with_header, without = crc32c(run, with_header), crc32c(run, without)
    return np.uint32(with_header ^ without) ^ CLOSING
