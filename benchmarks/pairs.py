"""Cover/stego pairs, beside Pillow and tf.data on the image files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks.harness import Row, Setting, row, sync_file, take_turns, timed
from benchmarks.reading import AUTO, drained
from benchmarks.writing import make_example
from recordkit.demo.data import embed

PAIRS = 1600


def _files(setting: Setting, ending: str) -> Path:
    """Write pairs of 256x256 from the photos, each turned four ways."""
    folder, random = setting.work / f"{ending}-pairs", np.random.default_rng(0)
    if not (folder / "stego" / f"{PAIRS - 1}.{ending}").exists():
        photos = sorted((setting.data / "stego" / "photos256").glob("*.png"))
        for number in range(PAIRS):
            cover = np.rot90(Image.open(photos[number // 4 % len(photos)]), number % 4)
            for half, pixels in ("cover", cover), ("stego", embed(cover, 0.1, random)):
                (folder / half).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / half / f"{number}.{ending}")
    return folder


def _convert(raw: Path, out: Path) -> rk.Dataset:
    source = rk.sources.Stego(raw / "cover", raw / "stego")
    return rk.convert(source, out, split="train=1", progress=False)


def _pillow_loop(raw: Path, out: Path) -> None:
    out.mkdir()
    names = np.random.default_rng(0).permutation(sorted(p.name for p in (raw / "cover").iterdir()))
    for shard, part in enumerate(np.array_split(names, 8)):
        with tf.io.TFRecordWriter(str(out / f"{shard}.tfrecord")) as writer:
            for name in part:
                pixels = {
                    half: Image.open(raw / half / name).tobytes() for half in ("cover", "stego")
                }
                writer.write(make_example(name=name.encode(), **pixels).SerializeToString())
        sync_file(out / f"{shard}.tfrecord")


def write_pairs(setting: Setting) -> Iterator[Row]:
    peer = "a loop with Pillow and `TFRecordWriter`"
    for ending in "pgm", "png":
        raw = _files(setting, ending)

        def contender(write: Any, raw: Path = raw) -> float:
            out = setting.fresh("written")
            return timed(lambda: write(raw, out), PAIRS)

        contenders = {
            "recordkit": lambda: contender(_convert),
            peer: lambda: contender(_pillow_loop),
        }
        rates = take_turns(contenders, setting.repeats)
        yield row(f"convert {ending.upper()} pairs", rates, peer, unit="pairs/s")


def read_pairs(setting: Setting) -> Iterator[Row]:
    raw, peer = _files(setting, "png"), "tuned tf.data on the PNG files"
    split = _convert(raw, setting.fresh("pairs"))["train"]
    names = tf.data.Dataset.from_tensor_slices(sorted(p.name for p in (raw / "cover").iterdir()))

    def decode(name: Any) -> Any:
        files = (tf.io.read_file(f"{raw}/{half}/" + name) for half in ("cover", "stego"))
        return name, *(tf.io.decode_png(file, 1) for file in files)

    pipelines = {"recordkit": rktf.load(split, 16, shuffle=True, epochs=None)}
    for calls in (AUTO, 2, 8):
        decoded = names.shuffle(PAIRS).repeat().map(decode, calls, False)
        pipelines[f"{peer}, {calls} calls"] = decoded.batch(16).prefetch(AUTO)
    rates = take_turns({n: drained(p, PAIRS // 16) for n, p in pipelines.items()}, setting.repeats)
    yield row("read pairs in TensorFlow, batch 16, indexed engine", rates, peer, unit="pairs/s")
