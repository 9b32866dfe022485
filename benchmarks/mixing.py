"""What streaming costs in mixing, in model quality and in memory.

Run it as: python -m benchmarks.mixing DATA WORK
"""

import json
import logging
import shutil
import statistics
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
from benchmarks.training import recordkit
from recordkit.bench.trial import drop_from_cache, watching_memory

CLASSES, COUNT, BATCH = 100, 2_000_000, 256


def _classes_in_a_batch(batches: Iterable[Any]) -> float:
    return statistics.mean(len(np.unique(labels)) for labels in batches)


def mixing(work: Path) -> None:
    """The source is sorted by class, and has records of about 200 bytes."""
    arrays = {"label": np.arange(COUNT) * CLASSES // COUNT}
    arrays["x"] = np.broadcast_to(np.zeros(140, "u1"), (COUNT, 140))
    for shuffled in True, False:
        options = {"split": "train=1", "shuffle": shuffled, "overwrite": True, "progress": False}
        split = rk.convert(arrays, work / "sorted", **options)["train"]
        found = {}
        for shuffle in True, "stream":
            loader = rk.Loader(split, BATCH, shuffle=shuffle, fields=["label"], remainder="drop")
            found[f"shuffle={shuffle!r}"] = _classes_in_a_batch(batch["label"] for batch in loader)
        (stored,) = rk.Loader(split, COUNT, fields=["label"])
        buffered = tf.data.Dataset.from_tensor_slices(stored["label"]).shuffle(100_000, 0)
        found["tf.data"] = _classes_in_a_batch(buffered.batch(BATCH, True).as_numpy_iterator())
        print(f"Classes in a batch, converted with shuffle={shuffled}:", found, flush=True)


def memory(work: Path) -> None:
    for count in 10_000_000, 100_000_000:
        arrays = {"x": np.broadcast_to(np.zeros(160, "u1"), (count, 160))}
        options = {"split": "train=1", "shuffle": False, "overwrite": True, "progress": False}
        split = rk.convert(arrays, work / "sorted", **options)["train"]
        drop_from_cache(split.files)
        with watching_memory() as growth:
            deque(rk.Loader(split, BATCH, shuffle="stream"), 0)
        print(f"A cold epoch of {count:,} records: {max(growth) / 1e6:.0f} MB more", flush=True)
    shutil.rmtree(work / "sorted")


def quality(data: Path, work: Path) -> None:
    recordkit("convert", "mnist", data / "mnist", "-o", work / "mnist", "--overwrite")
    for shuffle in "exact", "stream":
        command = "train", work / "mnist", "-o", work / "run", "--overwrite", "--json"
        runs = [recordkit(*command, "--shuffle", shuffle, "--seed", seed) for seed in range(3)]
        scores = [json.loads(run)["scores"]["test"]["accuracy"] for run in runs]
        print(f"MNIST, {shuffle}: {statistics.mean(scores):.2%}", scores, flush=True)


if __name__ == "__main__":
    logging.disable()
    mixing(Path(sys.argv[2]))
    memory(Path(sys.argv[2]))
    quality(Path(sys.argv[1]), Path(sys.argv[2]))
