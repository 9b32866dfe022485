"""Time and memory at two sizes: python -m benchmarks.growth WORK [NAME]..."""

import multiprocessing
import os
import re
import shutil
import statistics
import sys
import tarfile
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import recordkit as rk
from benchmarks.tables import write_as, write_table
from recordkit.demo.data import write_pairs
from recordkit.export import export_splits
from scripts.make_bitmaps import LAYOUT, write_collection

DIGITS, PAIRS = 200_000, 2_000


def _write_inputs(folder: Path, scale: int) -> None:
    """Write an input for each source, and a dataset for the readers."""
    folder.mkdir(parents=True)
    count, block = DIGITS * scale, np.random.default_rng(0).integers(0, 256, (DIGITS, 28, 28), "u1")
    np.save(folder / "images.npy", np.tile(block, (scale, 1, 1)))
    (folder / "mnist").mkdir()
    with open(folder / "mnist/train-images-idx3-ubyte", "wb") as file:
        file.writelines([np.array([0x803, count, 28, 28], ">u4").data, *[block.data] * scale])
    labels = np.array([0x801, count], ">u4").tobytes() + bytes(range(10)) * (count // 10)
    (folder / "mnist/train-labels-idx1-ubyte").write_bytes(labels)
    write_collection(folder / "bitmaps", 3_000 * scale)
    write_table(folder / "table.csv", 500_000 * scale)
    write_pairs(folder / "pairs", {"train": PAIRS * scale}, 128)
    for kind in "parquet", "jsonl":
        write_as(kind, folder / f"table.{kind}", 500_000 * scale)
    with h5py.File(folder / "images.h5", "w") as file:
        file.create_dataset("image", data=np.load(folder / "images.npy", "r"), compression="lzf")
    with tarfile.open(folder / "images.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder / "pairs", "")
    rk.convert(
        {"image": folder / "images.npy"}, folder / "dataset", split="train=1", progress=False
    )


SOURCES: dict[str, Callable[[Path, int], Any]] = {
    "arrays": lambda at, _: rk.sources.Arrays(at / "images.npy"),
    "mnist, stratified": lambda at, _: rk.sources.Mnist(at / "mnist"),
    "binary": lambda at, _: rk.sources.Binary(at / "bitmaps", layout=LAYOUT),
    "csv": lambda at, _: rk.sources.Csv(at / "table.csv"),
    "stego": lambda at, _: rk.sources.Stego(at / "pairs/cover", at / "pairs/stego"),
    "images": lambda at, _: rk.sources.Images(at / "pairs"),
    "tfrecord": lambda at, _: rk.sources.TFRecord(at / "dataset"),
    "parquet": lambda at, _: rk.sources.Parquet(at / "table.parquet"),
    "jsonl": lambda at, _: rk.sources.Jsonl(at / "table.jsonl"),
    "hdf5": lambda at, _: rk.sources.Hdf5(at / "images.h5"),
    "tar": lambda at, _: rk.sources.Tar(at / "images.tar"),
    "Records": lambda _, scale: rk.sources.Records(
        {"n": n, "x": np.zeros(784, "u1")} for n in range(DIGITS * scale)
    ),
}


def _work(name: str, folder: Path, scale: int) -> Callable[[], object]:
    """Import what is needed, and return the work that is timed."""
    if name in SOURCES:
        return lambda: rk.convert(SOURCES[name](folder, scale), folder / "out", progress=False)
    if name == "export":
        return lambda: export_splits(rk.open(folder / "dataset"), folder / "out", False)
    if name == "verify":
        return lambda: rk.verify(folder / "dataset", progress=False)
    split = rk.open(folder / "dataset")["train"]
    if name == "Loader":
        return lambda: deque(rk.Loader(split, 256, shuffle=True), 0)
    if name == "PyTorch":
        import recordkit.torch as rkt

        return lambda: deque(rkt.load(split, 256, shuffle=True), 0)
    import recordkit.tensorflow as rktf

    batches = rktf.load(split, 256, shuffle=True, engine=name.split()[0])
    return lambda: batches.reduce(0, lambda count, _: count + 1)


def _measure(name: str, folder: Path, scale: int) -> tuple[float, float]:
    """Return seconds, and peak megabytes of memory other than mapped files."""
    work, peak, done = _work(name, folder, scale), [0], threading.Event()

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


def _first_batch(folder: Path) -> float:
    started = time.perf_counter()
    next(iter(rk.Loader(rk.open(folder)["train"], 256, shuffle=True)))
    return time.perf_counter() - started


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(work: Path, names: list[str]) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    readers = "Loader", "PyTorch", "indexed engine", "graph engine", "verify", "export"
    names = names or [*readers, *SOURCES]
    figures: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for scale in 1, 10:
        _apart(_write_inputs, folder := work / f"growth-{scale}", scale)
        for name in names:
            shutil.rmtree(folder / "out", ignore_errors=True)
            os.sync()
            figures[name].append(_apart(_measure, name, folder, scale))
        shutil.rmtree(folder)
    print("| Work | Seconds | At 10x | Ratio | MB | At 10x |\n|---|--:|--:|--:|--:|--:|")
    for name, ((a, small), (b, large)) in figures.items():
        print(f"| {name} | {a:.2f} | {b:.2f} | {b / a:.1f} | {small:.0f} | {large:.0f} |")
    for count in 100_000, 100_000_000:
        folder, arrays = work / "growth-first", {"x": np.broadcast_to(np.uint8(0), count)}
        rk.convert(arrays, folder, split="train=1", shards=8, shuffle=False, progress=False)
        seconds = statistics.median(_apart(_first_batch, folder) for _ in range(5))
        print(f"Open {count:,} records and take a shuffled batch: {seconds * 1000:.1f} ms")
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
