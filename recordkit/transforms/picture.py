"""An image, and the work that steps have asked for. Nothing is decoded until all of it is known."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from recordkit import native
from recordkit.columns import Array
from recordkit.images.dct import Unrounded
from recordkit.images.jpeg_window import Box, Jpeg
from recordkit.images.resample import resampled
from recordkit.images.resize import nearest, with_channels

Statistics: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]  # Mean and standard deviation.

# A JPEG is shrunk by its decoder only while this much is left for the better filter to do.
_LEFT_TO_FILTER = 1.5


class Picture:
    """The result is: cut `_window` out of the source, resize it to `_size`, cut out `_part` with
    zeros where that sticks out, mirror, transpose, normalize, and put the channels first.

    A step that does not fit into that order first has the work so far carried out.
    """

    grid = 1, 1  # A crop can start at any multiple of these.

    def __init__(
        self,
        source: Array | Jpeg | Unrounded,
        channels: int | None = None,
        decode_whole: Callable[[], Array] | None = None,
    ) -> None:
        self.is_mask = self.channels_first = False
        self.is_flat = len(source.shape) == 2  # It has no axis for channels.
        self._decode_whole = decode_whole
        self._start(np.atleast_3d(source) if isinstance(source, np.ndarray) else source)
        self.full_scale = 255 if isinstance(source, Unrounded) else 1  # Of floats.
        self.channels = channels or self._source.shape[2]

    def _start(self, source: Array | Jpeg | Unrounded) -> None:
        self._source, self._size = source, (source.shape[0], source.shape[1])
        self._window = self._part = Box(0, 0, *self._size)
        self._mirrored, self._transposed = [False, False], False
        self._statistics: Statistics | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width so far."""
        _, _, height, width = self._part
        return (width, height) if self._transposed else (height, width)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        """Keep a box. Where it sticks out, it is filled with zeros."""
        is_changed = self._statistics or self._part != (0, 0, *self._size)
        if is_changed and not _lies_within(Box(top, left, height, width), self.size):
            self._carry_out()
        if self._transposed:
            top, left, height, width = left, top, width, height
        part = self._part
        top = part.height - top - height if self._mirrored[0] else top
        left = part.width - left - width if self._mirrored[1] else left
        self._part = Box(part.top + top, part.left + left, height, width)

    def resize(self, height: int, width: int) -> None:
        if (height, width) == self.size:
            return
        # The nearest neighbour of a mirrored image is not always the mirrored one.
        turned = self.is_mask and any(self._mirrored)
        is_resized = self._size != self._window[2:]
        if turned or is_resized or self._statistics or not _lies_within(self._part, self._size):
            self._carry_out()
        top, left, *sides = self._part
        self._window = Box(self._window.top + top, self._window.left + left, *sides)
        self._size = (width, height) if self._transposed else (height, width)
        self._part = Box(0, 0, *self._size)

    def mirror(self, axis: int) -> None:
        self._mirrored[axis ^ self._transposed] ^= True

    def transpose(self) -> None:
        self._transposed ^= True

    def normalize(self, statistics: Statistics) -> None:
        if self._statistics:
            self._carry_out()
        mean, std = (tuple(n * self.full_scale for n in each) for each in statistics)
        self._statistics, self.full_scale = (mean, std), 1

    def _carry_out(self) -> None:
        pixels = np.empty((*self.size, self.channels), self._dtype)
        self._write(pixels)
        self._start(pixels)

    @property
    def _dtype(self) -> np.dtype[np.generic]:
        stored = np.uint8 if isinstance(self._source, Jpeg) else self._source.dtype
        return np.dtype(np.float32 if self._statistics else stored)

    def array(self, out: Array | None = None) -> Array:
        """Return the result: in `out`, if that is given."""
        if out is None:
            flat = self.size if self.is_flat else (*self.size, self.channels)
            out = np.empty(
                (self.channels, *self.size) if self.channels_first else flat, self._dtype
            )
        planes = out[..., None] if out.ndim == 2 else out
        self._write(planes.transpose(1, 2, 0) if self.channels_first else planes)
        return out

    def _write(self, out: Array) -> None:
        top, left, height, width = self._part
        is_within = _lies_within(self._part, self._size)
        inside = self._part if is_within else _overlap(self._part, self._size)
        pixels = self._resized(inside) if inside.height and inside.width else None
        if pixels is not None and pixels.shape[2] != self.channels:
            grey_as_colour = (pixels.shape[2], self.channels) == (1, 3)
            pixels = pixels if grey_as_colour else with_channels(pixels, self.channels)
        if pixels is None or not is_within:
            stored = np.uint8 if isinstance(self._source, Jpeg) else self._source.dtype
            padded = np.zeros((height, width, self.channels), stored)
            if pixels is not None:
                padded[inside.top - top :, inside.left - left :][
                    : inside.height, : inside.width
                ] = pixels
            pixels = padded
        pixels = pixels[:: -1 if self._mirrored[0] else 1, :: -1 if self._mirrored[1] else 1]
        pixels = pixels.transpose(1, 0, 2) if self._transposed else pixels
        if pixels.dtype == np.uint8:
            table = _table(self._statistics, self.channels) if self._statistics else None
            native.place_pixels(pixels, out, table)
        else:
            out[...] = _normalized(pixels, self._statistics) if self._statistics else pixels

    def _resized(self, part: Box) -> Array:
        """Return a part of the resized window, from as little of the source as that needs."""
        window, size = self._window, self._size
        if size == window[2:]:
            box = Box(window.top + part.top, window.left + part.left, part.height, part.width)
            return self._pixels(box)[0]
        down, across = window.height / size[0], window.width / size[1]
        if self.is_mask:
            rows, columns = (
                nearest(part.height, down, part.top),
                nearest(part.width, across, part.left),
            )
            picked: Array = self._pixels(window)[0][rows][:, columns]
            return picked
        room = min(down, across) / _LEFT_TO_FILTER
        shrink = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
        # The area in the source, and the box around it that the filter can reach.
        top, left = window.top + part.top * down, window.left + part.left * across
        height, width = part.height * down, part.width * across
        y, rows_seen = _reach(top, height, down, window.top, window.height)
        x, columns_seen = _reach(left, width, across, window.left, window.width)
        pixels, shrink = self._pixels(Box(y, x, rows_seen, columns_seen), shrink, True)
        top, left = top / shrink - y // shrink, left / shrink - x // shrink
        pixels = resampled(pixels, (top, left, height / shrink, width / shrink), part[2:])
        return pixels[..., : self._source.shape[2]]

    def _pixels(self, box: Box, shrink: int = 1, alpha: bool = False) -> tuple[Array, int]:
        """Return a box of the source, and what it was divided by: `shrink`, or else 1."""
        if isinstance(self._source, Jpeg):
            top, left = box.top // shrink, box.left // shrink
            bottom, right = (
                -(-(box.top + box.height) // shrink),
                -(-(box.left + box.width) // shrink),
            )
            pixels = self._source.window(Box(top, left, bottom - top, right - left), shrink, alpha)
            if pixels is not None:
                return pixels, shrink
            assert self._decode_whole
            self._source = self._decode_whole()  # It says what is wrong, or knows better.
        return self._source[box.top : box.top + box.height, box.left : box.left + box.width], 1


def _reach(start: float, length: float, scale: float, least: int, room: int) -> tuple[int, int]:
    """Return the first pixel that the filter sees along one axis, and how many it sees."""
    first = max(least, math.floor(start - scale) - 1)
    return first, min(least + room, math.ceil(start + length + scale) + 1) - first


def _overlap(box: Box, size: tuple[int, int]) -> Box:
    top, left = max(box.top, 0), max(box.left, 0)
    bottom, right = min(box.top + box.height, size[0]), min(box.left + box.width, size[1])
    return Box(top, left, max(bottom - top, 0), max(right - left, 0))


def _lies_within(box: Box, size: tuple[int, int]) -> bool:
    top, left, height, width = box
    return 0 <= top <= size[0] - height and 0 <= left <= size[1] - width


def _normalized(pixels: Array, statistics: Statistics) -> Array:
    """Whole numbers are first scaled to 0..1. Floats are taken to be so already."""
    most = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    mean, deviation = np.array(statistics[0], np.float32), np.array(statistics[1], np.float32)
    values: Array = (pixels.astype(np.float32) / np.float32(most) - mean) / deviation
    return values


@lru_cache(maxsize=16)
def _table(statistics: Statistics, channels: int) -> Array:
    """Return the normalized value of each byte, in a row for each channel."""
    values = np.repeat(np.arange(256, dtype=np.uint8)[:, None], channels, axis=1)
    return np.ascontiguousarray(_normalized(values, statistics).T)
