"""From a batch of cover/stego pairs to labelled images."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ragged
from recordkit.errors import OptionError


def pair_fields(names: Collection[str]) -> list[str]:
    """Return `cover`, `stego`, `stego_2` and so on, in the order of their labels."""
    if "cover" not in names or "stego" not in names:
        raise OptionError(f"Pairs have the fields cover and stego. These are: {', '.join(names)}.")
    further = (f"stego_{number}" for number in itertools.count(2))
    return ["cover", "stego", *itertools.takewhile(names.__contains__, further)]


def tables_of(name: str) -> str:
    """Return the name of the column that has an image field's quantization tables."""
    return f"{name}_tables"


def woven_columns(names: Collection[str]) -> dict[str, list[str]]:
    """Return each column of an unpaired batch that is made from several, with those in order."""
    pairs = pair_fields(names)
    tables = [tables_of(name) for name in pairs]
    return {"image": pairs} | ({tables_of("image"): tables} if {*tables} <= {*names} else {})


def unpair(batch: Batch) -> Batch:
    """Turn a batch of pairs into `image` and `label`: cover 0, stego 1, stego_2 2, and so on.

    The images of a pair lie side by side, and so do any quantization tables, in `image_tables`.
    Other columns, such as `name`, are repeated to match.
    """
    return unpaired(batch, np.stack, lambda array: array)


def unpaired(batch: Batch, stack: Callable[..., Any], to_tensor: Callable[[Array], Any]) -> Batch:
    """Unpair a batch of any framework that works eagerly."""
    woven = woven_columns(batch)
    count, records = len(woven["image"]), len(batch["cover"])
    rows = np.repeat(np.arange(records), count)

    def side_by_side(columns: list[Any]) -> Any:
        first = columns[0]
        if isinstance(first, list):
            return [value for values in zip(*columns, strict=True) for value in values]
        if isinstance(first, Ragged):
            taken = Ragged(np.asarray(first.values), np.asarray(first.offsets))[rows]
            is_text = taken.values.dtype.hasobject
            return taken if is_text else Ragged(to_tensor(taken.values), to_tensor(taken.offsets))
        return stack(columns, 1).reshape([len(rows), *first.shape[1:]])

    used = {name for names in woven.values() for name in names}
    columns = {name: [name] * count for name in batch if name not in used} | woven
    labels = to_tensor(np.tile(np.arange(count), records))
    return {n: side_by_side([batch[each] for each in own]) for n, own in columns.items()} | {
        "label": labels
    }
