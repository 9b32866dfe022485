"""Decoding only a window of a JPEG, perhaps at a half, a quarter or an eighth of its size."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from recordkit import native
from recordkit.columns import Array
from recordkit.images.jpeg_markers import Frame
from recordkit.schema import MAX_PIXELS

_COLOURS = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_ROWS_BELOW = 32  # Chroma is interpolated, so a row depends on the next block too.


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Jpeg(NamedTuple):
    """An ordinary grey or colour file. Its height is stored at `height_at`."""

    data: bytes
    height_at: int
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, data: bytes) -> "Jpeg | None":
        """Return None for any other file, and for one that may be cut short."""
        frame = Frame.of(data) if b"\xff\xd9" in data[-64:] else None
        if not (frame and frame.has_blocks and frame.channels in (1, 3)):
            return None
        shape = frame.height, frame.width, frame.channels
        return cls(data, frame.at + 1, shape) if 0 < shape[0] * shape[1] <= MAX_PIXELS else None

    def window(self, box: Box, shrink: int, alpha: bool = False) -> Array | None:
        """Return a box of the image divided by `shrink`, or None if the decoder refuses that.

        `alpha` gives a colour image a fourth channel, with which it is resized in two thirds of the time.
        """
        height, width, channels = self.shape
        channels += alpha and channels == 3
        if native.decode_window:
            pixels = native.decode_window(self.data, shrink, *box, channels)
            return np.ndarray((*box[2:], channels), np.uint8, pixels) if pixels else None
        # This decoder cannot skip anything. But told that the image ends early, it stops there,
        # and warns of the bytes that are left over.
        height = min(height, (box.top + box.height) * shrink + _ROWS_BELOW)
        shape = -(-height // shrink), -(-width // shrink), channels
        data = bytearray(self.data)
        data[self.height_at : self.height_at + 2] = height.to_bytes(2)
        least = {"min_height": shape[0], "min_width": shape[1]} if shrink > 1 else {}
        try:
            found: Array = simplejpeg.decode_jpeg(data, _COLOURS[channels], strict=False, **least)
        except ValueError:
            return None
        rows, columns = slice(box.top, box.top + box.height), slice(box.left, box.left + box.width)
        return found[rows, columns] if found.shape == shape else None
