"""A valid file of every kind of JPEG, made at run time."""

import struct
import tempfile
from functools import cache
from pathlib import Path

import imagecodecs
import jpeglib
import numpy as np

from tests.pictures import photo, saved, turned

SIZE = 72, 104  # No whole number of the larger blocks.
_SAMPLINGS = {  # For each component, down and across.
    "440": [(2, 1), (1, 1), (1, 1)],
    "411": [(1, 4), (1, 1), (1, 1)],
    "410": [(2, 4), (1, 1), (1, 1)],
    "thirds": [(1, 3), (1, 1), (1, 1)],
    "unlike chroma": [(2, 2), (2, 1), (1, 1)],
    "fine chroma": [(1, 1), (2, 2), (2, 2)],
    "doubled 422": [(2, 2), (2, 1), (2, 1)],
}


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def header_segments(data):
    """Return the segments before the first scan, and the rest."""
    at, found = 2, []
    while data[at + 1] != 0xDA:
        found.append(data[at : (at := at + 2 + int.from_bytes(data[at + 2 : at + 4]))])
    return found, data[at:]


def _parted(data, gap):
    found, rest = header_segments(data)
    return data[:2] + gap.join([*found, rest])


def from_jpeglib(pixels, sampling=None, flags=()):
    with tempfile.TemporaryDirectory() as folder, jpeglib.version("turbo210"):
        image = jpeglib.from_spatial(np.ascontiguousarray(pixels))
        image.samp_factor = np.array(sampling or [(2, 2), (1, 1), (1, 1)][: pixels.shape[2]])
        image.write_spatial(f"{folder}/a.jpg", flags=list(flags))
        return Path(folder, "a.jpg").read_bytes()


@cache
def jpeg_kinds():
    picture = photo(*SIZE)
    colour, grey = np.asarray(picture), np.asarray(picture.convert("L"))
    plain, progressive = saved(picture, "jpeg"), saved(picture, "jpeg", progressive=True)
    found, scan = header_segments(plain)

    def encoded(pixels, **options):
        return bytes(imagecodecs.jpeg8_encode(pixels, **options))

    kinds = {
        "420": plain,
        "422": saved(picture, "jpeg", subsampling=1),
        "444": saved(picture, "jpeg", subsampling=0),
        "grey": saved(grey, "jpeg"),
        "grey 2x2": from_jpeglib(grey[..., None]),
        "progressive": progressive,
        "progressive grey": saved(grey, "jpeg", progressive=True),
        "first scan only": progressive[
            : progressive.index(b"\xff\xc4", progressive.index(b"\xff\xda"))
        ]
        + b"\xff\xd9",
        "restarts": saved(picture, "jpeg", restart_marker_blocks=3),
        "wide tables": saved(picture, "jpeg", qtables=[[300] * 64] * 2),
        "no huffman tables": b"".join([plain[:2], *(s for s in found if s[1] != 0xC4), scan]),
        "rgb": saved(picture, "jpeg", keep_rgb=True),
        "cmyk": saved(picture.convert("CMYK"), "jpeg"),
        "ycck": encoded(
            np.asarray(picture.convert("CMYK")), colorspace="cmyk", outcolorspace="ycck"
        ),
        "exif": saved(picture, "jpeg", exif=turned(6)),
        "thumbnail": plain[:2] + segment(0xE3, saved(photo(8, 8), "jpeg")) + plain[2:],
        "two pictures": saved(picture, "mpo", save_all=True, append_images=[photo(16, 16)]),
        "fill bytes": _parted(plain, b"\xff\xff\xff"),
        "fill before the end": plain[:-2] + b"\xff\xff\xff\xd9",
        "stray bytes": _parted(plain, b"\x01\x02"),
        "lone marker": _parted(plain, b"\xff\xd0"),
        "trailing bytes": plain + bytes(100),
        "arithmetic": from_jpeglib(colour, flags=["+ARITH_CODE"]),
        "arithmetic progressive": from_jpeglib(colour, flags=["+ARITH_CODE", "+PROGRESSIVE_MODE"]),
        "lossless grey": encoded(grey, lossless=True),
        "lossless rgb": encoded(colour, lossless=True, predictor=4),
        "lossless 6-bit": encoded(grey >> 2, lossless=True, bitspersample=6),
        "lossless 12-bit": encoded(grey.astype("u2") * 16, lossless=True, bitspersample=12),
        "lossless 16-bit": encoded(grey.astype("u2") * 257, lossless=True, bitspersample=16),
        "12-bit": encoded(colour.astype("u2") * 16, bitspersample=12),
    }
    kinds["lossless with fill bytes"] = _parted(kinds["lossless grey"], b"\xff\xff")
    return kinds | {name: from_jpeglib(colour, each) for name, each in _SAMPLINGS.items()}
