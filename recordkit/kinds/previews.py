"""A record as pictures, for the report, the grid and the terminal."""

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.images.display import difference
from recordkit.images.overlay import scaled, with_boxes, with_mask
from recordkit.kinds import kind_of
from recordkit.kinds.roles import box_labels, class_name, described_image
from recordkit.schema import Schema

_LEAST_SIDE_FOR_TEXT = 100


def previews(schema: Schema, record: Batch, side: int) -> list[tuple[str, Array]]:
    """Return a caption and uint8 RGB pixels for each value that can be drawn.

    Boxes are drawn on their image, and each mask over a copy of it. Those pictures have a longer
    side of `side`, since lines and text would not survive another resizing.
    """
    given = {name: field for name, field in schema.items() if record[name] is not None}
    found = {name: kind_of(field).previews(name, record[name]) for name, field in given.items()}
    for name, own in found.items():
        value = record[name]
        if own and name.startswith("stego") and np.shape(record.get("cover", 0)) == value.shape:
            own.append((f"{name} - cover", difference(record["cover"], value)))
    image = described_image(schema)
    if image is None or schema[image].role:  # A plain array may be the picture.
        arrays = (n for n, own in found.items() if own and not kind_of(given[n]).is_bitmap)
        image = min(arrays, key=lambda name: bool(given[name].role), default=None)
    if image and found.get(image) and any(field.role for field in schema.values()):
        caption, whole = found[image][0]
        small = pixels = scaled(whole, side)
        has_text, scale = side >= _LEAST_SIDE_FOR_TEXT, np.divide(small.shape, whole.shape)[1::-1]
        for name, field in given.items():
            if kind_of(field).is_boxes:
                numbers, names = _classes(schema, record, name)
                boxes = record[name] * np.tile(scale, 2)
                pixels = with_boxes(pixels, boxes, numbers, names * has_text)
            elif field.role and name != image and record[name].shape[:2] == whole.shape[:2]:
                found[name] = [(name, with_mask(small, record[name], has_text))]
        found[image][0] = caption, pixels
    return [picture for own in found.values() for picture in own]


def _classes(schema: Schema, record: Batch, boxes: str) -> tuple[list[int], list[str]]:
    """Return each box's class number, and its name if the record has labels."""
    labels, count = box_labels(schema, boxes), len(record[boxes])
    if labels is None or np.shape(record[labels]) != (count,):
        return [0] * count, []
    numbers = record[labels].tolist()
    return numbers, [class_name(schema[labels], number) for number in numbers]
