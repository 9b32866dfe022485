"""Time and memory at two sizes, each from one run in a new process."""

import json
import multiprocessing
import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import recordkit as rk
from benchmarks.harness import Setting, heading, line, read_through
from benchmarks.tables import write_table
from scripts.make_bitmaps import LAYOUT, write_collection

DIGITS, BITMAPS, ROWS, PHOTOS = 200_000, 3_000, 500_000, 12_000


def _write_coco(folder: Path, count: int) -> None:
    """Write tiny images. As in COCO, each has about seven boxes, with polygons of 30 points."""
    folder.mkdir()
    Image.new("RGB", (64, 64)).save(folder / "0.jpg")
    for number in range(1, count):
        shutil.copyfile(folder / "0.jpg", folder / f"{number}.jpg")
    polygon = np.random.default_rng(0).uniform(10, 60, 60).round(2).tolist()
    box = {"category_id": 1, "bbox": [10, 10, 50, 50], "iscrowd": 0, "segmentation": [polygon]}
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 64} for n in range(count)
        ],
        "annotations": [{"id": n, "image_id": n % count, **box} for n in range(7 * count)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    folder.with_suffix(".json").write_text(json.dumps(content))


def _write_inputs(folder: Path, scale: int) -> None:
    """Write an input for each source, and a dataset for the readers."""
    folder.mkdir(parents=True)
    block = np.random.default_rng(0).integers(0, 256, (DIGITS, 28, 28), "u1")
    np.save(folder / "images.npy", np.tile(block, (scale, 1, 1)))
    write_collection(folder / "bitmaps", BITMAPS * scale)
    write_table(folder / "table.csv", ROWS * scale)
    _write_coco(folder / "coco", PHOTOS * scale)
    rk.convert(
        {"image": folder / "images.npy"}, folder / "dataset", split="train=1", progress=False
    )


SOURCES: dict[str, Callable[[Path], Any]] = {
    f"convert {DIGITS:,} images in an array": lambda at: rk.sources.Arrays(at / "images.npy"),
    f"convert {BITMAPS:,} bitmaps": lambda at: rk.sources.Binary(at / "bitmaps", layout=LAYOUT),
    f"convert {ROWS:,} rows of CSV": lambda at: rk.sources.Csv(at / "table.csv"),
    f"convert {PHOTOS:,} tiny images with COCO's annotations": lambda at: rk.sources.Coco(
        at / "coco.json", images=at / "coco"
    ),
}
LOADER = f"read {DIGITS:,} images in NumPy"
TENSORFLOW = f"read {DIGITS:,} images in TensorFlow, indexed engine"


def _work(name: str, folder: Path) -> Callable[[], object]:
    """Import what is needed, and return the work that is timed."""
    if name in SOURCES:
        return lambda: rk.convert(SOURCES[name](folder), folder / "out", progress=False)
    split = rk.open(folder / "dataset")["train"]
    for file in split.files:
        read_through(file)
    if name == LOADER:
        return lambda: deque(rk.Loader(split, 256, shuffle=True), 0)
    import recordkit.tensorflow as rktf

    batches = rktf.load(split, 256, shuffle=True, engine="indexed")
    return lambda: batches.reduce(0, lambda count, _: count + 1)


def _measure(name: str, folder: Path) -> tuple[float, float]:
    """Return seconds, and peak megabytes of memory other than mapped files."""
    work, peak, done = _work(name, folder), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))

    threading.Thread(target=watch).start()
    started = time.perf_counter()
    try:
        work()
    finally:
        done.set()
    return time.perf_counter() - started, peak[0] * 1024 / 1e6


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(setting: Setting) -> Iterator[str]:
    names = [LOADER, TENSORFLOW, *SOURCES]
    figures: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for scale in 1, 10:
        _apart(_write_inputs, folder := setting.fresh("growth"), scale)
        for name in names:
            shutil.rmtree(folder / "out", ignore_errors=True)
            os.sync()
            figures[name].append(_apart(_measure, name, folder))
        shutil.rmtree(folder)
    yield heading("Work", "Seconds", "With ten times as many", "Peak MB", "With ten times as many")
    for name, ((a, small), (b, large)) in figures.items():
        yield line(name, f"{a:.2f}", f"{b:.2f}", f"{small:.0f}", f"{large:.0f}")
