"""From a batch of cover/stego pairs to labelled images."""

import itertools
from collections.abc import Collection

import numpy as np

from recordkit.columns import Batch
from recordkit.errors import OptionError


def pair_fields(names: Collection[str]) -> list[str]:
    """Return `cover`, `stego`, `stego_2` and so on, in the order of their labels."""
    if "cover" not in names or "stego" not in names:
        raise OptionError(f"Pairs have the fields cover and stego. These are: {', '.join(names)}.")
    further = (f"stego_{number}" for number in itertools.count(2))
    return ["cover", "stego", *itertools.takewhile(names.__contains__, further)]


def unpair(batch: Batch) -> Batch:
    """Turn a batch of pairs into `image` and `label`: cover 0, stego 1, stego_2 2, and so on.

    The images of a pair lie side by side. Other columns, such as `name`, are repeated to match.
    """
    names = pair_fields(batch)
    images = np.stack([batch[name] for name in names], axis=1)
    rows = np.repeat(np.arange(len(images)), len(names))
    return {name: column[rows] for name, column in batch.items() if name not in names} | {
        "image": images.reshape(len(rows), *images.shape[2:]),
        "label": np.tile(np.arange(len(names)), len(images)),
    }
