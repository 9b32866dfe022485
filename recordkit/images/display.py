"""Arrays as uint8 RGB, for the eye."""

import numpy as np

from recordkit.columns import Array
from recordkit.images.resize import resized, with_channels


def as_rgb(value: Array) -> Array:
    """uint8 is shown as it is, unless it is only 0 and 1. All else is stretched over its range."""
    pixels = with_channels(np.atleast_3d(value.view(np.uint8) if value.dtype == bool else value), 3)
    if pixels.dtype == np.uint8 and pixels.max() > 1:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64) / 4, posinf=0, neginf=0)
    low = min(values.min(), 0)
    stretched: Array = ((values - low) / (values.max() - low or 1) * 255).astype(np.uint8)
    return stretched


def difference(cover: Array, stego: Array) -> Array:
    """White is unchanged, red is raised and blue is lowered."""
    cover, stego = np.atleast_3d(cover), np.atleast_3d(stego)
    pixels = np.full((*cover.shape[:2], 3), 255, np.uint8)
    pixels[(stego < cover).any(axis=2)] = 33, 102, 172
    pixels[(stego > cover).any(axis=2)] = 203, 24, 29
    return pixels


def shrunk(pixels: Array, side: int) -> Array:
    """Return the picture with no side longer than `side`."""
    scale = min(1, side / max(pixels.shape[:2]))
    return resized(
        pixels, (max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale)))
    )
