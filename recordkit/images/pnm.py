"""PBM, PGM and PPM. Pillow would rescale their values to the full range, and narrow 16-bit colour."""

import re
from functools import lru_cache

import numpy as np

from recordkit.columns import Array
from recordkit.images.header import Header, ImageError

_NUMBER = rb"(?:\s|#[^\r\n]*+)++([0-9]{1,9})"
_HEADER = re.compile(rb"P([14])%s%s\s|P([2356])%s%s%s\s" % ((_NUMBER,) * 5))


def _parse(data: bytes) -> tuple[Header, int, int, int]:
    match = _HEADER.match(data)
    if not match:
        raise ImageError("its PNM header is damaged")
    return *_describe(match.groups()), match.end()


@lru_cache(maxsize=64)
def _describe(numbers: tuple[bytes | None, ...]) -> tuple[Header, int, int]:
    code, width, height, most = [*(int(n) for n in numbers if n is not None), 1][:4]
    if not 0 < most < 65536:
        raise ImageError(f"its largest value is {most}, and PNM allows 1 to 65535")
    remark = "one bit a pixel is stored as 0 for black and 255 for white" * (code in (1, 4))
    dtype = "uint8" if most < 256 else "uint16"
    header = Header("pnm", height, width, 3 if code in (3, 6) else 1, dtype, False, remark)
    return header, code, most


def probe(data: bytes) -> Header:
    return _parse(data)[0]


def decode(data: bytes) -> tuple[Header, Array]:
    header, code, most, start = _parse(data)
    count = header.height * header.width * header.channels
    if code <= 3:
        text = re.sub(rb"#[^\r\n]*", b"", data[start:])
        words = re.findall(rb"\S" if code == 1 else rb"\S+", text)
        if len(words) != count or not all(word.isdigit() and len(word) < 10 for word in words):
            raise ImageError(f"it should hold {count:,} numbers, and has {len(words):,} words")
        values: Array = np.array(words).astype(np.int64)
    elif code == 4:
        rows = _raster(data, start, header.height * ((header.width + 7) // 8))
        values = np.unpackbits(rows.reshape(header.height, -1), axis=1, count=header.width)
    else:
        values = _raster(data, start, count * (1 + (most > 255)))
        values = values.view(">u2") if most > 255 else values
    if (code <= 3 or most not in (255, 65535)) and values.max() > most:
        raise ImageError(f"it holds {values.max()}, and its header says that {most} is the largest")
    values = (1 - values) * 255 if code in (1, 4) else values
    return header, values.astype(header.dtype, copy=False).reshape(header.shape)


def _raster(data: bytes, start: int, size: int) -> Array:
    spare = len(data) - start - size
    if spare < 0:
        raise ImageError(f"it is cut short: {-spare:,} of {size:,} bytes of pixels are missing")
    if spare and data[start - 1 : start + 1] == b"\r\n":  # A header that was written on Windows.
        start += 1
    if data[start + size :].strip():
        raise ImageError(
            f"{spare:,} bytes follow its pixels: it was copied as text, or holds several images"
        )
    return np.frombuffer(data, np.uint8, size, start)
