"""PNG, through libpng. Pillow narrows 16-bit colour, and lets some damaged files pass."""

import logging
import re
import struct
import zlib
from collections.abc import Iterator

from recordkit.columns import Array
from recordkit.images.header import Header, ImageError

SIGNATURE = b"\x89PNG\r\n\x1a\n"

# For each colour type: its channels, and the depths that it allows.
_TYPES = {
    0: (1, (1, 2, 4, 8, 16)),
    2: (3, (8, 16)),
    3: (3, (1, 2, 4, 8)),
    4: (2, (8, 16)),
    6: (4, (8, 16)),
}

_ORIENTING = re.compile(rb"eXIf|(tE|zT|iT)Xt(exif|Raw profile type exif|XML:com.adobe.xmp)\0")

# libpng chatters about interlacing and colour profiles, without naming a file.
logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warning" not in record.getMessage())


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type, and the bytes that its CRC covers followed by the CRC."""
    at = len(SIGNATURE)
    while at + 8 <= len(data):
        end = at + 12 + int.from_bytes(data[at : at + 4], "big")
        yield data[at + 4 : at + 8], memoryview(data)[at + 4 : end]
        at = end


def probe(data: bytes) -> Header:
    if len(data) < 33 or data[8:16] != b"\0\0\0\rIHDR":
        raise ImageError("its PNG header is damaged")
    width, height, depth, colour = struct.unpack_from(">IIBB", data, 16)
    channels, depths = _TYPES.get(colour, (0, ()))
    if depth not in depths:
        raise ImageError(f"PNG has no colour type {colour} of depth {depth}")
    before = set()
    for kind, _ in _chunks(data):
        if kind == b"IDAT":
            break
        before.add(kind)
    else:
        raise ImageError("it has no pixel data")
    keyed, remark = b"tRNS" in before and colour < 4, ""
    if b"acTL" in before:
        remark = "only the first of several frames is stored"
    elif depth < 8 and colour == 0:
        remark = "grey of under 8 bits is spread over 0 to 255, as decoders show it"
    portable = depth >= 8 and colour != 3 and not before & {b"tRNS", b"acTL"}
    dtype = "uint16" if depth == 16 else "uint8"
    return Header("png", height, width, channels + keyed, dtype, portable, remark)


def turn(data: bytes) -> int:
    """Return the EXIF orientation. It may follow the pixels, so only a whole file is sure to tell."""
    found = [
        (len(chunk) - 8).to_bytes(4, "big") + chunk
        for _, chunk in _chunks(data)
        if len(chunk) >= 8 and _ORIENTING.match(chunk)
    ]
    if not found:
        return 1
    from recordkit.images import pillow

    return pillow.turn_of_png(b"".join([data[:33], *found, b"\0\0\0\0IDAT"]))


def decode(data: bytes) -> tuple[Header, Array]:
    import imagecodecs

    header = probe(data)
    for kind, chunk in _chunks(data):
        # libpng checks the pixel data itself, but only warns of other chunks, and stops before IEND.
        if kind != b"IDAT" and zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:], "big"):
            raise ImageError(f"its {kind.decode('latin-1')} chunk does not match its checksum")
        if kind == b"IEND":
            break
    else:
        raise ImageError("it is cut short")
    try:
        pixels: Array = imagecodecs.png_decode(data)
    except (RuntimeError, ValueError) as error:
        detail = "" if isinstance(error, UnicodeError) else f" ({error})"
        raise ImageError(f"its PNG data is damaged{detail}") from None
    return header, pixels.reshape(header.height, header.width, -1)


def encode(pixels: Array) -> bytes:
    """Return a lossless, portable PNG of uint8 or uint16 pixels."""
    import imagecodecs

    # Without its last axis, a grey image one pixel wide could not be told from a row of colour.
    return bytes(
        imagecodecs.png_encode(pixels[..., 0] if pixels.shape[2] == 1 else pixels, level=3)
    )
