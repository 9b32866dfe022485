"""Changing the channels and the size of images. The graph engine mirrors this arithmetic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError, whole_number
from recordkit.schema import MAX_PIXELS

Size: TypeAlias = int | str | Sequence[int]

WEIGHT_SCALE = 1 << 22  # Pillow's fixed point.
_LUMA = np.array([19595, 38470, 7471])  # ITU-R 601, in Pillow's 16-bit fixed point.


def parse_image_size(name: str, size: Size | None) -> tuple[int, int] | None:
    """Return (height, width) from one side, a pair, or text such as `480x640`."""
    if size is None:
        return None
    if isinstance(size, str):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX,\u00d7]\s*([0-9]{1,9})\s*)?", size)
        sides = [int(match[1]), int(match[2] or match[1])] if match else []
    else:
        sides = list(np.broadcast_to(size, 2) if np.ndim(size) == 0 else np.ravel(size))
    if len(sides) != 2:
        raise OptionError(f"{name} must be one side or HEIGHTxWIDTH, not {size!r}.")
    height, width = (whole_number(name, side, 1) for side in sides)
    if height * width > MAX_PIXELS:
        raise OptionError(f"{name} {height}x{width} is past the limit of {MAX_PIXELS:,} pixels.")
    return height, width


def with_shorter_side(size: tuple[int, int], side: int) -> tuple[int, int]:
    """Return a size with the same proportions. The longer side is rounded down."""
    height, width = size
    return (side, side * width // height) if height <= width else (side * height // width, side)


def with_channels(pixels: Array, channels: int) -> Array:
    """Return grey (1), grey and alpha (2), RGB (3) or RGBA (4). Alpha is dropped, or made opaque."""
    found = pixels.shape[2]
    if found == channels:
        return pixels
    colour = pixels[..., : 3 if found >= 3 else 1]
    if channels >= 3:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif found >= 3:
        grey = colour @ _LUMA / 65536
        grey = grey if pixels.dtype.kind == "f" else np.floor(grey + 0.5)
        colour = grey.astype(pixels.dtype)[..., None]
    if channels % 2:
        return np.ascontiguousarray(colour)
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    alpha = np.full_like(pixels[..., :1], opaque) if found % 2 else pixels[..., -1:]
    return np.concatenate([colour, alpha], axis=2)


def cropped(pixels: Array, size: tuple[int, int]) -> Array:
    """Return the window in the centre. An odd margin has its extra pixel below, or on the right."""
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    """Return Pillow's antialiased bilinear resize of each channel, across and then down."""
    if pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8:
        return resampled(pixels, size, (0, 0, *pixels.shape[:2]))
    values = pixels.astype(np.float64)
    for axis in (1, 0):
        weights = _weights(pixels.shape[axis], size[axis])
        values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis) / WEIGHT_SCALE
        if pixels.dtype.kind != "f":
            values = np.floor(values + 0.5).clip(
                np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max
            )
    return values.astype(pixels.dtype)


def resampled(
    pixels: Array, size: tuple[int, int], area: Sequence[float], bicubic: bool = False
) -> Array:
    """Return Pillow's resize of an area: top, left, height and width. Other types go as float32."""
    from PIL import Image

    is_bytes, (top, left, height, width) = pixels.dtype == np.uint8, area
    if pixels.shape[2] not in (
        (1, 3) if is_bytes else (1,)
    ):  # Pillow would weigh colours by alpha.
        planes = np.split(pixels, pixels.shape[2], 2)
        return np.concatenate([resampled(plane, size, area, bicubic) for plane in planes], 2)
    values = pixels if is_bytes else pixels.astype(np.float32)
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    way = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    image = image.resize((size[1], image.height), way, (left, 0, left + width, image.height))
    image = image.resize(size[::-1], way, (0, top, size[1], top + height))
    values = np.asarray(image).reshape(*size, -1)
    if pixels.dtype.kind != "f" and not is_bytes:
        limits = (
            (0, 1) if pixels.dtype == bool else attrgetter("min", "max")(np.iinfo(pixels.dtype))
        )
        values = np.rint(values).clip(*limits)
    return values.astype(pixels.dtype, copy=False)


def nearest(count: int, scale: float, first: int = 0) -> Array:
    """Return the old pixel under the centre of each new one. `scale` is old pixels to a new one."""
    return ((np.arange(count) + first + 0.5) * scale).astype(int)


@dataclass(frozen=True)
class Resizing:
    """Takes an array to `size`. A mask keeps its values: each pixel is the nearest old one."""

    size: tuple[int, int]
    is_mask: bool = False

    def __call__(self, pixels: Array) -> Array:
        if not self.is_mask and pixels.dtype != bool:
            return resized(np.atleast_3d(pixels), self.size).reshape(*self.size, *pixels.shape[2:])
        rows, columns = (
            nearest(n, old / n) for n, old in zip(self.size, pixels.shape, strict=False)
        )
        picked: Array = pixels[rows][:, columns]
        return picked


def _weights(old: int, new: int) -> Array:
    scale = old / new
    distances = np.arange(old) - (np.arange(new)[:, None] + 0.5) * scale + 0.5
    weights = np.maximum(0, 1 - np.abs(distances * (1 / max(scale, 1))))
    fixed: Array = np.floor(weights / weights.sum(axis=1, keepdims=True) * WEIGHT_SCALE + 0.5)
    return fixed
