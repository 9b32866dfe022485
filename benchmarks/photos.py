"""A random resized crop to 224 and a flip, from JPEG files to batches of bytes."""

import json
import math
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import recordkit as rk
import recordkit.transforms as T
from benchmarks.formats import asking, peers_python
from benchmarks.harness import ROOT, Row, Setting, row, take_turns, timed
from benchmarks.isolated import Contenders, isolated, race
from recordkit.bench.trial import watching_memory

BATCH, RECIPE = 50, [T.RandomResizedCrop(224), T.RandomFlip()]
FUSED, PILLOW, WHEELS = "tf.data with `decode_and_crop_jpeg`", "a DataLoader with Pillow", "wheels"
PYTORCH = "torchvision", "SPDL"


def _ours(folder: Path, passes: int, name: str = "recordkit") -> Contenders:
    if name == WHEELS:
        rk.native.decode_window = None
    split = rk.open(folder)["train"]
    options = {"shuffle": True, "epochs": passes, "fields": ["image", "label"]}
    loader = rk.Loader(split, BATCH, transform=RECIPE, **options)
    return {name: lambda: timed(lambda: sum(1 for _ in loader), passes * len(split))}


def _tf_data(folder: Path, passes: int) -> Contenders:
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
        found[f"{FUSED}, {calls}"] = drained(batches, passes * len(split) // BATCH)
    return found


def _rates(setting: Setting, passes: int, **options: Any) -> dict[str, list[float]]:
    source = rk.sources.Images(setting.data / "photos", **options)
    dataset = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)
    (files := setting.fresh("photos")).mkdir()
    for number, batch in enumerate(rk.Loader(dataset["train"], 1, decode=False)):
        (files / f"{number}.JPEG").write_bytes(batch["image"][0])
    command = [
        peers_python(setting),
        "-m",
        "benchmarks.peers.augment",
        files,
        str(passes),
        str(BATCH),
    ]
    ours, pipe = partial(_ours, dataset.path, passes), subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as peers,
        race(ours, partial(_tf_data, dataset.path, passes)) as contenders,
        isolated(partial(ours, WHEELS), {}) as wheels,
    ):
        others = {name: asking(peers, name) for name in json.loads(peers.stdout.readline())}
        time.sleep(1)
        return take_turns(contenders | wheels | others, setting.repeats)


def _fastest(rates: dict[str, list[float]], *peers: str) -> str:
    return max(peers, key=lambda peer: statistics.median(row("", rates, peer).theirs))


def augment_photos(setting: Setting) -> Iterator[Row]:
    rates, work = _rates(setting, 4), "photos as published"
    best = _fastest(rates, *PYTORCH)
    goals = {FUSED: 1.1, PILLOW: 2} | {peer: 1.3 if peer == best else None for peer in PYTORCH}
    for peer, goal in (goals | {"DALI on the CPU": None}).items():
        yield row(work, rates, peer, goal)
    yield row("the same, without libjpeg-turbo's headers", rates, FUSED, None, WHEELS)


def augment_small_photos(setting: Setting) -> Iterator[Row]:
    rates = _rates(setting, 8, shorter_side=256)
    best = _fastest(rates, FUSED, PILLOW, *PYTORCH)
    yield row("photos stored at shorter side 256", rates, best, 1.3)
    yield row("the same", rates, "DALI on the CPU")
    yield row("the same, without libjpeg-turbo's headers", rates, best, None, WHEELS)


def _memory(folder: Path) -> Contenders:
    def measure() -> float:
        with watching_memory() as growth:
            _ours(folder, 1)["recordkit"]()
        return max(growth) / 1e6

    return {"memory": measure}


def augment_memory(setting: Setting) -> Iterator[Row]:
    found = []
    for copies in 2, 20:
        (folder := setting.fresh("photos")).mkdir()
        for number, file in enumerate(sorted((setting.data / "photos").rglob("*.JPEG")) * copies):
            (place := folder / file.parent.name).mkdir(exist_ok=True)
            (place / f"{number}.JPEG").symlink_to(file)
        source = rk.sources.Images(folder)
        path = rk.convert(source, setting.fresh("written"), split="train=1", progress=False).path
        with isolated(partial(_memory, path), {}) as measures:
            found.append([measures["memory"]()])
    yield Row("memory for an epoch of 8,000 photos", "800 photos", "MB", found[1], found[0])
