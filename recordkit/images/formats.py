"""Tell an image's format by its content, and hand it to the right decoder."""

import re

import numpy as np

from recordkit.columns import Array
from recordkit.images import png, pnm
from recordkit.images.header import Header, ImageError

_MAGIC = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<pnm>P[1-6][\s#])|(?P<jpeg>\xff\xd8\xff)|(?P<bmp>BM.{12}.\0\0\0)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<webp>RIFF....WEBP)|(?P<gif>GIF8[79]a)",
    re.DOTALL,
)


def kind_of(start: bytes) -> str | None:
    """Return the format of a file that starts with these 32 bytes or more."""
    match = _MAGIC.match(start)
    return match.lastgroup if match else None


def _known_kind(data: bytes) -> str:
    if kind := kind_of(data):
        return kind
    raise ImageError("it is not PNM, PNG, JPEG, BMP, TIFF, WebP or GIF" if data else "it is empty")


def probe(data: bytes) -> Header:
    """Return what a file's header says. The start of the file is enough for most formats."""
    kind = _known_kind(data)
    if kind in ("png", "pnm"):
        return png.probe(data) if kind == "png" else pnm.probe(data)
    from recordkit.images import jpeg, pillow  # Pillow takes a while to import.

    return jpeg.probe(data) if kind == "jpeg" else pillow.probe(kind, data)


def decode(data: bytes, strict: bool = False) -> tuple[Header, Array]:
    """Return the header, and pixels of its shape. `strict` also looks for hidden damage."""
    kind = _known_kind(data)
    if kind in ("png", "pnm"):
        header, pixels = png.decode(data) if kind == "png" else pnm.decode(data)
    else:
        from recordkit.images import jpeg, pillow

        header, pixels = jpeg.decode(data, strict) if kind == "jpeg" else pillow.decode(kind, data)
    if pixels.shape != header.shape or pixels.dtype != np.dtype(header.dtype):
        raise ImageError("its pixels are not what its header says")
    return header, pixels
