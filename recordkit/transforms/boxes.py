"""Boxes that go through the same steps as their images."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, offsets_of, run_numbers
from recordkit.errors import BadRecordError
from recordkit.kinds import kind_of
from recordkit.kinds.roles import followers
from recordkit.schema import Field

LEAST_SIDE = 1 - 1e-4  # A pixel, less what rounding to float32 may have cost it.


class MisfitRecordError(BadRecordError):
    """A record's mask or boxes do not fit the rest of it."""


def boxes_among(fields: Mapping[str, Field]) -> dict[str, list[str]]:
    """Return each field of boxes, with the fields that follow it."""
    return {n: followers(fields, n) for n, field in fields.items() if kind_of(field).is_boxes}


def check_follows(name: str, column: Ragged, boxes_name: str, boxes: Ragged) -> None:
    own, right = column.lengths, boxes.lengths
    if (wrong := (own > 0) & (own != right)).any():  # A record may lack an optional field.
        row = int(wrong.argmax())
        raise MisfitRecordError(
            row,
            f"{name!r} has {own[row]:,} values, and {boxes_name!r} {right[row]:,} boxes. It must "
            "have one for each",
        )


class MovingBoxes:
    """It takes the calls of `Pictures`, for the boxes of some `rows` with images of this `size`."""

    is_mask = True  # So steps that change values pass it by.
    channels_first = has_moved = False

    def __init__(self, column: Ragged, rows: Ints, size: Array, grid: Any = 1) -> None:
        lengths = column.lengths[rows]
        self.places = run_numbers(column.offsets[rows], lengths)
        self._owners = np.repeat(np.arange(len(rows)), lengths)
        # Two corners for each box, each (down, across) as sizes are.
        self._corners = column.values[self.places].reshape(-1, 2, 2)[..., ::-1].astype(np.float64)
        self.size, self.grid = np.array(size), np.array(np.broadcast_to(grid, size.shape))

    def _of_each(self, pairs: Any) -> Array:
        found: Array = np.broadcast_to(pairs, self.size.shape)[self._owners, None]
        return found

    def _take_size(self, sides: Any) -> None:
        self.size[:], self.has_moved = sides, True
        self._corners = self._corners.clip(0, self._of_each(self.size))

    def crop(self, corners: Array, sides: Any, fill: float = 0) -> None:
        self._take_size(self.size)  # What lay outside the image must not reach into its padding.
        self._corners -= self._of_each(corners)
        self._take_size(sides)

    def resize(self, sides: Any, way: int = 0) -> None:
        self._corners = self._corners * self._of_each(sides) / self._of_each(self.size)
        self._take_size(sides)

    def mirror(self, axis: int, chosen: Array) -> None:
        own = chosen[self._owners]
        sides = self.size[self._owners[own], axis, None]
        self._corners[own, :, axis] = sides - self._corners[own, ::-1, axis]
        self._take_size(self.size)

    def transpose(self, chosen: Array) -> None:
        own = chosen[self._owners]
        self._corners[own], self.grid[chosen] = self._corners[own, :, ::-1], self.grid[chosen, ::-1]
        self._take_size(np.where(chosen[:, None], self.size[:, ::-1], self.size))

    @property
    def boxes(self) -> Array:
        return self._corners[..., ::-1].reshape(-1, 4)


class MovedColumn:
    """A column of boxes, into which groups of its rows are written once they have moved."""

    def __init__(self, column: Ragged) -> None:
        self.column, self._values = column, column.values.copy()
        self._kept = np.ones(len(column.values), bool)

    def write(self, moved: MovingBoxes) -> None:
        if moved.has_moved:
            self._values[moved.places] = boxes = moved.boxes
            self._kept[moved.places] = (boxes[:, 2:] - boxes[:, :2] >= LEAST_SIDE).all(1)

    def result(self, name: str, following: Mapping[str, Ragged]) -> Batch:
        """Return the boxes and what follows them, less each box with a side under a pixel."""
        offsets, lengths = offsets_of(self._kept)[self.column.offsets], self.column.lengths
        result = {name: Ragged(self._values[self._kept], offsets)}
        for other, column in following.items():
            check_follows(other, column, name, self.column)
            has = column.lengths > 0
            kept = self._kept[np.repeat(has, lengths)]
            result[other] = Ragged(column.values[kept], offsets_of(np.diff(offsets) * has))
        return result
