"""A crop, a flip and normalization of images so small that the cost of each record decides."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import recordkit as rk
import recordkit.transforms as T
from benchmarks.harness import ROOT, Row, Setting, in_memory, row, take_turns
from benchmarks.isolated import Contenders, isolated, race
from benchmarks.loading import loading
from scripts.check_releases import COMMITS, check_out

BATCH, SIDE, PADDING, MEAN, STD = 256, 32, 4, (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)
GATHERS, RELEASE = "tf.data with two gathers for a batch", "0.4.0"
ON_JPEGS = [T.RandomResizedCrop(16), T.RandomFlip(), T.Normalize(MEAN, STD)]
ON_ARRAYS = [
    T.RandomCrop(SIDE, PADDING, fields="image"),
    T.RandomFlip(fields="image"),
    T.Normalize(MEAN, STD, fields="image"),
]


def _ours(arrays: Path, jpegs: Path) -> Contenders:
    found = {f"`threads={n}`": loading(jpegs, BATCH, ON_JPEGS, 5, n) for n in (0, 1, 2)}
    return found | {"recordkit": loading(arrays, BATCH, ON_ARRAYS, 2)}


def _released(tree: Path, jpegs: Path) -> Contenders:
    assert Path(rk.__file__).is_relative_to(tree), f"{rk.__file__} was imported, not {tree}."
    assert "libjpeg-turbo" in rk.native.DESCRIPTION, f"The extensions in {tree} were not built."
    return {f"release {RELEASE}, {n}": loading(jpegs, BATCH, ON_JPEGS, 1, n) for n in (0, 1)}


def _built_release(setting: Setting) -> Path:
    """Return a folder with the release, taken from git, and its extensions."""
    if not (tree := setting.work / f"release-{RELEASE}").exists():
        draft = check_out(COMMITS[RELEASE], setting.fresh("draft"))
        setup = subprocess.check_output(["git", "show", f"{COMMITS[RELEASE]}:setup.py"], cwd=ROOT)
        (draft / "setup.py").write_bytes(setup)
        command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(command, cwd=draft, check=True)
        draft.rename(tree)
    return tree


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
            found[f"{GATHERS}, {way}, {tuning}"] = drained(batches, 100)
    return found


def crop_small_images(setting: Setting) -> Iterator[Row]:
    from benchmarks import inputs  # It needs more than the release has.

    arrays, jpegs = inputs.small_arrays(setting), inputs.small_jpegs(setting)
    tree, shards = _built_release(setting), rk.open(arrays)["train"].files
    with ExitStack() as stack:
        sides = partial(_ours, arrays, jpegs), partial(_tf_data, arrays)
        contenders = stack.enter_context(race(*sides))
        with mock.patch.object(sys, "path", [str(tree), *sys.path]):  # A new process inherits it.
            contenders |= stack.enter_context(isolated(partial(_released, tree, jpegs), {}))
        rates = take_turns(in_memory(shards, contenders), setting.repeats)
    yield row("32x32 arrays: padded crop, flip, normalize", rates, GATHERS, 5)
    found = row("16x16 JPEGs, `threads=2`", rates, f"release {RELEASE}", 6, "`threads=2`")
    yield replace(found, peer=f"release {RELEASE} on one thread")
    for threads in 0, 1:
        yield row("the same", rates, f"`threads={threads}`", 1.6, "`threads=2`")
