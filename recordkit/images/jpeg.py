"""JPEG files that cannot be stored as they are: rare kinds, and those that have lost data.

Decoders fill such a gap with grey, and at most warn.
"""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import simplejpeg

from recordkit.columns import Array
from recordkit.images import pillow
from recordkit.images.header import Header, ImageError
from recordkit.images.jpeg_markers import START_OF_SCAN, Frame, segments

_LOST_DATA = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_ROWS_BELOW = 32  # Chroma is interpolated, so a row depends on the next block too.
_FILLER = b"\x6b\x95\xd3" * 40


def probe(data: bytes) -> Header:
    frame, header = _supported_frame(data), pillow.probe("jpeg", data)
    return header if frame and frame.has_blocks else replace(header, portable=False)


def decode(data: bytes, strict: bool) -> tuple[Header, Array]:
    """Only with `strict` is damage looked for, and is the header sure of `portable`."""
    try:
        header, pixels = pillow.decode("jpeg", data)
    except ImageError:
        _supported_frame(data)  # It may know a better reason.
        raise
    if not strict:
        return header, pixels
    if not (frame := _supported_frame(data)):
        raise ImageError("its JPEG header is damaged")
    _check_whole(data, frame, pixels)
    # TensorFlow cannot read a lossless file.
    alike = frame.has_blocks and not frame.is_smoothed(data)
    return header if alike else replace(header, portable=False), pixels


def _supported_frame(data: bytes) -> Frame | None:
    frame = Frame.of(data)
    if frame and not frame.has_blocks and (frame.depth, frame.process) != (8, "lossless"):
        raise ImageError(
            f"this kind of JPEG ({frame.process}, {frame.depth}-bit) is not supported. "
            "Save it as PNG or TIFF, which keep its values"
        )
    return frame


def complaint_about(data: bytes, frame: Frame) -> str | None:
    """Return the decoder's first warning or error, at the least cost."""
    try:
        _by_turbo(data, frame, frame.has_blocks or frame.channels == 1, (1, 1), True)
    except ValueError as error:
        return str(error)
    return None


def upper_part(data: bytes, rows: int, shrink: int) -> Array | None:
    """Return at least these rows of a plain file, divided by `shrink`; or None if that is refused.

    This decoder cannot skip anything. But told that the image ends early, it stops there.
    """
    frame = Frame.of(data)
    assert frame
    height = min(frame.height, rows + _ROWS_BELOW)
    cut = data[: frame.at + 1] + height.to_bytes(2) + data[frame.at + 3 :]
    size = -(-height // shrink), -(-frame.width // shrink)
    try:
        pixels = _by_turbo(cut, frame, frame.channels == 1, size if shrink > 1 else (0, 0), False)
    except ValueError:
        return None
    return pixels if pixels.shape[:2] == size else None


def _by_turbo(data: bytes, frame: Frame, grey: bool, least: tuple[int, int], strict: bool) -> Array:
    # Asked to shrink a lossless file, it would write all of it into the smaller buffer.
    sizes = {"min_height": least[0], "min_width": least[1]} if frame.has_blocks else {}
    pixels: Array = simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", strict=strict, **sizes)
    return pixels


def _check_whole(data: bytes, frame: Frame, pixels: Array) -> None:
    """Refuse a JPEG, which decoded to `pixels`, if part of a scan is missing."""
    if (complaint := complaint_about(data, frame)) is None:
        return
    if any(sign in complaint.lower() for sign in _LOST_DATA):
        raise ImageError(f"its JPEG data is damaged ({complaint})")
    if frame.is_arithmetic:  # Its scans may end early: the zeros at their end are left out.
        return
    # Only the first complaint is told, and a harmless one hides the rest. A decoder passes over
    # bytes that follow a whole scan, and takes them for pixels after a short one.
    if not np.array_equal(pillow.decode("jpeg", _with_filler(data))[1], pixels):
        raise ImageError("its JPEG data is damaged (a scan ends early)")


def _with_filler(data: bytes) -> bytes:
    """Return the file with more bytes after each scan, and after each restart interval in one."""
    parts, copied = [], 0
    for (marker, _, start), following in pairwise([*segments(data), (0, len(data) + 4, 0)]):
        if marker == START_OF_SCAN:
            end = following[1] - 4  # Before its marker and its length.
            parts += [data[copied:start], _filled_scan(data[start:end])]
            copied = end
    return b"".join([*parts, data[copied:]])


def _filled_scan(scan: bytes) -> bytes:
    numbers = [-1, *(marker[1] % 8 for marker in _RESTART.findall(scan))]
    if any(b != (a + 1) % 8 for a, b in pairwise(numbers)):
        raise ImageError("its JPEG data is damaged (a restart interval is missing)")
    # One interval more shows a scan that was cut between two. A marker may follow any run of 0xFF.
    intervals = [interval.rstrip(b"\xff") + _FILLER for interval in [*_RESTART.split(scan), b""]]
    marked = (bytes([0xFF, 0xD0 + n % 8]) + interval for n, interval in enumerate(intervals[1:]))
    return intervals[0] + b"".join(marked)
