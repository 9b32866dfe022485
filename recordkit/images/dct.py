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
from recordkit.errors import RecordkitError
from recordkit.images import formats
from recordkit.images.header import Header, ImageError
from recordkit.images.jpeg_markers import Frame

_UNUSUAL = "is a JPEG with an unusual sampling"
_NEEDS_A_READER = (
    'JPEG coefficients are needed for decode="dct" and "ycbcr" and to convert pairs of JPEG files, '
    "and nothing here can read them.\nInstall recordkit from a wheel made by scripts/build-wheel, or "
    "again with a C compiler and the headers of libjpeg-turbo. Or run: pip install jpeglib"
)
_NEEDS_JPEGLIB = (
    "A JPEG file has a flaw that decoders pass over, and only jpeglib reads the coefficients of "
    "such a file. Install it with: pip install jpeglib"
)


class NotJpegError(Exception):
    """A sound image that has no such coefficients. The message follows the field's name."""


class Blocks:
    """A grey or YCbCr file. Its header is read at once, and its coefficients at first use.

    `spans` has, for each component, how many blocks of luma one of its own covers, down and across.
    """

    def __init__(self, data: bytes) -> None:
        if not (frame := Frame.of(data)):
            if (kind := formats.kind_of(data)) == "jpeg":
                raise ImageError("its JPEG header is damaged")
            raise NotJpegError(f"is stored as {(kind or 'bytes').upper()}")
        if not frame.has_blocks:
            raise NotJpegError(f"is a JPEG of another kind ({frame.process}, {frame.depth}-bit)")
        self._data, self._frame = data, frame
        self.shape = Header("jpeg", frame.height, frame.width, frame.channels).shape
        colours, factors = _colours(data), frame.samplings(data)
        down, across = factors[0]
        if colours not in ("Gray", "YCbCr"):
            raise NotJpegError(f"is a JPEG in {colours}")
        if any(down % v or across % h for v, h in factors):
            raise NotJpegError(_UNUSUAL)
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
            _with_jpeglib(self._data, self._frame, parts)
        return [
            (part[0].view(np.uint16), part[1:].reshape(*size, 8, 8))
            for part, size in zip(parts, sizes, strict=True)
        ]


def _colours(data: bytes) -> str:
    try:
        return str(simplejpeg.decode_jpeg_header(data, strict=False)[2])
    except (KeyError, ValueError) as error:
        if isinstance(error, KeyError) or "subsampling" in str(error):
            raise NotJpegError(_UNUSUAL) from None
        raise ImageError(f"its JPEG header is damaged ({error})") from None


@cache
def _library() -> Any:
    """jpeglib's Python side keeps global state, so threads cannot share it. This function keeps none."""
    spec = find_spec("jpeglib")
    if not (spec and spec.origin):  # It has no wheel for Linux on ARM.
        raise RecordkitError(_NEEDS_JPEGLIB if native.read_coefficients else _NEEDS_A_READER)
    (file,) = Path(spec.origin).parent.glob("cjpeglib/cjpeglib_turbo210.*")
    return ctypes.CDLL(str(file)).read_jpeg_dct


def _with_jpeglib(data: bytes, frame: Frame, parts: list[Array]) -> None:
    from recordkit.images import jpeg  # It imports Pillow, which takes a while.

    if jpeg.complaint_about(data, frame):  # jpeglib would fill lost data with zeros.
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
