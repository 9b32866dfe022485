"""Other formats, each as its documentation advises. They import nothing of recordkit.

A module has `write(arrays, folder)`, and `loaders(arrays, folder, batch_size)`, which returns its
tunings by name. Iterating over one gives a shuffled epoch, as dicts of columns.
"""

from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def from_bytes(data: bytes, like: np.ndarray) -> np.ndarray:
    """Return one row of `like`, from its bytes."""
    return np.frombuffer(data, like.dtype).reshape(like.shape[1:])


def stacked(records: list[dict[str, Any]]) -> Arrays:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def torch_loaders(make: Any) -> dict[str, Any]:
    """Call `make` with the options of a DataLoader, in the tunings that can be fastest."""
    tunings = {"in process": {"collate_fn": stacked}}
    tunings["2 workers"] = {"num_workers": 2, "persistent_workers": True}
    tunings["2 workers, NumPy batches"] = tunings["2 workers"] | tunings["in process"]
    return {name: make(**options) for name, options in tunings.items()}
