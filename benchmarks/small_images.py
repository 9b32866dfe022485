"""A crop, a flip and normalization of images so small that the cost of each record decides."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.harness import Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import Contenders, race
from benchmarks.loading import loading

BATCH, SIDE, PADDING, MEAN, STD = 256, 32, 4, (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)
GATHERS = "tf.data with two gathers for a batch"
_THREADS = "recordkit with `threads={}`"
ON_JPEGS = [T.RandomResizedCrop(16), T.RandomFlip(), T.Normalize(MEAN, STD)]
ON_ARRAYS = [
    T.RandomCrop(SIDE, PADDING, fields="image"),
    T.RandomFlip(fields="image"),
    T.Normalize(MEAN, STD, fields="image"),
]


def _ours(arrays: Path, jpegs: Path) -> Contenders:
    found = {_THREADS.format(n): loading(jpegs, BATCH, ON_JPEGS, 20, n) for n in (0, 1, 2)}
    return found | {"recordkit": loading(arrays, BATCH, ON_ARRAYS, 4)}


def _tf_data(folder: Path) -> Contenders:
    import tensorflow as tf

    from benchmarks.reading import drained, tuned

    def augment(images: Any, corners: Any, flips: Any) -> Any:
        """One gather picks each image's rows. The other picks its columns, and so also flips."""
        padded = tf.pad(images, [[0, 0], [PADDING] * 2, [PADDING] * 2, [0, 0]])
        steps = tf.range(SIDE)
        rows, columns = corners[0] + steps, corners[1] + tf.where(flips, steps[::-1], steps)
        part = tf.gather(padded, rows, axis=1, batch_dims=1)
        part = tf.gather(part, columns, axis=2, batch_dims=1)
        # Broadcasting along whole rows is far faster than along three channels.
        lines = tf.cast(tf.reshape(part, (-1, SIDE * 3)), tf.float32)
        scale = [1 / (255 * std) for std in STD] * SIDE
        shift = [mean / std for mean, std in zip(MEAN, STD, strict=True)] * SIDE
        return tf.reshape(lines * scale - shift, (-1, SIDE, SIDE, 3))

    def parse(function: Any, serialized: Any) -> Any:
        kinds = {"image": tf.string, "label": tf.int64}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        batch = tf.io.parse_example(serialized, features)
        images = tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), (BATCH, SIDE, SIDE, 3))
        corners = tf.random.uniform((2, BATCH, 1), 0, 2 * PADDING + 1, tf.int32)
        return function(images, corners, tf.random.uniform((BATCH, 1)) < 0.5), batch["label"]

    split, found = rk.open(folder)["train"], {}
    for way, function in ("plain", augment), ("XLA", tf.function(augment, jit_compile=True)):
        for tuning, batches in tuned(split, BATCH, 1000, partial(parse, function)).items():
            found[f"{GATHERS}, {way}, {tuning}"] = drained(batches, 200)
    return found


def crop_small_images(setting: Setting) -> Iterator[Row]:
    arrays, jpegs = inputs.small_arrays(setting), inputs.small_jpegs(setting)
    shards = [file for each in (arrays, jpegs) for file in rk.open(each)["train"].files]
    with race(partial(_ours, arrays, jpegs), partial(_tf_data, arrays)) as contenders:
        rates = take_turns(in_memory(shards, contenders), setting.repeats)
    yield row("32x32 arrays: padded crop, flip, normalize", rates, GATHERS)
    for threads in 0, 1:
        yield row(
            "16x16 JPEGs, `threads=2`", rates, _THREADS.format(threads), ours=_THREADS.format(2)
        )
