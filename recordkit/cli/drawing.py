"""Small pictures in the terminal."""

from itertools import zip_longest

import click
import numpy as np

from recordkit.columns import Array
from recordkit.images.display import shrunk
from recordkit.text import printable

SIDE = 32
_ACROSS = 3  # Pictures in a row: they fit in 110 columns.
_SHADES = np.array(list(" .:-=+*#%@"))


def draw(pictures: list[tuple[str, Array]], colour: bool) -> str:
    """Return captioned pictures side by side. A character is one pixel wide and two tall."""
    blocks = []
    for caption, pixels in pictures:
        small = shrunk(pixels, SIDE)
        small = np.pad(small, ((0, len(small) % 2), (0, 0), (0, 0)), "edge")
        width = max(small.shape[1], len(title := printable(caption)[:SIDE]))
        lines = (
            _line(a, b, colour) + " " * (width - len(a))
            for a, b in zip(small[::2], small[1::2], strict=True)
        )
        blocks.append((width, [title.ljust(width), *lines]))
    rows = []
    for start in range(0, len(blocks), _ACROSS):
        widths, columns = zip(*blocks[start : start + _ACROSS], strict=True)
        for cells in zip_longest(*columns):
            padded = (cell or " " * width for cell, width in zip(cells, widths, strict=True))
            rows.append("  " + "  ".join(padded))
    return "\n".join(row.rstrip() for row in rows)


def _line(upper: Array, lower: Array, colour: bool) -> str:
    if colour:
        pairs = zip(upper.tolist(), lower.tolist(), strict=True)
        return "".join(click.style("\u2580", tuple(a), tuple(b)) for a, b in pairs)
    levels = np.hstack([upper, lower]).mean(axis=1) * len(_SHADES) / 256
    return "".join(_SHADES[levels.astype(int)])
