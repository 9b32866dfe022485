"""JPEG, BMP, TIFF, WebP and GIF: through Pillow, except where it would change values."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from recordkit.columns import Array
from recordkit.images.header import Header, ImageError

_PLUGINS: dict[str, Any] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "bmp": BmpImagePlugin.BmpImageFile,
    "tiff": TiffImagePlugin.TiffImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
    "gif": GifImagePlugin.GifImageFile,
}
_CONVERSIONS = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB", "RGBX": "RGB"}
_ORIENTATION = 274
_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@contextmanager
def _decoding(kind: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise ImageError("it has more pixels than the limit") from None
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        struct.error,
    ) as error:
        raise ImageError(f"it cannot be read as {kind.upper()} ({error})") from None


def _mode(image: Any) -> str:
    """Return the mode in which an image of 8 bits or fewer is stored."""
    mode = _CONVERSIONS.get(image.mode, str(image.mode))
    if image.mode in ("P", "L") and image.has_transparency_data:
        mode += "A"
    if mode not in ("L", "LA", "RGB", "RGBA"):
        raise ImageError(f"its colour mode {image.mode} is not supported. Save it as RGB or grey")
    return mode


def _turn(image: Any) -> int:
    turn = image.getexif().get(_ORIENTATION)
    return int(turn) if turn in _UNDO_ORIENTATION else 1


def _describe(kind: str, image: Any) -> Header:
    remarks = ["CMYK is converted to RGB"] * (image.mode == "CMYK")
    remarks += ["one bit a pixel is stored as 0 for black and 255 for white"] * (image.mode == "1")
    remarks += ["only the first of several frames is stored"] * getattr(image, "is_animated", False)
    turn = 1 if kind == "gif" else _turn(image)
    remark, (width, height) = "; ".join(remarks), image.size
    if kind == "tiff":
        tags = image.tag_v2
        width, height, depth = tags[256], tags[257], tags.get(258, (1,))[0]
        if depth > 8:
            number = {1: "uint", 2: "int", 3: "float"}.get(tags.get(339, (1,))[0])
            if not number or depth not in (16, 32) or tags.get(262) not in (1, 2):
                raise ImageError(f"this kind of {depth}-bit TIFF is not supported. Save it as PNG")
            dtype = f"{number}{depth}"
            return Header(kind, height, width, tags.get(277, 1), dtype, False, remark, turn)
        if tags.get(339, (1,))[0] != 1:
            raise ImageError("TIFF with signed 8-bit values is not supported. Save it as 16-bit")
    # The samplings that are known to decode alike: 4:4:4, 4:2:2 and 4:2:0.
    portable = kind == "jpeg" and (
        image.mode == "L" or (image.mode == "RGB" and JpegImagePlugin.get_sampling(image) >= 0)
    )
    return Header(kind, height, width, len(_mode(image)), "uint8", portable, remark, turn)


def probe(kind: str, data: bytes) -> Header:
    with _decoding(kind), _PLUGINS[kind](io.BytesIO(data)) as image:
        return _describe(kind, image)


def decode(kind: str, data: bytes) -> tuple[Header, Array]:
    with _decoding(kind), _PLUGINS[kind](io.BytesIO(data)) as image:
        header = _describe(kind, image)
        if header.dtype != "uint8":
            import imagecodecs

            pixels = imagecodecs.tiff_decode(data, 0)
            planar = image.tag_v2.get(284) == 2 and header.channels > 1
            return header, (np.moveaxis(pixels, 0, -1) if planar else pixels).reshape(header.shape)
        # Pillow turns a TIFF as it loads it, and no other format.
        undo = _UNDO_ORIENTATION.get(image.getexif().get(_ORIENTATION)) if kind == "tiff" else None
        mode = _mode(image)
        image.load()
        plain = image if image.mode == mode else image.convert(mode)
        pixels = np.asarray(plain if undo is None else plain.transpose(undo))
        return header, pixels.reshape(header.shape)
