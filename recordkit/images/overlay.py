"""Masks and boxes, drawn over uint8 RGB pixels."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.text import printable

IGNORE = 255  # By convention, the pixels of a mask that no loss counts.

_LONGEST_NAME, _MOST_NAMES, _STRIPE = 24, 40, 3


def class_colour(number: int) -> tuple[int, int, int]:
    """Return a light colour, under black text. Steps of the golden ratio keep neighbours apart."""
    shade = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.72 - number % 3 * 0.12, 1)
    red, green, blue = (round(255 * part) for part in shade)
    return red, green, blue


def scaled(pixels: Array, side: int) -> Array:
    """Return the picture with a longer side of `side`. Enlarged pixels stay squares."""
    from PIL import Image  # Reading alone does not wait for Pillow to load.

    scale = side / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    way = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(pixels).resize(size, way))


def with_mask(pixels: Array, mask: Array, numbered: bool) -> Array:
    """Colour each class, on the picture in grey. 0 has no colour, and `IGNORE` is striped."""
    height, width = pixels.shape[:2]
    down, across = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip((height, width), mask.shape, strict=False)
    )
    plane = mask.reshape(mask.shape[:2])[down[:, None], across]
    classes, places, counts = np.unique(plane, return_inverse=True, return_counts=True)
    colours = np.array([class_colour(n) if n else (0, 0, 0) for n in classes.tolist()])
    grey = pixels.mean(2, keepdims=True)
    drawn = (0.5 * grey + 0.5 * colours[places.reshape(plane.shape)]).astype(np.uint8)
    stripes = np.add.outer(np.arange(height), np.arange(width)) // _STRIPE % 2 * 255
    drawn[plane == IGNORE] = stripes[plane == IGNORE, None]
    tags = []
    for number in classes[np.argsort(-counts)[: _MOST_NAMES * numbered]].tolist():
        if number not in (0, IGNORE):
            own = np.argwhere(plane == number)
            top, left = own[np.abs(own - np.median(own, 0)).sum(1).argmin()]
            tags.append((left - 5, top - 5, str(number), number))
    return _tagged(drawn, tags)


def with_boxes(pixels: Array, boxes: Array, numbers: Sequence[int], names: Sequence[str]) -> Array:
    """Outline each box inside its edges, in the colour of its number. The largest are named."""
    from PIL import Image, ImageDraw

    draw = ImageDraw.Draw(picture := Image.fromarray(pixels))
    corners = np.sort(np.nan_to_num(boxes).reshape(-1, 2, 2).clip(0, picture.size), 1).round()
    tags = []
    for n in np.argsort(-np.diff(corners, axis=1).prod((1, 2)), kind="stable").tolist():
        left, top, right, bottom = corners[n].reshape(-1).tolist()
        edges = left, top, max(left, right - 1), max(top, bottom - 1)
        draw.rectangle(edges, outline=class_colour(numbers[n]), width=1 + (max(picture.size) > 99))
        tags += [(left, top - 11, names[n], numbers[n])] if names else []
    return _tagged(np.asarray(picture), tags[:_MOST_NAMES])


def _tagged(pixels: Array, tags: Sequence[tuple[Any, Any, str, int]]) -> Array:
    """Write each (left, top, text, class number) within the picture, unless it would hide another."""
    from PIL import Image, ImageDraw

    draw = ImageDraw.Draw(picture := Image.fromarray(pixels))
    taken = np.zeros(pixels.shape[:2], bool)
    for left, top, name, number in tags:
        text = printable(name[:_LONGEST_NAME])
        width = round(draw.textlength(text)) + 3
        left, top = max(0, min(left, picture.width - width)), max(0, min(top, picture.height - 12))
        if (place := taken[int(top) : int(top) + 11, int(left) : int(left) + width]).any():
            continue
        place[:] = True
        draw.rectangle((left, top, left + width, top + 11), class_colour(number))
        draw.text((left + 2, top - 1), text, "black")
    return np.asarray(picture)
