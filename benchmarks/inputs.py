"""The datasets that the benchmarks share."""

from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.harness import Setting
from recordkit.demo.data import write_shapes


def mnist_arrays(setting: Setting) -> dict[str, Any]:
    """Return the 60,000 training images and their labels."""
    return rk.sources.Mnist(setting.data / "mnist").take(np.arange(60_000))


def mnist(setting: Setting) -> rk.Split:
    source = rk.sources.Mnist(setting.data / "mnist")
    return rk.convert(source, setting.fresh("mnist"), split="train=1", progress=False)["train"]


def bitmaps(setting: Setting, count: int = 4096) -> rk.Split:
    """Return records of 14 floats and 80x80x80 bits."""
    raw = setting.work / "shapes.bin"
    source = rk.sources.Binary(raw, layout=write_shapes(raw, count, 80, 0))
    return rk.convert(source, setting.fresh("bitmaps"), split="train=1", progress=False)["train"]
