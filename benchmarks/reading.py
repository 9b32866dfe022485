"""Batches in TensorFlow, beside tf.data pipelines that are tuned by hand."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, take_turns
from benchmarks.isolated import Contenders, race
from benchmarks.limits import MEMSET, memset
from recordkit.dataset.split import view_of

tf.get_logger().setLevel("ERROR")

AUTO = tf.data.AUTOTUNE
TUNED = "tuned tf.data"
LOOPED = "tf.data tuned for that loop"


def drained(dataset: Any, steps: int, in_graph: bool = True) -> Callable[..., float]:
    """Return a function that times `steps` batches of a new iterator, its start included.

    In the graph, no Python runs between batches, as in a compiled training loop.
    """

    def add(state: Any, batch: Any) -> Any:
        return state[0] + tf.shape(tf.nest.flatten(batch)[0])[0], tf.timestamp()

    @tf.function(autograph=False)
    def graph_loop(steps: Any) -> Any:
        return dataset.take(steps).reduce((0, tf.constant(0, tf.float64)), add)

    # Closing an iterator can wait for the autotuner to wake, so the clock stops at the last batch.
    def measure(steps: int = steps) -> float:
        started = time.time()
        if in_graph:
            count, ended = graph_loop(tf.constant(steps, tf.int64))
            return int(count) / (float(ended) - started)
        iterator = iter(dataset)
        count = sum(len(tf.nest.flatten(next(iterator))[0]) for _ in range(steps))
        return count / (time.time() - started)

    return measure


def lasting(dataset: Any, batch_size: int, seconds: float) -> Callable[[], float]:
    """Return a timing like `drained`, of as many batches as last took about this long."""
    measure = drained(dataset, 4)
    measure()  # It traces and compiles.
    rate = measure()

    def again() -> float:
        nonlocal rate
        rate = measure(max(8, round(rate * seconds / batch_size)))
        return rate

    again()  # Four batches are mostly the start.
    return again


def tuned(
    split: rk.Split, batch_size: int, buffer: int, parse: Callable[[Any], Any]
) -> dict[str, Any]:
    """Return the usual pipeline in several tunings. The fastest of them is the peer."""
    variants = {}
    tunings = {"autotuned": (None, AUTO), "2 calls": (None, 2), "2 readers": (2, 2)}
    # A read buffer only copies a large record once more.
    read_buffer = 1 << 20 if view_of(split).store.mean_record_bytes < 32_000 else 0
    compression = (view_of(split).store.shards[0].info.compression or "").upper()
    for name, (readers, calls) in tunings.items():
        records = tf.data.TFRecordDataset(split.files, compression, read_buffer, readers)
        batches = records.repeat().shuffle(buffer).batch(batch_size).map(parse, calls, False)
        options = tf.data.Options()
        options.autotune.enabled = calls == AUTO
        variants[f"{TUNED}, {name}"] = batches.prefetch(calls).with_options(options)
    return variants


def digits(serialized: Any) -> Any:
    spec = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    example = tf.io.parse_example(serialized, spec)
    pixels = tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [-1, 28, 28])
    return tf.cast(pixels, tf.float32), example["label"]


def _our_digits(split: rk.Split, size: int) -> Contenders:
    def load(**options: Any) -> Any:
        return rktf.load(split, size, shuffle=True, epochs=None, **options)

    def cast(batch: Any) -> Any:
        return tf.cast(batch["image"], tf.float32), batch["label"]

    unread = tf.data.Dataset.from_tensors(next(iter(load()))).repeat()  # The bound on any reader.
    return {
        "recordkit": drained(load(as_float="image"), 7500),
        "map": drained(load().map(cast), 7500),
        "unread": drained(unread.map(cast), 7500),
        "graph": drained(load(as_float="image", engine="graph"), 240_000 // size),
        "loop": drained(load(as_float="image"), 1000, in_graph=False),
    }


def _their_digits(split: rk.Split, size: int, stored: dict[str, Path]) -> Contenders:
    pipelines = tuned(split, size, 10_000, digits)
    contenders = {name: drained(p, 240_000 // size) for name, p in pipelines.items()}
    if stored:
        contenders |= {f"{LOOPED}, {n}": drained(p, 1000, False) for n, p in pipelines.items()}
    for kind, folder in stored.items():
        contenders[f"TFDS, {kind}"] = drained(tfds.batches(folder, size), 120)
    return contenders


def _digit_rates(setting: Setting, size: int, stored: dict[str, Path]) -> dict[str, list[float]]:
    split = inputs.mnist(setting)
    with race(
        partial(_our_digits, split, size), partial(_their_digits, split, size, stored)
    ) as both:
        return take_turns(both | {MEMSET: memset(28 * 28 * 4)}, setting.repeats)


def read_mnist(setting: Setting) -> Iterator[Row]:
    arrays = inputs.mnist_arrays(setting)
    stored = {kind: tfds.write(arrays, kind, setting.fresh(kind)) for kind in tfds.STORED}
    work, rates = "TensorFlow MNIST as float32, batch 256", _digit_rates(setting, 256, stored)
    yield row(work, rates, TUNED, 7)
    yield row("the same", rates, "TFDS", 40)
    yield row("the same", rates, MEMSET)
    yield row("the same, cast in a `map`", rates, TUNED, 7, ours="map")
    yield row("the same, in a Python loop", rates, LOOPED, ours="loop")
    yield row("one batch in memory, cast in a `map`", rates, TUNED, ours="unread")


def read_mnist_32(setting: Setting) -> Iterator[Row]:
    rates = _digit_rates(setting, 32, {})
    yield row("TensorFlow MNIST as float32, batch 32", rates, TUNED, 4)
    yield row("the same, cast in a `map`", rates, TUNED, ours="map")
    yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
