"""The datasets that the benchmarks share."""

import os
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.harness import Setting
from recordkit.demo.data import write_shapes
from scripts.make_bitmaps import LAYOUT, RECORD, write_collection


def mnist_arrays(setting: Setting) -> dict[str, Any]:
    """Return the 60,000 training images and their labels."""
    return rk.sources.Mnist(setting.data / "mnist").take(np.arange(60_000))


def mnist(setting: Setting) -> rk.Split:
    source = rk.sources.Mnist(setting.data / "mnist")
    return rk.convert(source, setting.fresh("mnist"), split="train=1", progress=False)["train"]


def collection(setting: Setting, records: int = 100_000) -> list[Path]:
    """Return the raw files of the bitmap collection, which takes 6.4 GB."""
    folder = setting.work / f"collection-{records}"
    if sum(path.stat().st_size for path in folder.glob("*.bin")) != records * RECORD.itemsize:
        write_collection(folder, records)
        os.sync()
    return sorted(folder.glob("*.bin"))


def bitmaps(setting: Setting, count: int = 4096) -> rk.Split:
    """Return records of 14 floats and 80x80x80 bits."""
    raw = setting.work / "shapes.bin"
    if not raw.exists() or raw.stat().st_size != count * RECORD.itemsize:
        write_shapes(raw, count, 80, 0)
    source = rk.sources.Binary(raw, layout=LAYOUT)
    return rk.convert(source, setting.fresh("bitmaps"), split="train=1", progress=False)["train"]
