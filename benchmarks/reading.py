"""Batches in TensorFlow, beside tf.data pipelines that are tuned by hand."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, take_turns
from scripts.make_bitmaps import LAYOUT, RECORD

tf.get_logger().setLevel("ERROR")

AUTO = tf.data.AUTOTUNE
TUNED, GENERATOR = "tuned tf.data", "`from_generator`"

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
    read_buffer = 1 << 20 if split._shards.mean_record_bytes < 32_000 else 0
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


def read_mnist(setting: Setting) -> Iterator[Row]:
    split, arrays = inputs.mnist(setting), inputs.mnist_arrays(setting)
    builders = {kind: tfds.write(arrays, kind, setting.fresh(kind)) for kind in tfds.STORED}

    def ours(batch_size: int, **options: Any) -> Any:
        return rktf.load(split, batch_size, shuffle=True, epochs=None, **options)

    for size, target in (256, 7), (32, 4):
        work, peers = (
            f"TensorFlow MNIST as float32, batch {size}",
            tuned(split, size, 10_000, _digits),
        )
        slower = {"graph": ours(size, as_float="image", engine="graph"), **peers}
        mapped = ours(size).map(lambda batch: (tf.cast(batch["image"], tf.float32), batch["label"]))
        faster = {"recordkit": ours(size, as_float="image"), "map": mapped}
        contenders = {name: drained(p, 240_000 // size) for name, p in slower.items()}
        contenders |= {name: drained(p, 960_000 // size) for name, p in faster.items()}
        for kind, builder in builders.items() if size == 256 else ():
            contenders[f"TFDS, {kind}"] = drained(tfds.batches(builder, size), 120)
        rates = take_turns(contenders, setting.repeats)
        yield row(work, rates, TUNED, target)
        yield from [row(work, rates, "TFDS", 40)] if size == 256 else []
        yield row("the same, cast in a `map`", rates, TUNED, ours="map")
        yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
    pipelines = {"recordkit": ours(256, as_float="image"), **tuned(split, 256, 10_000, _digits)}
    contenders = {name: drained(p, 1000, in_graph=False) for name, p in pipelines.items()}
    work = "TensorFlow MNIST as float32, batch 256, in a Python loop"
    yield row(work, take_turns(contenders, setting.repeats), TUNED)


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


def read_bitmaps(setting: Setting) -> Iterator[Row]:
    files = inputs.collection(setting, 16_000)
    source = rk.sources.Binary(files, layout=LAYOUT)
    split = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)["train"]
    for unpack, steps, target in (True, 64, 2), (False, 1000, 3):
        options = {"shuffle": True, "epochs": None, "unpack": unpack}
        pipelines = {
            "recordkit": rktf.load(split, 32, **options),
            "graph": rktf.load(split, 32, engine="graph", **options),
            **tuned(split, 32, 1000, float_bitmaps if unpack else packed_bitmaps),
        }
        contenders = {name: drained(p, steps) for name, p in pipelines.items()}
        if unpack:
            contenders[GENERATOR] = drained(_generated(files[0]), 16)
        rates = take_turns(contenders, setting.repeats)
        work = f"TensorFlow {'bitmaps as float32' if unpack else 'packed bitmaps'}, batch 32"
        yield row(work, rates, TUNED, target)
        yield from [row(work, rates, GENERATOR, 6)] if unpack else []
        yield row("the same, graph engine", rates, TUNED, 1, ours="graph")
