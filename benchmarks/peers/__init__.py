"""Other formats, each as its documentation advises. They import nothing of recordkit.

A module has `write(arrays, folder)`. Its `loaders(arrays, folder, batch_size)` returns tunings by
name, and iterating over one gives a shuffled epoch, as dicts of columns. Its `remote` returns one
such loader for a URL.
"""

from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def from_bytes(data: bytes, like: np.ndarray) -> np.ndarray:
    """Return one row of `like`, from its bytes."""
    if like.dtype.hasobject:
        return data
    return np.frombuffer(data, like.dtype).reshape(like.shape[1:])


def stacked(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Return columns. Files stay in a list, since NumPy would pad them to one length."""
    columns = {name: [record[name] for record in records] for name in records[0]}
    files = bytes | memoryview
    return {
        n: [*map(bytes, c)] if isinstance(c[0], files) else np.array(c) for n, c in columns.items()
    }


TUNINGS: dict[str, dict[str, Any]] = {
    "in process": {"collate_fn": stacked},
    "2 workers": {"num_workers": 2, "persistent_workers": True},
    "2 workers, NumPy batches": {
        "num_workers": 2,
        "persistent_workers": True,
        "collate_fn": stacked,
    },
}


def torch_loaders(make: Any) -> dict[str, Any]:
    """Call `make` with the options of a DataLoader, in the tunings that can be fastest."""
    return {name: make(**options) for name, options in TUNINGS.items()}
