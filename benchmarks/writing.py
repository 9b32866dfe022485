"""Writing shards, beside the loop that TensorFlow's guide teaches."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import tensorflow as tf

import recordkit as rk
from benchmarks import inputs, tfds
from benchmarks.harness import Row, Setting, row, sync_file, take_turns, timed


def write_mnist(setting: Setting) -> Iterator[Row]:
    """Both sides shuffle arrays in memory into 8 shards, and sync them to disk."""
    arrays = inputs.mnist_arrays(setting)
    images, labels = arrays["image"], arrays["label"]

    def ours() -> float:
        out = setting.fresh("written")
        return timed(lambda: rk.convert(arrays, out, split="train=1", progress=False), len(labels))

    def example_loop(reuse: bool) -> float:
        out = setting.fresh("written")
        out.mkdir()

        def write() -> None:
            example = tf.train.Example()
            image, label = (example.features.feature[name] for name in ("image", "label"))
            image.bytes_list.value.append(b"")
            label.int64_list.value.append(0)
            pixels, number = image.bytes_list.value, label.int64_list.value
            order = np.random.default_rng(0).permutation(len(labels))
            for shard, rows in enumerate(np.array_split(order, 8)):
                with tf.io.TFRecordWriter(str(out / f"{shard}.tfrecord")) as writer:
                    for i in rows.tolist():
                        if reuse:
                            pixels[0], number[0] = images[i].tobytes(), labels[i]
                        else:
                            example = make_example(image=images[i].tobytes(), label=int(labels[i]))
                        writer.write(example.SerializeToString())
                sync_file(out / f"{shard}.tfrecord")

        return timed(write, len(labels))

    def with_tfds(stored: str) -> float:
        out, part = setting.fresh("written"), {name: a[:20_000] for name, a in arrays.items()}
        return timed(lambda: tfds.write(part, stored, out), 20_000)

    def raw_bytes() -> float:
        out = setting.fresh("written")
        out.mkdir()
        return timed(lambda: (images.tofile(out / "raw"), sync_file(out / "raw")), len(labels))

    disk = "writing and syncing the bare pixels"
    loop, reused = "`Example` loop", "one reused `Example`"
    contenders = {
        "recordkit": ours,
        loop: lambda: example_loop(False),
        reused: lambda: example_loop(True),
    }
    contenders |= {f"TFDS, {stored}": partial(with_tfds, stored) for stored in tfds.STORED}
    contenders[disk] = raw_bytes
    rates = take_turns(contenders, setting.repeats)
    yield row("write MNIST", rates, loop, 12)
    yield row("write MNIST", rates, reused)
    yield row("write MNIST", rates, "TFDS", 20)
    yield row("write MNIST", rates, disk)


def make_example(**values: bytes | int) -> tf.train.Example:
    features = {
        name: tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if isinstance(value, bytes)
        else tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        for name, value in values.items()
    }
    return tf.train.Example(features=tf.train.Features(feature=features))
