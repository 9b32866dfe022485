"""The quantized DCT coefficients of a JPEG, and pixels from them that are not rounded."""

import ctypes
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from recordkit import buffers, native
from recordkit.columns import Array
from recordkit.images import formats
from recordkit.images.header import ImageError
from recordkit.images.jpeg_window import Jpeg


class NotJpegError(Exception):
    """A sound image that has no such coefficients. The message follows the field's name."""


class Blocks:
    """A grey or YCbCr file. Its header is read at once, and its coefficients at first use.

    `spans` has, for each component, how many blocks of luma one of its own covers, down and across.
    """

    def __init__(self, data: bytes) -> None:
        jpeg = Jpeg.of(data) or Jpeg.of(data + b"\xff\xd9")  # Other bytes may follow its end.
        if not jpeg or jpeg.height_at + 5 + 3 * jpeg.shape[2] > len(data):
            raise NotJpegError(f"is stored as {(formats.kind_of(data) or 'bytes').upper()}")
        try:
            colours = simplejpeg.decode_jpeg_header(data, strict=False)[2]
        except (KeyError, ValueError) as error:
            raise ImageError(f"its JPEG header is damaged ({error})") from None
        self._data, self.shape = data, jpeg.shape
        factors = [divmod(data[jpeg.height_at + 6 + 3 * c], 16)[::-1] for c in range(self.shape[2])]
        down, across = factors[0]
        if colours not in ("Gray", "YCbCr") or any(down % v or across % h for v, h in factors):
            raise NotJpegError(f"is a JPEG in {colours}, or with an unusual sampling")
        self.spans = [(down // v, across // h) for v, h in factors]
        self.grid = 8 * max(v for v, _ in self.spans), 8 * max(h for _, h in self.spans)

    @property
    def components(self) -> list[tuple[Array, Array]]:
        """Each one's 8x8 table, and its blocks, of the shape (down, across, 8, 8)."""
        # `cached_property` would hold one lock for all the threads.
        if not hasattr(self, "_components"):
            self._components = self._read()
        return self._components

    def _read(self) -> list[tuple[Array, Array]]:
        sizes = [
            (-(-self.shape[0] // (8 * v)), -(-self.shape[1] // (8 * h))) for v, h in self.spans
        ]
        counts = [down * across + 1 for down, across in sizes]
        whole = buffers.empty((sum(counts), 8, 8), np.int16)
        parts = np.split(whole, np.cumsum(counts)[:-1])
        if not (native.read_coefficients and native.read_coefficients(self._data, whole)):
            _with_jpeglib(self._data, parts)
        return [
            (part[0].view(np.uint16), part[1:].reshape(*size, 8, 8))
            for part, size in zip(parts, sizes, strict=True)
        ]


@cache
def _library() -> Any:
    """jpeglib's Python side keeps global state, so threads cannot share it. This function keeps none."""
    spec = find_spec("jpeglib")
    assert spec and spec.origin
    (file,) = Path(spec.origin).parent.glob("cjpeglib/cjpeglib_turbo210.*")
    return ctypes.CDLL(str(file)).read_jpeg_dct


def _with_jpeglib(data: bytes, parts: list[Array]) -> None:
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError:  # jpeglib would fill lost data with zeros.
        formats.decode(data, strict=True)
    tables, numbers = np.zeros((4, 8, 8), np.uint16), np.zeros(4, np.int16)
    planes = [*(part[1:].ctypes for part in parts), None, None, None][:4]
    with tempfile.NamedTemporaryFile() as file:  # It reads only from a path.
        file.write(data)
        file.flush()
        if not _library()(file.name.encode(), *planes, tables.ctypes, numbers.ctypes):
            raise ImageError("its JPEG data is damaged")
    for part, number in zip(parts, numbers, strict=False):
        part[0] = tables[number].view(np.int16)


class Unrounded:
    """YCbCr as float32, from 0 to 255. Slicing works out just that window. Chroma is repeated."""

    dtype = np.dtype(np.float32)

    def __init__(self, blocks: Blocks, channels: int) -> None:
        self._blocks, self.shape = blocks, (*blocks.shape[:2], channels)

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        (rows, columns), (tall, wide) = window, self._blocks.grid
        top, left = rows.start // tall * tall, columns.start // wide * wide
        height, width = -((top - rows.stop) // tall) * tall, -((left - columns.stop) // wide) * wide
        out = buffers.empty((height, width, self.shape[2]), np.float32)
        out[..., self._blocks.shape[2] :] = 128  # A grey file has no chroma.
        for channel, (table, blocks) in enumerate(self._blocks.components):
            v, h = self._blocks.spans[channel]
            part = blocks[top // (8 * v) :, left // (8 * h) :][
                : height // (8 * v), : width // (8 * h)
            ]
            plane = out[::v, ::h, channel][: 8 * part.shape[0], : 8 * part.shape[1]]
            native.place_blocks(part, table.astype(np.float32), plane)
            for y, x in list(np.ndindex(v, h))[1:]:
                out[y::v, x::h, channel] = out[::v, ::h, channel]
        return out[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
