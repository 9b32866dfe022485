"""From the boxes that an annotation gives, to boxes on the pixels that the image file holds."""

from collections.abc import Sequence

import numpy as np

from recordkit.columns import Array, Batch, Ragged, offsets_of
from recordkit.images.header import Header
from recordkit.images.orientation import swaps_sides
from recordkit.sources.detection.annotations import NO_AREA, OUTSIDE, Annotations, Item
from recordkit.text import plural, some
from recordkit.transforms.boxes import LEAST_SIDE, MovingBoxes


def _sizes(header: Header) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return an image's height and width as it is stored, and as it is shown."""
    size = header.height, header.width
    return size, size[::-1] if swaps_sides(header.turn) else size


def misfit(item: Item, header: Header) -> str | None:
    """Say why the boxes cannot be trusted. Some tools write 0 for a size that they do not know."""
    if not (item.boxes and item.size and all(item.size)) or item.size in _sizes(header):
        return None
    return (
        f"{item.origin} says that {item.name} is {item.size[1]:g} wide and {item.size[0]:g} high, "
        f"and the file is {header.width} and {header.height}. Its boxes may be for another image."
    )


def _on_upright(found: Annotations, items: Sequence[Item], headers: Sequence[Header]) -> Array:
    """Say for each image whether its boxes were drawn after the EXIF turn."""
    turned = [n for n, header in enumerate(headers) if header.turn != 1 and items[n].boxes]
    told = {
        n: items[n].size == sizes[1]
        for n in turned
        if items[n].size in (sizes := _sizes(headers[n])) and sizes[0] != sizes[1]
    }
    usual = found.in_fractions or (bool(told) and all(told.values()))
    upright = np.zeros(len(items), bool)
    upright[turned] = [told.get(n, usual) for n in turned]
    if unclear := [items[n].name for n in turned if n not in told and not found.in_fractions]:
        frame = "the upright image, as the others are" if usual else "the pixels as they are stored"
        found.warnings.append(
            f"{plural(len(unclear), 'image')} with an EXIF turn, whose stated size does not tell if "
            f"the boxes were drawn before or after it: {some(unclear, 3)}. They are taken to be on "
            f"{frame}. Check them with `recordkit report`."
        )
    if count := int(upright.sum()):
        why = "as Ultralytics reads them" if found.in_fractions else "as the stated sizes show"
        found.notes.append(
            f"{plural(count, 'image')} with an EXIF turn: the boxes were drawn on the upright image, "
            f"{why}. They are stored to fit the pixels."
        )
    return upright


def placed(found: Annotations, items: Sequence[Item], headers: Sequence[Header]) -> Batch:
    """Return the boxes, clipped, and their followers. Those that are left out go into `found`."""
    boxes = [box for item in items for box in item.boxes]
    lengths = np.array([len(item.boxes) for item in items])
    owners, upright = np.repeat(np.arange(len(items)), lengths), _on_upright(found, items, headers)
    sizes = np.array([_sizes(h)[up] for h, up in zip(headers, upright.tolist(), strict=True)])
    limits = np.tile(sizes[owners, ::-1], 2)
    edges: Array = np.fromiter((box[:4] for box in boxes), np.dtype((float, 4)), len(boxes))
    edges[~(np.abs(edges) < 1e30).all(1)] = 0  # Not a number, or infinite.
    edges *= limits if found.in_fractions else 1
    inside = edges.clip(0, limits)
    has_area, kept = _have_area(edges), _have_area(inside)
    for n in np.flatnonzero(~kept).tolist():
        found.lose_box(OUTSIDE if has_area[n] else NO_AREA, items[owners[n]].origin, boxes[n].place)
    if len(over := np.flatnonzero(kept & (np.abs(edges - inside) > 0.5).any(1))):
        names = [items[n].name for n in np.unique(owners[over])]
        found.notes.append(f"Clipped {plural(len(over), 'box')} to the image: {some(names, 3)}.")
    offsets = offsets_of(kept)[offsets_of(lengths)]
    turns = np.where(upright, [header.turn for header in headers], 1)
    numbers = {name: number for number, name in enumerate(found.classes)}
    columns: Batch = {
        "boxes": _turned_back(Ragged(inside[kept], offsets), sizes, turns).astype(np.float32),
        "labels": np.array([numbers[box.label] for box in boxes], np.int64)[kept],
    }
    if found.flag:
        columns[found.flag] = np.array([box.flag for box in boxes], bool)[kept]
    return {name: Ragged(values, offsets) for name, values in columns.items()}


def _have_area(edges: Array) -> Array:
    return np.asarray((edges[:, 2:] - edges[:, :2] >= LEAST_SIDE).all(1))


def _turned_back(boxes: Ragged, sizes: Array, turns: Array) -> Array:
    """Undo `orientation.upright`."""
    moving = MovingBoxes(boxes, np.arange(len(boxes)), sizes)
    moving.mirror(0, np.isin(turns, (3, 4, 7, 8)))
    moving.mirror(1, np.isin(turns, (2, 3, 6, 7)))
    moving.transpose(turns > 4)
    return moving.boxes
