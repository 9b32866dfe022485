"""Reading an image file as class numbers, where a decoder would give colours or shades."""

from dataclasses import replace

import numpy as np

from recordkit.columns import Array
from recordkit.images import formats, png
from recordkit.images.header import Header, ImageError

_MOST = 65_535  # That a PNG holds.
_PALETTE = 3  # PNG's colour type.


def probe(data: bytes) -> Header:
    """Return the header of what `decode` gives. A format that changes values is refused."""
    return _as_mask(formats.probe(data), data)


def _as_mask(header: Header, data: bytes) -> Header:
    if header.kind == "jpeg" or (header.kind == "webp" and data[12:16] == b"VP8 "):
        raise ImageError(
            f"it is a lossy {header.kind.upper()} file, whose values are no longer class numbers "
            "along the edges. Round them to their classes, and save the mask as PNG"
        )
    is_grey_png = header.kind == "png" and header.portable and header.channels == 1
    dtype = "uint8" if header.dtype in ("uint8", "bool") else "uint16"
    return replace(header, channels=1, dtype=dtype, portable=is_grey_png, remark="", extra_bands=0)


def decode(data: bytes) -> tuple[Header, Array]:
    """Return a palette's indices, or the grey values as the file holds them, in one channel."""
    header, pixels = formats.decode(data, strict=True)
    mask = _as_mask(header, data)
    if header.kind == "png" and data[25] == 0:  # Grey, perhaps with one value marked as clear.
        pixels = pixels[..., :1] // (255 // (2 ** min(data[24], 8) - 1))
    elif header.kind in ("gif", "bmp", "tiff") or (header.kind == "png" and data[25] == _PALETTE):
        from recordkit.images import pillow

        numbers = pillow.stored_numbers(header.kind, data) if header.dtype == "uint8" else None
        pixels = pixels if numbers is None else numbers
    return mask, class_numbers(pixels, mask.dtype)


def has_palette(data: bytes) -> bool:
    """Say whether a PNG, GIF or BMP file, whose header has been read, holds indices."""
    kind = formats.kind_of(data)
    is_indexed_bmp = kind == "bmp" and data[28:30] in (b"\1\0", b"\4\0", b"\10\0")
    return kind == "gif" or is_indexed_bmp or (kind == "png" and data[25] == _PALETTE)


def class_numbers(pixels: Array, dtype: str) -> Array:
    """Return an array as one channel of `dtype`. Refuse it if that would lose anything."""
    pixels = np.atleast_3d(pixels)
    if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ImageError(f"it is {pixels.dtype}{list(pixels.shape)}, and no plane of numbers")
    colour, plane = pixels, pixels[..., :1]
    if pixels.shape[2] in (2, 4):
        colour = pixels[..., :-1]
        if (pixels[..., -1] != pixels[0, 0, -1]).any():
            raise ImageError(
                "its alpha varies, and a mask has one number for a pixel. Save the class numbers "
                "as a grey or a palette PNG"
            )
    if colour.shape[2] > 1 and (colour != plane).any():
        raise ImageError(
            "it holds colours, and nothing says which class each one is. Replace each colour by "
            "its class number, and save the mask as a grey or a palette PNG"
        )
    if plane.dtype != dtype:
        most = min(_MOST, np.iinfo(dtype).max)
        fits = (plane >= 0) & (plane <= most) & (np.trunc(plane) == plane)
        if not fits.all():
            raise ImageError(
                f"it holds {plane[~fits][0]}, and its classes must be whole numbers from 0 to "
                f"{most:,}. For pixels to ignore, 255 is usual"
            )
    return np.ascontiguousarray(plane, dtype)


def stored(value: bytes | Array, dtype: str) -> tuple[bytes, Array]:
    """Return a grey PNG that any decoder reads as a mask's class numbers, and those numbers."""
    header, pixels = decode(value) if isinstance(value, bytes) else (None, value)
    pixels = class_numbers(pixels, dtype)
    keep = header and header.portable and header.dtype == dtype
    return bytes(value) if keep else png.encode(pixels), pixels
