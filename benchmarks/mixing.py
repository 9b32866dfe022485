"""How well streaming mixes a source that is sorted by class."""

import statistics
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
from benchmarks.harness import Setting, heading, line

CLASSES, COUNT, BATCH = 100, 2_000_000, 256


def _classes_in_a_batch(batches: Iterable[Any]) -> float:
    return statistics.mean(len(np.unique(labels)) for labels in batches)


def mixing(setting: Setting) -> Iterator[str]:
    """The source is sorted by class, and has records of about 200 bytes."""
    arrays = {"label": np.arange(COUNT) * CLASSES // COUNT}
    arrays["x"] = np.broadcast_to(np.zeros(140, "u1"), (COUNT, 140))
    yield heading(
        f"Classes in a batch of {BATCH}, of {CLASSES}",
        "`shuffle=True`",
        '`shuffle="stream"`',
        "tf.data, with a buffer of 100,000",
    )
    for shuffled in True, False:
        options = {"split": "train=1", "shuffle": shuffled, "overwrite": True, "progress": False}
        split = rk.convert(arrays, setting.work / "sorted", **options)["train"]
        found = {}
        for shuffle in True, "stream":
            loader = rk.Loader(split, BATCH, shuffle=shuffle, fields=["label"], remainder="drop")
            found[f"shuffle={shuffle!r}"] = _classes_in_a_batch(batch["label"] for batch in loader)
        (stored,) = rk.Loader(split, COUNT, fields=["label"])
        buffered = tf.data.Dataset.from_tensor_slices(stored["label"]).shuffle(100_000, 0)
        found["tf.data"] = _classes_in_a_batch(buffered.batch(BATCH, True).as_numpy_iterator())
        name = "converted as by default" if shuffled else "converted with `--no-shuffle`"
        yield line(name, *(f"{classes:.1f}" for classes in found.values()))
