"""Converting photos from a tar, beside converting the same files from a folder."""

import os
import tarfile
from collections.abc import Callable, Iterator
from functools import partial

import recordkit as rk
from benchmarks.harness import Row, Setting, row, take_turns, timed

FOLDER = "recordkit on the same files in a folder"


def write_tar(setting: Setting) -> Iterator[Row]:
    files, root = sorted((setting.data / "photos").rglob("*.JPEG")) * 5, setting.fresh("archived")
    (folder := root / "photos").mkdir(parents=True)
    with tarfile.open(path := root / "photos.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for number, file in enumerate(files):
            (copy := folder / f"{number}.jpg").write_bytes(file.read_bytes())
            archive.add(copy, copy.name)

    def converting(source: Callable[[], rk.sources.Source]) -> float:
        out = setting.fresh("written")
        os.sync()
        return timed(lambda: rk.convert(source(), out, split="train=1", progress=False), len(files))

    contenders = {
        "recordkit": partial(converting, partial(rk.sources.Tar, path)),
        FOLDER: partial(converting, partial(rk.sources.Images, folder)),
    }
    rates = take_turns(contenders, setting.repeats)
    setting.fresh(root.name)
    yield row(f"convert a tar of {len(files):,} JPEG files", rates, FOLDER)
