"""The step that comes before all others: it decodes whole images, and applies `image_size`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit.columns import Batch, presence
from recordkit.images.resize import Resizing
from recordkit.kinds import kinds_of
from recordkit.kinds.plain import Kind
from recordkit.kinds.roles import described_image
from recordkit.schema import Field
from recordkit.transforms.boxes import MovedColumn, MovingBoxes, boxes_among
from recordkit.transforms.opening import of_column, of_files
from recordkit.transforms.steps import Step, masks_among


@dataclass(frozen=True)
class WholeImages:
    """It draws no numbers, so it works on a column at a time.

    Its pixels are those of `convert --resize` and of the graph engine, which `Resize` does not
    promise. A field that a later step names in `masks` takes the nearest neighbour.
    """

    work: Mapping[str, tuple[Kind, Resizing | None]]
    boxes: Mapping[str, list[str]] | None = None  # With the fields that follow each.

    @classmethod
    def decoding(cls, fields: Mapping[str, Field]) -> "WholeImages":
        """Return the step that only turns files into pixels."""
        return cls(
            {name: (kind, None) for name, kind in kinds_of(fields).items() if kind.holds_files}
        )

    @classmethod
    def resizing(
        cls, fields: Mapping[str, Field], size: tuple[int, int], later: Sequence[Step]
    ) -> "WholeImages":
        """Return the step that resizes the images, and all that must stay aligned with them."""
        kinds, masks = kinds_of(fields), masks_among(fields, later)
        aligned = _aligned_with([name for name, kind in kinds.items() if kind.is_image], later)
        return cls(
            {
                name: (kind, Resizing(size, name in masks))
                for name, kind in kinds.items()
                if kind.is_image or (name in aligned and kind.can_move)
            },
            boxes_among(fields),
        )

    def fields_after(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        """Return the fields as the next step gets them."""
        resized = {name: kind.resized(to.size) for name, (kind, to) in self.work.items() if to}
        return {**fields, **resized}

    def apply(self, batch: Batch, threads: int | None) -> Batch:
        """Return the batch with these columns replaced. A bad file raises `BadRecordError`."""
        images = {n: kind.decoded(n, batch, threads, to) for n, (kind, to) in self.work.items()}
        return batch | images | self._resized_boxes(batch)

    def _resized_boxes(self, batch: Batch) -> Batch:
        image = described_image({name: kind.field for name, (kind, _) in self.work.items()})
        if not (self.boxes and image):
            return {}
        (kind, to), column, result = self.work[image], batch[image], dict[str, Any]()
        rows = np.flatnonzero(batch.get(presence(image), np.ones(len(column), bool)))
        if not (to and len(rows)):
            return {}
        opened = of_files(kind.field, column, rows) if kind.holds_files else of_column(column, rows)
        for name, others in self.boxes.items():
            moving, moved = MovingBoxes(batch[name], rows, opened.size), MovedColumn(batch[name])
            moving.resize(to.size)
            moved.write(moving)
            result |= moved.result(name, {other: batch[other] for other in others})
        return result


def _aligned_with(images: Iterable[str], steps: Sequence[Step]) -> set[str]:
    """Return the images, their masks, and the arrays that a step crops at the same place."""
    images = tuple(images)
    aligned, count = set(images), 0
    while count < len(aligned):
        count = len(aligned)
        for step in steps:
            own = images if step.fields is None else step.fields
            if not aligned.isdisjoint(own):
                aligned.update(step.masks)
            if step._cuts_by_pixel and not aligned.isdisjoint((*own, *step.masks)):
                aligned.update(own, step.masks)
    return aligned
