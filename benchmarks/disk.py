"""Converting and verifying, beside `cp` and `cat`: about as fast as the bytes can move."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.harness import Row, Setting, row, take_turns, timed, timed_for
from scripts.make_bitmaps import LAYOUT


def write_bitmaps(setting: Setting) -> Iterator[Row]:
    files = inputs.collection(setting)
    megabytes = sum(file.stat().st_size for file in files) / 1e6

    def into_fresh_folder(work) -> float:
        out = setting.fresh("written")
        out.mkdir()
        subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)  # Into the cache.
        os.sync()
        return timed(lambda: work(out), megabytes)

    def convert(out: Path) -> None:
        rk.convert(rk.sources.Binary(files, layout=LAYOUT), out, progress=False)

    def copy(out: Path) -> None:
        subprocess.run(["cp", "--reflink=never", *files, out], check=True)
        subprocess.run(["sync"], check=True)

    peer = "`cp` and `sync`"
    contenders = {
        "recordkit": lambda: into_fresh_folder(convert),
        peer: lambda: into_fresh_folder(copy),
    }
    rates = take_turns(contenders, setting.repeats)
    setting.fresh("written"), setting.fresh(files[0].parent.name)
    yield row("write 6.4 GB of bitmaps", rates, peer, unit="MB/s")


def verify(setting: Setting) -> Iterator[Row]:
    digits = {name: np.concatenate([a] * 20) for name, a in inputs.mnist_arrays(setting).items()}
    bitmaps = rk.sources.Binary(inputs.collection(setting, 16_000), layout=LAYOUT)
    for name, source in ("MNIST", digits), ("bitmaps", bitmaps):
        dataset = rk.convert(source, setting.fresh("written"), progress=False)
        yield _verified(f"`verify` 1 GB of {name}", dataset, setting.repeats)


def _verified(work: str, dataset: rk.Dataset, repeats: int) -> Row:
    files = [file for split in dataset.values() for file in split.files]
    megabytes = sum(map(os.path.getsize, files)) / 1e6

    def ours() -> None:
        assert rk.verify(dataset.path, progress=False) == []

    def cat() -> None:
        subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)

    contenders = {
        "recordkit": lambda: timed_for(0.5, ours, megabytes),
        "`cat`": lambda: timed_for(0.5, cat, megabytes),
    }
    return row(work, take_turns(contenders, repeats), "`cat`", unit="MB/s")
