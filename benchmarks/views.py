"""What views and appends cost, beside the whole dataset."""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed

WHOLE, COUNT = "the whole split", 10_000_000
OPTIONS = {"split": "train=1", "progress": False}


def _epochs(split: rk.Split) -> float:
    loader = rk.Loader(split, 256, shuffle=True, epochs=3_000_000 // len(split) + 1)
    return timed(lambda: deque(loader, 0), (3_000_000 // len(split) + 1) * len(split))


def _small(count: int) -> dict[str, np.ndarray]:
    values = np.broadcast_to(np.arange(137, dtype="u1"), (count, 137))
    return {"x": values, "label": np.random.default_rng(count).integers(0, 10, count)}


def read_views(setting: Setting) -> Iterator[Row]:
    for work, arrays in (
        ("MNIST", inputs.mnist_arrays(setting)),
        ("small records", _small(1_000_000)),
    ):
        a, b = (rk.convert(arrays, setting.fresh(name), **OPTIONS)["train"] for name in "ab")
        half = a.select(np.random.default_rng(0).permutation(len(a))[: len(a) // 2])
        splits = {WHOLE: a, "half": half, "mix": rk.mix([a, b], [0.7, 0.3])}
        rates = take_turns({n: partial(_epochs, s) for n, s in splits.items()}, setting.repeats)
        yield row(f"a random half of {work}", rates, WHOLE, ours="half")
        yield row(f"a 70/30 mix of {work}", rates, WHOLE, ours="mix")


def append_some(setting: Setting) -> Iterator[Row]:
    whole, more, out = _small(COUNT), _small(COUNT // 100), setting.work / "written"

    def converting() -> float:
        shutil.rmtree(out, ignore_errors=True)
        os.sync()
        return timed(lambda: rk.convert(whole, out, progress=False), 60)

    def appending() -> float:
        return timed(lambda: rk.convert(more, out, append=True, progress=False), 60)

    rates = take_turns(
        {"converting them all": converting, "recordkit": appending}, setting.repeats, warm_up=False
    )
    yield row(
        "append 1% to 10 million small records", rates, "converting them all", unit="times a minute"
    )
