"""A random resized crop to 224 and a flip, from JPEG files to batches."""

import json
import math
import os
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.formats import asking, peers_python
from benchmarks.harness import ROOT, Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import ALLOCATORS, Contenders, isolated, under_each_allocator
from benchmarks.loading import loading

BATCH, RECIPE = 50, [T.RandomResizedCrop(224), T.RandomFlip()]
FUSED = "tf.data with `decode_and_crop_jpeg`"
NORMALIZED = [*RECIPE, T.Normalize(inputs.MEAN, inputs.STD), T.ChannelsFirst()]
TURBO, TURBO_SMOOTH = "TurboLoader", "antialiased TurboLoader"


def _tf_data(folder: Path, passes: int, name: str = FUSED) -> Contenders:
    import tensorflow as tf

    from benchmarks.reading import drained

    def box(height: Any, width: Any) -> Any:
        """It is drawn as torchvision draws it. `sample_distorted_bounding_box` favours large ones."""
        size = tf.cast([height, width], tf.float32)
        area = size[0] * size[1] * tf.random.uniform([10], 0.08, 1)
        ratio = tf.exp(tf.random.uniform([10], math.log(3 / 4), math.log(4 / 3)))
        sides = tf.round(tf.sqrt(tf.stack([area / ratio, area * ratio], 1)))
        chosen = tf.minimum(sides[tf.argmax(tf.reduce_all(sides <= size, 1))], size)
        return tf.cast(tf.concat([tf.random.uniform([2]) * (size - chosen), chosen], 0), tf.int32)

    def augment(serialized: Any) -> Any:
        kinds = {"image": tf.string, "label": tf.int64}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        example = tf.io.parse_single_example(serialized, features)
        shape = tf.io.extract_jpeg_shape(example["image"])
        part = tf.io.decode_and_crop_jpeg(example["image"], box(shape[0], shape[1]), 3)
        return tf.image.random_flip_left_right(tf.image.resize(part, (224, 224))), example["label"]

    split, found = rk.open(folder)["train"], {}
    records = tf.data.TFRecordDataset(split.files).repeat().shuffle(100)
    for calls in 2, tf.data.AUTOTUNE:
        batches = records.map(augment, calls, deterministic=False).batch(BATCH).prefetch(2)
        found[f"{name}, {calls}"] = drained(batches, passes * len(split) // BATCH)
    return found


@contextmanager
def peer_tunings(
    python: Path, module: str, *arguments: object, **settings: str
) -> Iterator[Contenders]:
    """Yield the tunings of a module in `benchmarks.peers`, run with these environment variables."""
    command = [python, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, **pipes) as peer:
        yield {name: asking(peer, name) for name in json.loads(peer.stdout.readline())}


def _ours_in_each_way(published: Path, tiled: Path, small: Path) -> Contenders:
    found = {"small": loading(small, BATCH, RECIPE, 4)}
    for name, folder in ("published", published), ("tiled", tiled):
        found[name] = loading(folder, BATCH, RECIPE, 2)
        found[f"{name} floats"] = loading(folder, BATCH, NORMALIZED, 2)
    return found


def _tf_data_on_both(published: Path, small: Path) -> Contenders:
    return _tf_data(published, 2) | _tf_data(small, 4, "on small photos")


def crop_photos(setting: Setting) -> Iterator[Row]:
    """Beside the fastest peers, on files as published and tiled."""
    published = inputs.photos(setting, "published")
    tiled = inputs.photos(setting, "tiled", store="tiled")
    small = inputs.photos(setting, "small", store="tiled", shorter_side=256)
    with tarfile.open(archive := setting.work / "photos.tar", "w", dereference=True) as tar:
        for number, file in enumerate(sorted((setting.data / "photos").rglob("*.JPEG")) * 2):
            tar.add(file, f"{number}.jpg")
    python = peers_python(setting, "turboloader")
    with ExitStack() as stack:
        enter = stack.enter_context
        contenders = enter(isolated(partial(_ours_in_each_way, published, tiled, small), {}))
        contenders |= enter(under_each_allocator(partial(_tf_data_on_both, published, small)))
        for allocator, settings in ALLOCATORS.items():
            tunings = enter(peer_tunings(python, "turbo", archive, BATCH, **settings))
            contenders |= {f"{name}, {allocator}": each for name, each in tunings.items()}
        shards = [
            file for each in (published, tiled, small) for file in rk.open(each)["train"].files
        ]
        rates = take_turns(in_memory([*shards, str(archive)], contenders), setting.repeats)
    kinds = {"published": "photos as published", "tiled": "tiled photos"}
    for ours, kind in kinds.items():
        yield row(f"{kind}, cropped to 224", rates, FUSED, ours=ours)
    work = "tiled photos at shorter side 256, cropped to 224"
    yield replace(row(work, rates, "on small photos", ours="small"), peer=FUSED)
    for peer, (ours, kind) in product((TURBO, TURBO_SMOOTH), kinds.items()):
        yield row(f"{kind}, cropped to 224 and normalized", rates, peer, ours=f"{ours} floats")
