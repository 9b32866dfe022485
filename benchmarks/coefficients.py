"""Pairs of JPEG files as coefficients, beside a DataLoader with jpeglib."""

import shutil
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jpeglib
import numpy as np
from torch.utils.data import DataLoader, Dataset

import recordkit as rk
import recordkit.torch as rkt
from benchmarks.harness import Row, Setting, row, take_turns, timed
from recordkit.transforms import ChannelsFirst

PEER, BATCH = "a DataLoader with jpeglib", 8

# Its default, 6b, is slower. Set here, it also holds in workers, which import this module afresh.
jpeglib.version.set("turbo210")


class Pairs(Dataset):
    def __init__(self, folder: Path) -> None:
        self.covers = sorted((folder / "cover").iterdir())

    def __len__(self) -> int:
        return len(self.covers)

    def __getitem__(self, number: int) -> Any:
        cover = self.covers[number]
        return [self.read(path) for path in (cover, cover.parents[1] / "stego" / cover.name)]

    def read(self, path: Path) -> Any:
        image = jpeglib.read_dct(str(path))
        blocks, tables = np.stack([image.Y, image.Cb, image.Cr]), image.qt[image.quant_tbl_no]
        planes = blocks.swapaxes(2, 3).reshape(3, image.height, image.width)
        return planes, tables.astype(np.int32)


def _rate(loader: Any, count: int) -> float:
    return timed(lambda: deque(loader, 0), count)


def read_coefficients(setting: Setting) -> Iterator[Row]:
    """Each stego is a copy of its cover, which takes as long to decode. Both sides put channels first."""
    folder = setting.fresh("alaska")
    for half in "cover", "stego":
        shutil.copytree(setting.data / "stego/alaska2", folder / half)
    source = rk.sources.Stego(folder / "cover", folder / "stego")
    split = rk.convert(source, setting.fresh("written"), split="train=1", progress=False)["train"]
    system = rk.native.read_coefficients

    def without_headers(loader: Any) -> float:
        rk.native.read_coefficients = None
        try:
            return _rate(loader, len(split))
        finally:
            rk.native.read_coefficients = system

    ours = rkt.load(split, BATCH, shuffle=True, decode="dct", transform=ChannelsFirst())
    contenders = {
        "recordkit": partial(_rate, ours, len(split)),
        "wheels": partial(without_headers, ours),
    }
    for workers in 0, 2, 3:
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        theirs = DataLoader(Pairs(folder), BATCH, shuffle=True, **options)
        contenders[f"{PEER}, {workers} workers"] = partial(_rate, theirs, len(split))
    rates, work = take_turns(contenders, setting.repeats), "JPEG pairs as coefficients"
    yield row(work, rates, PEER, unit="pairs/s")
    work += ", built without libjpeg-turbo's headers"
    yield row(work, rates, PEER, ours="wheels", unit="pairs/s")
