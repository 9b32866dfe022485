"""What is to be done to a block of images: a row of numbers for each, and what they all share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from recordkit.columns import Array

Statistics: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]  # Mean and standard deviation.

NEAREST, BILINEAR, BICUBIC = range(3)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)

# The work is done in the order of these fields. A box is top, left, height and width.
# native/render.h has the same layout.
JOB = np.dtype(
    [
        ("row", "i8"),  # The record's, in its block.
        ("source", "i8"),  # Which of the block's sources holds the image,
        ("offset", "i8"),  # from which byte on.
        ("shape", "i8", 3),
        ("is_file", "i8"),  # 0 for pixels, or one of the two below.
        ("shrink", "i8"),  # The source is this many times smaller than `window` takes it to be.
        ("window", "i8", 4),  # Cut this out,
        ("size", "i8", 2),  # resize it,
        ("filter", "i8"),
        ("part", "i8", 4),  # and cut this out of that,
        ("fill", "f8"),  # with this value where it sticks out.
        ("mirrored", "i8", 2),
        ("transposed", "i8"),
        ("erased", "i8", 4),  # This comes last, but perhaps for normalizing.
        ("order", "i8", 4),  # Of the colour adjustments, with -1 for none.
        ("factors", "f8", 4),
        ("place", "i8"),  # The byte at which the result starts.
    ]
)
PLAIN_JPEG, OTHER_FILE = 1, 2


@dataclass(frozen=True)
class Look:
    """`dtype` is that of the sources. `decode` gives a file's pixels, or says what is wrong with it."""

    dtype: np.dtype[Any]
    channels: int
    decode: Callable[[bytes], Array] | None = None
    statistics: Statistics | None = None
    erases_last: bool = False  # If not, what is erased is black before it is normalized.
    channels_first: bool = False

    @property
    def result_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.statistics else self.dtype


def new_jobs(rows: Array, shapes: Any) -> Array:
    """Return jobs that leave images of these shapes as they are."""
    jobs = np.zeros(len(rows), JOB)
    jobs["row"], jobs["shape"], jobs["shrink"], jobs["order"] = rows, shapes, 1, -1
    jobs["window"][:, 2:] = jobs["part"][:, 2:] = jobs["size"] = jobs["shape"][:, :2]
    return jobs


def sizes_of(jobs: Array) -> Array:
    """Return the height and the width of each result."""
    sides, transposed = jobs["part"][:, 2:], jobs["transposed"]
    return (
        np.where(transposed[:, None], sides[:, ::-1], sides) if transposed.any() else sides.copy()
    )


def is_resized(jobs: Array) -> Array:
    found: Array = (jobs["size"] != jobs["window"][:, 2:]).any(1)
    return found


def normalized(pixels: Array, statistics: Statistics) -> Array:
    """Whole numbers are first scaled to 0..1. Floats are taken to be so already."""
    most = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    mean, deviation = np.array(statistics[0], np.float32), np.array(statistics[1], np.float32)
    values: Array = (pixels.astype(np.float32) / np.float32(most) - mean) / deviation
    return values


@lru_cache(maxsize=16)
def byte_table(statistics: Statistics, channels: int) -> Array:
    """Return the normalized value of each byte, in a row for each channel."""
    values = np.repeat(np.arange(256, dtype=np.uint8)[:, None], channels, axis=1)
    return np.ascontiguousarray(normalized(values, statistics).T)
