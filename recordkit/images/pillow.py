"""JPEG, BMP, TIFF, WebP and GIF: through Pillow, except where it would change values."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from recordkit.columns import Array
from recordkit.images import tiff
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
        OverflowError,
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


def _turn(exif: Image.Exif) -> int:
    turn = exif.get(_ORIENTATION)
    return int(turn) if turn in _UNDO_ORIENTATION else 1


def _describe(kind: str, image: Any) -> Header:
    remarks = ["CMYK is converted to RGB"] * (image.mode == "CMYK")
    remarks += ["one bit a pixel is stored as 0 for black and 255 for white"] * (image.mode == "1")
    if kind != "tiff" and getattr(image, "is_animated", False):
        remarks.append("only the first of several frames is stored")
    turn = 1 if kind == "gif" else _turn(image.getexif())
    remark, (width, height) = "; ".join(remarks), image.size
    if kind == "tiff":  # Pillow gives the size after the turn.
        width, height = image.tag_v2[256], image.tag_v2[257]
    # The samplings that are known to decode alike: 4:4:4, 4:2:2 and 4:2:0.
    portable = kind == "jpeg" and (
        image.mode == "L" or (image.mode == "RGB" and JpegImagePlugin.get_sampling(image) >= 0)
    )
    return Header(kind, height, width, len(_mode(image)), "uint8", portable, remark, turn)


def probe(kind: str, data: bytes) -> Header:
    with _decoding(kind):
        if not (header := tiff.probe(data) if kind == "tiff" else None):
            with _PLUGINS[kind](io.BytesIO(data)) as image:
                header = _describe(kind, image)
        more = kind == "tiff" and tiff.has_more_pages(data)
        return replace(header, has_more_pages=True) if more else header


def turn_of_png(data: bytes) -> int:
    """Return the orientation in a PNG that needs no pixels. A damaged one counts as none."""
    with (
        suppress(ImageError),
        _decoding("png"),
        PngImagePlugin.PngImageFile(io.BytesIO(data)) as image,
    ):
        return _turn(Image.Image.getexif(image))  # PNG's own method would decode the pixels.
    return 1


def decode(kind: str, data: bytes) -> tuple[Header, Array]:
    if kind == "tiff":
        with _decoding(kind):
            if exact := tiff.probe(data):
                return exact, tiff.decode(data, exact)
    with _decoding(kind), _PLUGINS[kind](io.BytesIO(data)) as image:
        header = _describe(kind, image)
        # Pillow turns a TIFF as it loads it, and no other format.
        undo = _UNDO_ORIENTATION.get(image.getexif().get(_ORIENTATION)) if kind == "tiff" else None
        mode = _mode(image)
        if kind == "jpeg":  # Arithmetic decoding cannot wait for the next piece of a file.
            image.decodermaxblock = len(data)
        image.load()
        plain = image if image.mode == mode else image.convert(mode)
        pixels = np.asarray(plain if undo is None else plain.transpose(undo))
        return header, pixels.reshape(header.shape)


def stored_numbers(kind: str, data: bytes) -> Array | None:
    """Return what a palette file, or grey of under 8 bits, holds. Return None for any other."""
    if kind == "tiff" and tiff.probe(data):
        return None
    plugin: Any = PngImagePlugin.PngImageFile if kind == "png" else _PLUGINS[kind]
    with _decoding(kind), plugin(io.BytesIO(data)) as image:
        tags: Any = image.tag_v2 if kind == "tiff" else {}
        depth, is_inverted = tags.get(258, (8,))[0], tags.get(262) == 0
        if image.mode not in ("P", "1") and not (image.mode == "L" and (depth < 8 or is_inverted)):
            return None
        undo = _UNDO_ORIENTATION.get(tags.get(_ORIENTATION))
        image.load()
        values = np.asarray(image if undo is None else image.transpose(undo))
        if image.mode == "1":
            values = (values != 0) != is_inverted
        elif image.mode == "L":
            values = (~values if is_inverted else values) // (255 // (2**depth - 1))
        return values.astype(np.uint8)[..., None]
