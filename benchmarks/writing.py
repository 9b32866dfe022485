"""Writing shards, beside the loop that TensorFlow's guide teaches."""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import recordkit as rk
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, sync_file, take_turns, timed
from benchmarks.isolated import Contenders, race

LOOP, REUSED = "an `Example` loop", "one reused `Example`"
BARE = "writing and syncing the bare pixels"


def _into_new_folder(setting: Setting, write: Callable[[Path], object], count: int) -> float:
    out = setting.fresh("written")
    out.mkdir()
    os.sync()  # Or this contender's first sync would pay for the removal of the last one's files.
    return timed(lambda: write(out), count)


def _ours(setting: Setting) -> Contenders:
    arrays = inputs.mnist_arrays(setting)
    count = len(arrays["label"])

    def convert(out: Path) -> None:
        rk.convert(arrays, out, split="train=1", progress=False)

    def bare(out: Path) -> None:
        (out / "raw").write_bytes(arrays["image"].data)
        sync_file(out / "raw")

    def median(write: Callable[[Path], None]) -> float:  # One write is too short to time.
        return statistics.median(_into_new_folder(setting, write, count) for _ in range(5))

    return {"recordkit": partial(median, convert), BARE: partial(median, bare)}


def _theirs(setting: Setting) -> Contenders:
    arrays = inputs.mnist_arrays(setting)
    count = len(arrays["label"])
    images, labels = arrays["image"], arrays["label"]

    def loop(reuse: bool, out: Path) -> None:
        example = make_example(image=b"", label=0)
        image, label = (example.features.feature[name] for name in ("image", "label"))
        pixels, number = image.bytes_list.value, label.int64_list.value
        order = np.random.default_rng(0).permutation(count)
        for shard, rows in enumerate(np.array_split(order, 8)):
            with tf.io.TFRecordWriter(str(out / f"{shard}.tfrecord")) as writer:
                for i in rows.tolist():
                    if reuse:
                        pixels[0], number[0] = images[i].tobytes(), labels[i]
                    else:
                        example = make_example(image=images[i].tobytes(), label=int(labels[i]))
                    writer.write(example.SerializeToString())
            sync_file(out / f"{shard}.tfrecord")

    timing, part = partial(_into_new_folder, setting), {n: a[:20_000] for n, a in arrays.items()}
    contenders: Contenders = {LOOP: partial(timing, partial(loop, False), count)}
    contenders[REUSED] = partial(timing, partial(loop, True), count)
    for kind in tfds.STORED:
        contenders[f"TFDS, {kind}"] = partial(timing, partial(tfds.write, part, kind), 20_000)
    return contenders


def write_mnist(setting: Setting) -> Iterator[Row]:
    """Both sides shuffle arrays in memory into 8 shards, and sync them to disk."""
    with race(partial(_ours, setting), partial(_theirs, setting)) as contenders:
        rates = take_turns(contenders, setting.repeats)
    yield from (
        row("write MNIST from arrays", rates, peer) for peer in (LOOP, REUSED, "TFDS", BARE)
    )


def make_example(**values: bytes | int) -> tf.train.Example:
    features = {
        name: tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if isinstance(value, bytes)
        else tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        for name, value in values.items()
    }
    return tf.train.Example(features=tf.train.Features(feature=features))
