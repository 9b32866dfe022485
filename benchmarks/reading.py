"""Batches in TensorFlow, beside tf.data pipelines that are tuned by hand."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, take_turns
from benchmarks.isolated import Contenders, race
from benchmarks.limits import MEMSET, memset
from recordkit.dataset.split import view_of
from scripts.make_bitmaps import LAYOUT, RECORD

tf.get_logger().setLevel("ERROR")

AUTO = tf.data.AUTOTUNE
TUNED, GENERATOR = "tuned tf.data", "`from_generator`"
LOOPED = "tf.data tuned for that loop"

_TABLE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


def drained(dataset: Any, steps: int, in_graph: bool = True) -> Callable[[], float]:
    """Return a function that times `steps` batches of a new iterator, its start included.

    In the graph, no Python runs between batches, as in a compiled training loop.
    """

    def add(state: Any, batch: Any) -> Any:
        return state[0] + tf.shape(tf.nest.flatten(batch)[0])[0], tf.timestamp()

    @tf.function(autograph=False)
    def graph_loop() -> Any:
        return dataset.take(steps).reduce((0, tf.constant(0, tf.float64)), add)

    # Closing an iterator can wait for the autotuner to wake, so the clock stops at the last batch.
    def measure() -> float:
        started = time.time()
        if in_graph:
            count, ended = graph_loop()
            return int(count) / (float(ended) - started)
        iterator = iter(dataset)
        count = sum(len(tf.nest.flatten(next(iterator))[0]) for _ in range(steps))
        return count / (time.time() - started)

    return measure


def tuned(
    split: rk.Split, batch_size: int, buffer: int, parse: Callable[[Any], Any]
) -> dict[str, Any]:
    """Return the usual pipeline in several tunings. The fastest of them is the peer."""
    variants = {}
    tunings = {"autotuned": (None, AUTO), "2 calls": (None, 2), "2 readers": (2, 2)}
    # A read buffer only copies a large record once more.
    read_buffer = 1 << 20 if view_of(split).store.mean_record_bytes < 32_000 else 0
    for name, (readers, calls) in tunings.items():
        records = tf.data.TFRecordDataset(split.files, None, read_buffer, readers)
        batches = records.repeat().shuffle(buffer).batch(batch_size).map(parse, calls, False)
        options = tf.data.Options()
        options.autotune.enabled = calls == AUTO
        variants[f"{TUNED}, {name}"] = batches.prefetch(calls).with_options(options)
    return variants


def _digits(serialized: Any) -> Any:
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
    pipelines = tuned(split, size, 10_000, _digits)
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
    yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
    yield row("the same, in a Python loop", rates, LOOPED, ours="loop")
    yield row("one batch in memory, cast in a `map`", rates, TUNED, ours="unread")


def read_mnist_32(setting: Setting) -> Iterator[Row]:
    rates = _digit_rates(setting, 32, {})
    yield row("TensorFlow MNIST as float32, batch 32", rates, TUNED, 4)
    yield row("the same, cast in a `map`", rates, TUNED, ours="map")
    yield row("the same, graph engine", rates, TUNED, 1, ours="graph")


def packed_bitmaps(serialized: Any) -> Any:
    spec = {
        "features": tf.io.FixedLenFeature([14], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.string),
    }
    example = tf.io.parse_example(serialized, spec)
    return example["features"], tf.io.decode_raw(example["label"], tf.uint8)


def float_bitmaps(serialized: Any) -> Any:
    features, packed = packed_bitmaps(serialized)
    return features, tf.reshape(tf.gather(_TABLE, tf.cast(packed, tf.int32)), [-1, 80, 80, 80])


def _generated(raw: Path) -> Any:
    """Return the pipeline that people write first: Python unpacks each record of the raw file."""
    records = np.memmap(raw, RECORD, "r")

    def examples() -> Iterator[Any]:
        for record in (records[i] for i in np.random.permutation(len(records))):
            bits = np.unpackbits(record["label"]).astype(np.float32)
            yield record["features"], bits.reshape(80, 80, 80)

    signature = tf.TensorSpec([14]), tf.TensorSpec([80, 80, 80])
    singly = tf.data.Dataset.from_generator(examples, output_signature=signature)
    return singly.repeat().batch(32).prefetch(AUTO)


def _our_bitmaps(split: rk.Split, unpack: bool, steps: int) -> Contenders:
    load = partial(rktf.load, split, 32, shuffle=True, epochs=None, unpack=unpack)
    return {"recordkit": drained(load(), 4 * steps), "graph": drained(load(engine="graph"), steps)}


def _their_bitmaps(split: rk.Split, unpack: bool, steps: int, raw: Path) -> Contenders:
    pipelines = tuned(split, 32, 1000, float_bitmaps if unpack else packed_bitmaps)
    contenders = {name: drained(p, steps) for name, p in pipelines.items()}
    return contenders | ({GENERATOR: drained(_generated(raw), 16)} if unpack else {})


def read_bitmaps(setting: Setting) -> Iterator[Row]:
    files = inputs.collection(setting, 16_000)
    source = rk.sources.Binary(files, layout=LAYOUT)
    split = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)["train"]
    for unpack, steps, target in (True, 64, 2.5), (False, 1000, 3.5):
        ours = partial(_our_bitmaps, split, unpack, steps)
        with race(ours, partial(_their_bitmaps, split, unpack, steps, files[0])) as contenders:
            limit = memset(RECORD.itemsize * (32 if unpack else 1))
            rates = take_turns(contenders | {MEMSET: limit}, setting.repeats)
        work = f"TensorFlow {'bitmaps as float32' if unpack else 'packed bitmaps'}, batch 32"
        yield row(work, rates, TUNED, target)
        yield row("the same", rates, MEMSET, 0.5 if unpack else None)
        if unpack:
            untuned = {name: rate for name, rate in rates.items() if "tuned malloc" not in name}
            yield row("the same, with no `MALLOC_` settings on either side", untuned, TUNED)
            yield row("the same", rates, GENERATOR, 6)
        yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
