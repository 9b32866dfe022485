"""A random resized crop to 224 and a flip, from JPEG files to batches."""

import json
import math
import os
import statistics
import subprocess
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import recordkit as rk
import recordkit.transforms as T
from benchmarks import inputs
from benchmarks.formats import asking, peers_python
from benchmarks.harness import ROOT, Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import ALLOCATORS, Contenders, isolated, race, under_each_allocator
from benchmarks.loading import loading
from recordkit.bench.trial import watching_memory

BATCH, RECIPE = 50, [T.RandomResizedCrop(224), T.RandomFlip()]
FUSED, PILLOW, WHEELS = "tf.data with `decode_and_crop_jpeg`", "a DataLoader with Pillow", "wheels"
PYTORCH = "torchvision", "SPDL"
NORMALIZED = [*RECIPE, T.Normalize(inputs.MEAN, inputs.STD), T.ChannelsFirst()]
TURBO, TURBO_SMOOTH = "TurboLoader", "antialiased TurboLoader"


def _ours(folder: Path, passes: int, name: str = "recordkit") -> Contenders:
    if name == WHEELS:
        rk.native.JPEG_DECODER = None
    return {name: loading(folder, BATCH, RECIPE, passes)}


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


def _beside_python(measure: Callable[[], float]) -> float:
    """Measure while another thread runs a loop that never gives up the GIL by itself."""
    running = True

    def spin() -> None:
        while running:
            pass

    (thread := threading.Thread(target=spin)).start()
    try:
        return measure()
    finally:
        running = False
        thread.join()


def _ours_in_each_way(published: Path, tiled: Path, small: Path) -> Contenders:
    found = {"small": loading(small, BATCH, RECIPE, 4)}
    for name, folder in ("published", published), ("tiled", tiled):
        found[name] = loading(folder, BATCH, RECIPE, 2)
        found[f"{name} floats"] = loading(folder, BATCH, NORMALIZED, 2)
    for threads in 0, 1:
        found[f"idle {threads}"] = alone = loading(published, BATCH, RECIPE, 4, threads)
        found[f"busy {threads}"] = partial(_beside_python, alone)
    return found


def _tf_data_on_both(published: Path, small: Path) -> Contenders:
    return _tf_data(published, 2) | _tf_data(small, 4, "on small photos")


def crop_photos(setting: Setting) -> Iterator[Row]:
    """Beside the fastest peers, on files as published and tiled, and beside a busy thread."""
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
    yield row("photos as published", rates, FUSED, 1.35, "published")
    yield replace(row("the same, tiled", rates, FUSED, 2, "tiled"), peer="tf.data, as published")
    for peer, goals in (TURBO, (1.3, 1.8)), (TURBO_SMOOTH, (None, None)):
        yield row("photos to normalized float32", rates, peer, goals[0], "published floats")
        yield row("the same, tiled", rates, peer, goals[1], "tiled floats")
    found = row("photos at shorter side 256, tiled", rates, "on small photos", 1.8, "small")
    yield replace(found, peer="tf.data, on the same files")
    for threads in 0, 1:
        work = f"photos with `threads={threads}`, while a thread runs Python"
        found = row(work, rates, f"idle {threads}", 0.8, f"busy {threads}")
        yield replace(found, peer="the same with no such thread")


def _rates(setting: Setting, passes: int, **options: Any) -> dict[str, list[float]]:
    folder = inputs.photos(setting, "written", **options)
    (files := setting.fresh("photos")).mkdir()
    for number, batch in enumerate(rk.Loader(rk.open(folder)["train"], 1, decode=False)):
        (files / f"{number}.JPEG").write_bytes(batch["image"][0])
    ours = partial(_ours, folder, passes)
    with (
        peer_tunings(peers_python(setting), "augment", files, passes, BATCH) as others,
        race(ours, partial(_tf_data, folder, passes)) as contenders,
        isolated(partial(ours, WHEELS), {}) as wheels,
    ):
        time.sleep(1)
        return take_turns(contenders | wheels | others, setting.repeats)


def _fastest(rates: dict[str, list[float]], *peers: str) -> str:
    return max(peers, key=lambda peer: statistics.median(row("", rates, peer).theirs))


def augment_photos(setting: Setting) -> Iterator[Row]:
    rates, work = _rates(setting, 4), "photos as published"
    best = _fastest(rates, *PYTORCH)
    goals = {FUSED: 1.35, PILLOW: 2} | {peer: 1.3 if peer == best else None for peer in PYTORCH}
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
