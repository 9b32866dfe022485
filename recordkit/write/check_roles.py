"""Masks and boxes must fit the rest of their record, whatever the source."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from recordkit.columns import Array, Batch, Ragged, presence
from recordkit.errors import BadRecordError, OptionError
from recordkit.format.decode import decode
from recordkit.format.layout import Layout
from recordkit.images import formats
from recordkit.images.header import Header, ImageError
from recordkit.kinds import kind_of
from recordkit.kinds.roles import described_image
from recordkit.schema import Field, Schema, described
from recordkit.transforms.boxes import boxes_among

Fault = tuple[int, str]  # A row, and what is wrong with it.


def check_followers(schema: Schema) -> None:
    for name, field in schema.items():
        if field.follows and field.follows not in boxes_among(schema):
            raise OptionError(
                f"{name!r} follows {field.follows!r}, which is {described(schema, field.follows)}. "
                "It must name a Field('float32', (None, 4), role='boxes')."
            )


def check_roles(layout: Layout, frames: Ragged) -> None:
    """Raise `BadRecordError` for a record whose boxes or mask cannot be right."""
    schema = layout.schema
    names = [name for name, field in schema.items() if field.role or field.follows]
    if not names:
        return
    masks, image = [name for name in names if schema[name].role == "mask"], described_image(schema)
    names += [image] if masks and image and image not in names else []
    batch = decode(layout, frames, names)
    faults = [*_of_boxes(schema, batch)]
    faults += [fault for mask in masks for fault in _of_mask(schema, batch, mask, image or mask)]
    if faults:
        row, reason = min(faults)
        if "name" in schema and schema["name"].dtype == "string" and not schema["name"].shape:
            reason = f"in {decode(layout, frames, ['name'])['name'][row][:200]!r}, {reason}"
        raise BadRecordError(row, reason)


def _has(batch: Batch, name: str) -> Array:
    return np.asarray(batch.get(presence(name), np.ones(len(batch[name]), bool)))


def _of_boxes(schema: Schema, batch: Batch) -> Iterator[Fault]:
    for name, following in boxes_among(schema).items():
        column = batch[name]
        boxes, counts = column.values, column.lengths
        problems = {
            "whose edges must be finite": ~np.isfinite(boxes).all(1),
            "which ends before it starts. A box is left, top, right and bottom: if these are x, y, "
            "width and height, add x and y to the last two": (boxes[:, 2:] < boxes[:, :2]).any(1),
        }
        for problem, wrong in problems.items():
            for at in np.flatnonzero(wrong)[:1]:
                row = int(column.offsets.searchsorted(at, "right")) - 1
                edges = ", ".join(f"{edge:g}" for edge in boxes[at])
                yield row, f"{name!r} has the box [{edges}], {problem}"
        for other in following:
            lengths = batch[other].lengths
            for row in np.flatnonzero(_has(batch, other) & (lengths != counts))[:1].tolist():
                found = f"{other!r} has {lengths[row]:,} values, and {name!r} {counts[row]:,} boxes"
                yield row, f"{found}. It must have one for each"


def _of_mask(schema: Schema, batch: Batch, name: str, image: str) -> Iterator[Fault]:
    has_image = _has(batch, image)
    for row in np.flatnonzero(_has(batch, name)).tolist():
        mask = _header(schema[name], batch[name][row])
        if not mask or (
            mask.kind and (mask.kind, mask.portable, mask.channels) != ("png", True, 1)
        ):
            yield row, f"{name!r} is a mask, and must be given as a grey PNG of 8 or 16 bits"
            continue
        under = _header(schema[image], batch[image][row]) if has_image[row] else None
        if under and mask.shape[:2] != under.shape[:2]:
            sizes = f"{mask.height}x{mask.width}, and {image!r} {under.height}x{under.width}"
            yield row, f"the mask {name!r} is {sizes}. It must have its image's size"


def _header(field: Field, value: Array | bytes) -> Header | None:
    """Return a header of no kind for pixels, and None for a file that cannot be read."""
    if not kind_of(field).holds_files:
        return Header("", field.shape[0] or 1, field.shape[1] or 1, 1)
    with suppress(ImageError):
        return formats.probe(bytes(value))
    return None
