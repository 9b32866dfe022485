"""What rides on the images of a block: their boxes move with them, and their masks must fit them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ragged
from recordkit.transforms.boxes import MisfitRecordError, MovedColumn, MovingBoxes
from recordkit.transforms.check_steps import Fitting
from recordkit.transforms.steps import Step


class Riders:
    """`lists` has the columns of boxes, and of the fields that follow them."""

    def __init__(self, fitting: Fitting, lists: Mapping[str, Ragged], count: int) -> None:
        self._fitting, self._lists, self._count = fitting, lists, count
        self._boxes = {name: MovedColumn(lists[name]) for name in fitting.boxes if name in lists}
        self._sizes: dict[int, tuple[Step, dict[str, Array]]] = {}

    def take_along(
        self, name: str, pictures: Any, steps: Sequence[tuple[Step, slice]], draws: Array
    ) -> None:
        """Take the boxes of pictures through the steps that those are about to go through."""
        for column in self._boxes.values() if name == self._fitting.described else ():
            moving = MovingBoxes(column.column, pictures.rows, pictures.size, pictures.grid)
            for step, numbers in steps:
                step._apply(moving, draws[:, numbers])  # type: ignore[arg-type]
            column.write(moving)

    def note_size(self, name: str, pictures: Any, step: Step, numbers: slice) -> None:
        if self._fitting.masks and step._moves:
            _, sizes = self._sizes.setdefault(hash((step, numbers.start)), (step, {}))
            sizes.setdefault(name, np.zeros((self._count, 2), np.int64))[pictures.rows] = (
                pictures.size
            )

    def result(self) -> Batch:
        """Return the moved boxes and what follows them, or refuse a mask of another size."""
        for step, sizes in self._sizes.values():
            for mask, image in self._fitting.alike_in_size(step):
                if mask in sizes and image in sizes:
                    _check_sizes(mask, image, sizes[mask], sizes[image])
        result: Batch = {}
        for name, column in self._boxes.items():
            names = (other for other in self._fitting.boxes[name] if other in self._lists)
            result |= column.result(name, {other: self._lists[other] for other in names})
        return result


def _check_sizes(mask: str, image: str, own: Array, other: Array) -> None:
    if (wrong := (own != other).any(1) & own.all(1) & other.all(1)).any():
        row = int(wrong.argmax())
        a, b = ("x".join(map(str, sizes[row])) for sizes in (own, other))
        raise MisfitRecordError(
            row,
            f"the mask {mask!r} is {a}, and {image!r} is {b}, so a step would show other places "
            "of the two. Give them one size",
        )
