"""A batch's boxes, as torchvision's detectors take them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from recordkit.columns import MASK, Batch, Ragged
from recordkit.errors import OptionError
from recordkit.loader.padding import length_of
from recordkit.text import some


def detection_targets(batch: Batch) -> list[dict[str, Any]]:
    """Return a dict of tensors for each image, on the batch's device, for torchvision's detectors.

    `boxes` is float32 [N, 4]. `labels` is int64 and one higher than the batch's, since 0 is the
    background there. Other lists of numbers with a value for each box, such as `crowd`, are carried
    as they are. The lists may be `Ragged` or padded. A row that `__mask__` rules out has no boxes.
    """
    if not isinstance(batch, Mapping):
        raise OptionError(
            f"detection_targets takes a dict of columns, not a {type(batch).__name__}. "
            "Load with no x and y, or pass the y of y=['boxes', 'labels']."
        )
    lists = {name: rows for name in batch if (rows := _rows(batch, name)) is not None}
    for name in "boxes", "labels":
        _check_is_list(batch, lists, name)
    counts = [len(row) for row in lists["boxes"]]
    per_box = {name: rows for name, rows in lists.items() if [*map(len, rows)] == counts}
    if any(row.shape[1:] != (4,) for row in lists["boxes"]):
        raise OptionError("Each of 'boxes' must be four numbers: left, top, right and bottom.")
    if "labels" not in per_box or any(r.ndim > 1 or r.is_floating_point() for r in lists["labels"]):
        raise OptionError(
            "'labels' must have one whole number for each of 'boxes'. Store it with "
            "follows='boxes', and give both the same length in pad=."
        )
    is_real = batch[MASK].tolist() if MASK in batch else [True] * len(counts)
    targets = []
    for number, real in enumerate(is_real):
        own = {name: rows[number][: None if real else 0] for name, rows in per_box.items()}
        targets.append(own | {"boxes": own["boxes"].float(), "labels": own["labels"].long() + 1})
    return targets


def _rows(batch: Batch, name: str) -> list[Any] | None:
    """Return a tensor for each row of a list of numbers, without padding. Other columns give None."""
    column = batch[name]
    values = column.values if isinstance(column, Ragged) else column
    if not (torch.is_tensor(values) or (isinstance(values, np.ndarray) and values.dtype != object)):
        return None
    values = torch.as_tensor(values)
    if isinstance(column, Ragged):
        return list(values.split(column.lengths.tolist()))
    if length_of(name) not in batch or values.ndim < 2:
        return None
    return [row[:n] for row, n in zip(values, batch[length_of(name)].tolist(), strict=True)]


def _check_is_list(batch: Batch, lists: Mapping[str, Any], name: str) -> None:
    if name not in batch:
        raise OptionError(
            f"detection_targets needs 'boxes' and 'labels', and the batch has no {name!r}, only "
            f"{some([*batch], 30)}. If yours has another name, pass batch | {{{name!r}: batch[NAME]}}."
        )
    if name not in lists:
        raise OptionError(
            f"{name!r} is no Ragged list of numbers, and the batch has no {length_of(name)!r} to "
            "tell its values from padding. Name that in y= too, or load without pad=."
        )
