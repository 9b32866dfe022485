"""Batches in TensorFlow, beside tf.data pipelines that are tuned by hand."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed

tf.get_logger().setLevel("ERROR")

AUTO = tf.data.AUTOTUNE
TUNED = "tuned tf.data"


def drained(
    dataset: Any, steps: int, batch_size: int, in_graph: bool = True
) -> Callable[[], float]:
    """Return a function that times `steps` batches of a new iterator, its start included.

    In the graph, no Python runs between batches, as in a compiled training loop.
    """

    @tf.function
    def graph_loop(iterator: Any) -> Any:
        count = 0
        for _ in tf.range(steps):
            count += tf.shape(tf.nest.flatten(next(iterator))[0])[0]
        return count

    def python_loop(iterator: Any) -> None:
        for _ in range(steps):
            next(iterator)

    def measure() -> float:
        # Closing an iterator can wait for the autotuner to wake, so that happens off the clock.
        kept = []
        loop = graph_loop if in_graph else python_loop
        return timed(lambda: (kept.append(iter(dataset)), loop(kept[0])), steps * batch_size)

    return measure


def tuned(
    split: rk.Split, batch_size: int, buffer: int, parse: Callable[[Any], Any]
) -> dict[str, Any]:
    """Return the usual pipeline in several tunings. The fastest of them is the peer."""
    variants = {}
    for name, readers, calls in (
        ("autotuned", None, AUTO),
        ("2 calls", None, 2),
        ("2 readers", 2, 2),
    ):
        records = tf.data.TFRecordDataset(split.files, None, 1 << 20, readers)
        batches = records.repeat().shuffle(buffer).batch(batch_size).map(parse, calls, False)
        options = tf.data.Options()
        options.autotune.enabled = calls == AUTO
        variants[f"{TUNED}, {name}"] = batches.prefetch(calls).with_options(options)
    return variants


def _parse_digits(serialized: Any) -> Any:
    spec = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    example = tf.io.parse_example(serialized, spec)
    pixels = tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [-1, 28, 28])
    return tf.cast(pixels, tf.float32), example["label"]


def read_mnist(setting: Setting) -> Iterator[Row]:
    split = inputs.mnist(setting)

    def ours(batch_size: int, engine: str) -> Any:
        batches = rktf.load(
            split, batch_size, shuffle=True, epochs=None, remainder="drop", engine=engine
        )
        return batches.map(lambda b: (tf.cast(b["image"], tf.float32), b["label"]), AUTO).prefetch(
            AUTO
        )

    pipelines = {"recordkit": ours(256, "indexed"), **tuned(split, 256, 10_000, _parse_digits)}
    for in_graph, how, target in ((True, "", 4), (False, ", in a Python loop", None)):
        contenders = {name: drained(p, 1000, 256, in_graph) for name, p in pipelines.items()}
        rates = take_turns(contenders, setting.repeats)
        yield row(f"MNIST as float32, batch 256{how}", rates, TUNED, target)


def read_bitmaps(setting: Setting) -> Iterator[Row]:
    split = inputs.bitmaps(setting)
    table = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)
    spec = {
        "features": tf.io.FixedLenFeature([14], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.string),
    }

    def parse(serialized: Any) -> Any:
        example = tf.io.parse_example(serialized, spec)
        packed = tf.cast(tf.io.decode_raw(example["label"], tf.uint8), tf.int32)
        return example["features"], tf.reshape(tf.gather(table, packed), [-1, 80, 80, 80])

    pipelines = {
        "recordkit": rktf.load(split, 32, shuffle=True, epochs=None),
        "graph": rktf.load(split, 32, shuffle=True, epochs=None, engine="graph"),
        **tuned(split, 32, 1000, parse),
    }
    rates = take_turns({n: drained(p, 48, 32) for n, p in pipelines.items()}, setting.repeats)
    yield row("bitmaps as float32, batch 32", rates, TUNED, 1.5)
    yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
