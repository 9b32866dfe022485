"""Pairs of JPEG files as coefficients and as unrounded values, beside a DataLoader with jpeglib."""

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
COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
COSINES = (COSINES / np.sqrt([[2], *[[1]] * 7])).astype(np.float32)


class Pairs(Dataset):
    def __init__(self, folder: Path, unrounded: bool) -> None:
        self.covers, self.unrounded = sorted((folder / "cover").iterdir()), unrounded

    def __len__(self) -> int:
        return len(self.covers)

    def __getitem__(self, number: int) -> Any:
        cover = self.covers[number]
        return [self.read(path) for path in (cover, cover.parents[1] / "stego" / cover.name)]

    def read(self, path: Path) -> Any:
        image = jpeglib.read_dct(str(path))
        blocks, tables = np.stack([image.Y, image.Cb, image.Cr]), image.qt[image.quant_tbl_no]
        if self.unrounded:
            blocks = COSINES.T @ (blocks * tables[:, None, None].astype(np.float32)) @ COSINES + 128
        planes = blocks.swapaxes(2, 3).reshape(3, image.height, image.width)
        return planes if self.unrounded else (planes, tables.astype(np.int32))


def _rate(loader: Any, count: int) -> float:
    return timed(lambda: deque(loader, 0), count)


def read_coefficients(setting: Setting) -> Iterator[Row]:
    """Each stego is a copy of its cover, which takes as long to decode. Both sides put channels first."""
    jpeglib.version.set("turbo210")  # Its default, 6b, is slower.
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

    for decode, work, goal in ("dct", "coefficients", 2), ("ycbcr", "unrounded YCbCr", 3):
        ours = rkt.load(split, BATCH, shuffle=True, decode=decode, transform=ChannelsFirst())
        contenders = {
            "recordkit": partial(_rate, ours, len(split)),
            "wheels": partial(without_headers, ours),
        }
        for workers in 0, 2, 3:
            options = {"num_workers": workers, "persistent_workers": workers > 0}
            theirs = DataLoader(Pairs(folder, decode == "ycbcr"), BATCH, shuffle=True, **options)
            contenders[f"{PEER}, {workers} workers"] = partial(_rate, theirs, len(split))
        rates = take_turns(contenders, setting.repeats)
        yield row(f"JPEG pairs as {work}", rates, PEER, goal, unit="pairs/s")
        yield row(
            "the same, without libjpeg-turbo's headers", rates, PEER, None, "wheels", "pairs/s"
        )
