"""Boxes at conversion: they go through the same geometry as their images."""

from collections.abc import Mapping, Sequence

import numpy as np

from recordkit.columns import Batch, Ragged
from recordkit.images import orientation
from recordkit.images.header import Header
from recordkit.sources.images.treatment import Treatment
from recordkit.transforms.boxes import MovedColumn, MovingBoxes


def treated_boxes(
    treatment: Treatment,
    headers: Sequence[Header],
    boxes: Ragged,
    following: Mapping[str, Ragged],
    name: str = "boxes",
) -> Batch:
    """Return `{name: boxes, **following}` as they lie on the images that `treatment` stores.

    There is a row for each of `headers`, which are those of the files (`Found.header`). `boxes`
    holds floats of the shape (n, 4): left, top, right and bottom, in the pixels of the file before
    any EXIF turn. Each of `following` has a value for each box. With any options or none, boxes
    are clipped to the image, and one with a side under a pixel is dropped with its values.
    """
    size = np.array([header.shape[:2] for header in headers], np.int64).reshape(-1, 2)
    moving = MovingBoxes(boxes, np.arange(len(size)), size)
    moving.crop(np.zeros(2), size)
    if treatment.upright:
        turns = np.array([header.turn for header in headers], np.int64)
        moving.transpose(np.array([*map(orientation.swaps_sides, turns)], bool))
        for axis, mirrored in enumerate(orientation.MIRRORED):
            moving.mirror(axis, np.isin(turns, mirrored))
    if treatment.crop:
        moving.crop((moving.size - treatment.crop) // 2, treatment.crop)
    if treatment.resize or treatment.shorter_side:
        sizes = [treatment.size_of((height, width)) for height, width in moving.size.tolist()]
        moving.resize(np.array(sizes, np.int64).reshape(-1, 2))
    column = MovedColumn(boxes)
    column.write(moving)
    return column.result(name, following)
