"""One job in NumPy and Pillow: the twin of the kernel, and the way for pixels that are not bytes."""

from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError
from recordkit.images.resize import nearest, resampled, with_channels
from recordkit.transforms.jobs import (
    BICUBIC,
    CONTRAST,
    HUE,
    NEAREST,
    SATURATION,
    Look,
    byte_table,
    normalized,
)

_FAR_TOO_BRIGHT = 16


def draw(source: Any, job: Any, look: Look, out: Array) -> None:
    """Write a job's result into the bytes `out`. `source` gives pixels when it is sliced."""
    pixels = with_channels(_cut_out(source, job, look), look.channels)
    for what in job["order"][job["order"] >= 0]:
        pixels = adjusted(pixels, what, job["factors"][what])
    pixels = pixels[:: -1 if job["mirrored"][0] else 1, :: -1 if job["mirrored"][1] else 1]
    pixels = pixels.transpose(1, 0, 2) if job["transposed"] else pixels
    shape = np.roll(pixels.shape, look.channels_first)
    result: Array = np.ndarray(shape, look.result_dtype, out, job["place"])
    result = result.transpose(1, 2, 0) if look.channels_first else result
    if look.statistics and pixels.dtype == np.uint8:
        for channel, entries in enumerate(byte_table(look.statistics, look.channels)):
            result[..., channel] = entries[pixels[..., channel]]
    else:
        result[...] = normalized(pixels, look.statistics) if look.statistics else pixels
    top, left, height, width = job["erased"]
    black = np.zeros(look.channels, look.dtype)
    blank = normalized(black, look.statistics) if look.statistics and not look.erases_last else 0
    result[top : top + height, left : left + width] = blank


def _cut_out(source: Any, job: Any, look: Look) -> Array:
    corner, sides = job["part"].reshape(2, 2)
    first, stop = np.maximum(corner, 0), np.minimum(corner + sides, job["size"])
    if (first >= stop).any():
        return np.full((*sides, look.channels), job["fill"], look.dtype)
    pixels = _resized(source, job, first, stop)
    margins = np.column_stack([first - corner, corner + sides - stop])
    return (
        np.pad(pixels, [*margins, (0, 0)], constant_values=job["fill"]) if margins.any() else pixels
    )


def _resized(source: Any, job: Any, first: Array, stop: Array) -> Array:
    """Return a part of the resized window."""
    (corner, sides), size, shrink = job["window"].reshape(2, 2), job["size"], job["shrink"]
    if (sides == size).all():
        return _box(source, corner + first, corner + stop)
    window = _box(source, corner // shrink, -(-(corner + sides) // shrink))
    if job["filter"] == NEAREST:
        rows, columns = map(nearest, stop - first, sides / size, first)
        picked: Array = window[rows][:, columns]
        return picked
    area = (*(corner % shrink / shrink).tolist(), *(sides / shrink).tolist())
    whole = resampled(window, (int(size[0]), int(size[1])), area, job["filter"] == BICUBIC)
    return _box(whole, first, stop)


def _box(source: Any, first: Array, stop: Array) -> Array:
    found: Array = source[int(first[0]) : int(stop[0]), int(first[1]) : int(stop[1])]
    return found


def adjusted(pixels: Array, what: int, factor: float) -> Array:
    """Return grey or colour pixels after one adjustment. Floats are taken to be from 0 to 1."""
    is_whole = pixels.dtype.kind in "iu"
    values, most = pixels.astype(np.float32), np.iinfo(pixels.dtype).max if is_whole else 1
    if not is_whole and values.max() > _FAR_TOO_BRIGHT:
        raise OptionError(
            f"ColorJitter takes floats from 0 to 1, and an image has {values.max():g}. Convert the "
            "pixels as uint8, or divide them by 255."
        )
    if what == HUE:
        turned = _turned(values, factor) if pixels.shape[2] == 3 else values
        return (turned + np.float32(is_whole / 2)).astype(pixels.dtype)
    grey: Any = with_channels(pixels, 1) if what in (CONTRAST, SATURATION) else 0
    if what == CONTRAST:
        grey = np.floor(grey.mean() + 0.5) if is_whole else grey.mean()
    grey = np.asarray(grey, np.float32)
    blended: Array = (grey + np.float32(factor) * (values - grey)).clip(0, most)
    return blended.astype(pixels.dtype)


def _turned(values: Array, turn: float) -> Array:
    """Return the colours with their hue turned, at the same value and saturation."""
    (r, g, b), most = np.split(values, 3, 2), values.max(2, keepdims=True)
    spread, largest = most - values.min(2, keepdims=True), [most == r, most == g]
    rise = np.select(largest, [g - b, b - r], r - g) / np.where(spread > 0, spread, 1)
    hue = np.select(largest, [0, 2], 4).astype(np.float32) + rise
    k = hue + np.float32(6 * turn + (12 if turn < 0 else 6)) + np.array([5, 3, 1], np.float32)
    k -= 6 * np.floor(k / 6)
    found: Array = most - spread * np.minimum(k, 4 - k).clip(0, 1)
    return found
