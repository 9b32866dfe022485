"""Batches in TensorFlow, beside tf.data pipelines that are tuned by hand."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, take_turns
from benchmarks.isolated import Contenders, race
from recordkit.dataset.split import view_of

tf.get_logger().setLevel("ERROR")

AUTO = tf.data.AUTOTUNE
TUNED = "tuned tf.data"
CASTING = "tf.data with a cast"


def drained(dataset: Any, steps: int) -> Callable[..., float]:
    """Return a function that times `steps` batches of a new iterator, its start included.

    No Python runs between batches, as in a compiled training loop.
    """

    def add(state: Any, batch: Any) -> Any:
        return state[0] + tf.shape(tf.nest.flatten(batch)[0])[0], tf.timestamp()

    @tf.function(autograph=False)
    def graph_loop(steps: Any) -> Any:
        return dataset.take(steps).reduce((0, tf.constant(0, tf.float64)), add)

    # Closing an iterator can wait for the autotuner to wake, so the clock stops at the last batch.
    def measure(steps: int = steps) -> float:
        started = time.time()
        count, ended = graph_loop(tf.constant(steps, tf.int64))
        return int(count) / (float(ended) - started)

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
    return tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [-1, 28, 28]), example["label"]


def _cast(pixels: Any, labels: Any) -> Any:
    return tf.cast(pixels, tf.float32), labels


def float_digits(serialized: Any) -> Any:
    return _cast(*digits(serialized))


def _our_digits(split: rk.Split) -> Contenders:
    load = partial(rktf.load, split, shuffle=True, x="image", y="label")
    return {
        "recordkit": drained(load(64).repeat(), 20_000),  # The README's call, epoch after epoch.
        "as_float": drained(load(256, epochs=None, as_float="image"), 7500),
        "map": drained(load(256, epochs=None).map(_cast), 7500),
        "graph": drained(load(256, epochs=None, as_float="image", engine="graph"), 2400),
    }


def _their_digits(split: rk.Split, stored: dict[str, Path]) -> Contenders:
    contenders = {name: drained(p, 4800) for name, p in tuned(split, 64, 10_000, digits).items()}
    for name, floats in tuned(split, 256, 10_000, float_digits).items():
        contenders[name.replace(TUNED, CASTING)] = drained(floats, 1200)
    for kind, folder in stored.items():
        contenders[f"TFDS, {kind}"] = drained(tfds.batches(folder, 64), len(split) // 64)
    return contenders


def read_mnist(setting: Setting) -> Iterator[Row]:
    arrays, split = inputs.mnist_arrays(setting), inputs.mnist(setting)
    stored = {kind: tfds.write(arrays, kind, setting.fresh(kind)) for kind in tfds.STORED}
    with race(partial(_our_digits, split), partial(_their_digits, split, stored)) as contenders:
        rates = take_turns(contenders, setting.repeats)
    for peer in TUNED, "TFDS":
        yield row("MNIST as uint8, batch 64, indexed engine", rates, peer)
    for ours, work in {
        "as_float": "MNIST with `as_float`, batch 256, indexed engine",
        "map": "MNIST cast to float32 in a `map`, batch 256, indexed engine",
        "graph": "MNIST with `as_float`, batch 256, graph engine",
    }.items():
        yield replace(row(work, rates, CASTING, ours=ours), peer=TUNED)
