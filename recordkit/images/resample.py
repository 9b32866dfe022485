"""Resizing a part of an image for a transform. Unlike `resize`, it may round as it likes."""

import threading
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from recordkit.columns import Array

try:
    import cykooz_resizer as simd
except ImportError:  # It has no wheel for Linux on ARM.
    simd = None

Area: TypeAlias = tuple[float, float, float, float]  # Top, left, height and width.

_KINDS = {channels: simd.PixelType(channels) for channels in range(1, 5)} if simd else {}
_threads = threading.local()


def resampled(pixels: Array, area: Area, size: tuple[int, int]) -> Array:
    """Return an area at `size`, by an antialiased bilinear filter that also sees what is around it."""
    if simd and pixels.dtype == np.uint8 and pixels.shape[2] <= 4:
        return _by_simd(pixels, area, size)
    top, left, height, width = area
    planes = []
    for plane in np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype("f4"), 2, 0):
        box = left, top, min(left + width, plane.shape[1]), min(top + height, plane.shape[0])
        planes.append(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR, box))
    values = np.stack([np.asarray(plane) for plane in planes], axis=2)
    return (values if pixels.dtype.kind == "f" else np.rint(values)).astype(pixels.dtype)


def _by_simd(pixels: Array, area: Area, size: tuple[int, int]) -> Array:
    if not hasattr(_threads, "resizer"):  # It keeps a buffer between calls.
        bilinear = simd.ResizeAlg.convolution(simd.FilterType.bilinear)
        _threads.resizer, _threads.options = simd.Resizer(), simd.ResizeOptions(bilinear, False)
    height, width, channels = pixels.shape
    top, left = area[:2]
    _threads.options.crop_box = simd.CropBox(
        left, top, min(area[3], width - left), min(area[2], height - top)
    )
    kind, content = _KINDS[channels], _as_bytes(pixels)
    result = simd.ImageData(size[1], size[0], kind)
    _threads.resizer.resize(simd.ImageData(width, height, kind, content), result, _threads.options)
    return np.ndarray((*size, channels), np.uint8, result.get_buffer())


def _as_bytes(pixels: Array) -> Any:
    """Return the bytes that a decoder gave, with no copy, if the array is all of them."""
    base = pixels.base
    whole = isinstance(base, bytes) and len(base) == pixels.nbytes and pixels.flags.c_contiguous
    return base if whole else pixels.tobytes()
