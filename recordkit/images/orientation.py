"""The turn that an EXIF orientation asks for. 1 is none, and 2 to 8 are turns and mirrors."""

import numpy as np

from recordkit.columns import Array

# The turns that mirror the rows, and the columns, once the sides are swapped.
MIRRORED = (3, 4, 7, 8), (2, 3, 6, 7)


def swaps_sides(turn: int) -> bool:
    return turn > 4


def upright(pixels: Array, turn: int) -> Array:
    """Return the pixels as a viewer shows them, like Pillow's `ImageOps.exif_transpose`."""
    pixels = np.swapaxes(pixels, 0, 1) if swaps_sides(turn) else pixels
    down, across = (-1 if turn in turns else 1 for turns in MIRRORED)
    return pixels[::down, ::across]
