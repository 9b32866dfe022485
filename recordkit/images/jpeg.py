"""Find a JPEG that has lost data. Decoders fill the gap with grey, and at most warn."""

import re
from itertools import pairwise

import numpy as np
import simplejpeg

from recordkit.columns import Array
from recordkit.images import pillow
from recordkit.images.header import ImageError

_LOST_DATA = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, 0xD9
_FILLER = b"\x6b\x95\xd3" * 40


def check_whole(data: bytes, pixels: Array) -> None:
    """Refuse a JPEG, which decoded to `pixels`, if part of a scan is missing."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LOST_DATA):
            raise ImageError(f"its JPEG data is damaged ({error})") from None
        # Only the first complaint is told, and a harmless one hides the rest. A decoder passes over
        # bytes that follow a whole scan, and takes them for pixels after a short one.
        if not np.array_equal(pillow.decode("jpeg", _with_filler(data))[1], pixels):
            raise ImageError("its JPEG data is damaged (a scan ends early)") from None


def _with_filler(data: bytes) -> bytes:
    """Return the file with more bytes after each scan, and after each restart interval in one."""
    parts, at, copied = [], 2, 0
    while (marker := _SEGMENT.search(data, at)) and marker[0][1] != _END_OF_IMAGE:
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0][1] == _START_OF_SCAN:
            following = _SEGMENT.search(data, at)
            end = following.start() if following else len(data)
            parts += [data[copied:at], _filled_scan(data[at:end])]
            at = copied = end
    return b"".join([*parts, data[copied:]])


def _filled_scan(scan: bytes) -> bytes:
    numbers = [-1, *(marker[1] % 8 for marker in _RESTART.findall(scan))]
    if any(b != (a + 1) % 8 for a, b in pairwise(numbers)):
        raise ImageError("its JPEG data is damaged (a restart interval is missing)")
    # One interval more shows a scan that was cut between two. A marker may follow any run of 0xFF.
    intervals = [interval.rstrip(b"\xff") + _FILLER for interval in [*_RESTART.split(scan), b""]]
    marked = (bytes([0xFF, 0xD0 + n % 8]) + interval for n, interval in enumerate(intervals[1:]))
    return intervals[0] + b"".join(marked)
