"""TIFF that Pillow would refuse, narrow or strip of bands: its tags, and libtiff's values."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from recordkit.columns import Array
from recordkit.images.header import Header, ImageError
from recordkit.schema import MAX_RECORD_BYTES, NUMBERS

_SUBFILE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC = 254, 256, 257, 258, 259, 262
_ORIENTATION, _SAMPLES, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 274, 277, 284, 338, 339
_STRIPS, _STRIP_ROWS, _TILE_WIDTH, _TILE_HEIGHT, _TILES = 273, 278, 322, 323, 324
_COLOURS = {1: 1, 2: 3}  # The channels of grey and of RGB, by photometric interpretation.
_NUMBERS = {1: "uint", 2: "int", 3: "float"}
_OVERVIEW_OR_MASK = 0b101
_JPEG = 6, 7


def _directories(data: bytes) -> Iterator[Any]:
    """Yield the tags of each image in the file."""
    # Pillow looks for BigTIFF's mark where a little-endian file has it.
    start = b"II+\0" + data[4:16] if b"+" in data[2:4] else data[:8]
    at, file, seen = ImageFileDirectory_v2(start, data[:2]).next, io.BytesIO(data), set[int]()
    while 0 < at < len(data) and at not in seen:
        seen.add(at)
        file.seek(at)
        tags = ImageFileDirectory_v2(start, data[:2])
        tags.load(file)
        yield tags
        at = tags.next


def _first_page(data: bytes) -> Any:
    tags: Any = next(_directories(data), {})
    if _WIDTH not in tags or _HEIGHT not in tags:
        raise ImageError("it cannot be read as TIFF (its tags are missing or cut short)")
    return tags


def has_more_pages(data: bytes) -> bool:
    """Smaller copies of the first image, as in a GeoTIFF, are not pages."""
    later = _directories(data)
    next(later, None)
    return any(not tags.get(_SUBFILE, 0) & _OVERVIEW_OR_MASK for tags in later)


def _extra_bands(tags: Any) -> int:
    samples = tags.get(_SAMPLES, 1)
    colours = _COLOURS.get(tags.get(_PHOTOMETRIC), samples)
    is_alpha = samples == colours + 1 and tags.get(_EXTRA_SAMPLES, (colours == 3,))[0]
    return 0 if is_alpha else max(0, int(samples - colours))


def _check_pieces(tags: Any) -> None:
    """Refuse an image that its strips or tiles do not cover. Pillow would leave the rest black."""
    height, width = tags[_HEIGHT] or 1, tags[_WIDTH] or 1
    tall = tags.get(_TILE_HEIGHT) or tags.get(_STRIP_ROWS) or height
    planes = tags.get(_SAMPLES, 1) if tags.get(_PLANAR) == 2 else 1
    needed = -(-height // tall) * -(-width // (tags.get(_TILE_WIDTH) or width)) * planes
    found = len(tags.get(_STRIPS) or tags.get(_TILES) or ())
    if 0 < found < needed and tags.get(_COMPRESSION) != _JPEG[0]:  # Old JPEG has its own tags.
        raise ImageError(
            f"its TIFF data is damaged (it has {found:,} of {needed:,} strips or tiles)"
        )


def probe(data: bytes) -> Header | None:
    """Return the header, or None for an ordinary picture of 8 bits or fewer."""
    tags = _first_page(data)
    _check_pieces(tags)
    depths, numbers = {*tags.get(_BITS, (1,))}, {*tags.get(_SAMPLE_FORMAT, (1,))}
    if max(depths) <= 8 and numbers == {1} and not _extra_bands(tags):
        return None
    dtype, samples = f"{_NUMBERS.get(min(numbers))}{max(depths)}", tags.get(_SAMPLES, 1)
    alike = len(depths) == len(numbers) == 1
    if not alike or dtype not in NUMBERS or tags.get(_PHOTOMETRIC) not in _COLOURS:
        raise ImageError(
            f"this kind of {max(depths)}-bit TIFF is not supported. Save it as grey, RGB or bands, "
            "with whole numbers or floats of 8, 16, 32 or 64 bits"
        )
    height, width, turn = tags[_HEIGHT], tags[_WIDTH], tags.get(_ORIENTATION)
    if height * width * samples * np.dtype(dtype).itemsize > MAX_RECORD_BYTES:
        raise ImageError(f"it is {dtype}[{height},{width},{samples}], and the limit is 2 GiB")
    turn = int(turn) if turn in range(2, 9) else 1
    # With JPEG inside, libtiff gives 8-bit RGBA, already mirrored, whatever the file holds.
    is_like_rgba = (dtype, samples, tags[_PHOTOMETRIC], turn) == ("uint8", 4, 2, 1)
    if tags.get(_COMPRESSION) in _JPEG and not is_like_rgba:
        raise ImageError("this kind of TIFF with JPEG inside is not supported. Save it with LZW")
    return Header("tiff", height, width, samples, dtype, turn=turn, extra_bands=_extra_bands(tags))


def decode(data: bytes, header: Header) -> Array:
    import imagecodecs

    pixels: Array = imagecodecs.tiff_decode(data, 0)
    if _first_page(data).get(_PLANAR) == 2:
        pixels = np.moveaxis(pixels.reshape(-1, header.height, header.width), 0, -1)
    return pixels.reshape(header.shape)
