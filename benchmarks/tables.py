"""A numeric table as CSV, Parquet and JSON Lines, beside loops; and a tar, beside its files."""

import csv
import json
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import recordkit as rk
from benchmarks.harness import Row, Setting, row, sync_file, take_turns, timed

ROWS = 1_000_000


def write_table(path: Path, rows: int) -> Path:
    """Write eight decimals and two integers in each row."""
    random = np.random.default_rng(0)
    with open(path, "w") as file:
        file.write(",".join([*"abcdefgh", "count", "label"]) + "\n")
        for _ in range(rows // 100_000):
            block = np.hstack(
                [random.normal(0, 50, (100_000, 8)), random.integers(0, 999, (100_000, 2))]
            )
            file.write(("%.4f," * 8 + "%d,%d\n") * len(block) % tuple(block.ravel().tolist()))
    return path


def _csv_loop(path: Path, out: Path) -> None:
    """The peer is told the types, keeps only float32, and does not shuffle."""
    import tensorflow as tf

    out.mkdir()
    with open(path, newline="") as file, tf.io.TFRecordWriter(str(out / "0.tfrecord")) as writer:
        rows = csv.reader(file)
        names = next(rows)
        for cells in rows:
            example = tf.train.Example()
            feature = example.features.feature
            for name, cell in zip(names[:8], cells, strict=False):
                feature[name].float_list.value.append(float(cell))
            for name, cell in zip(names[8:], cells[8:], strict=True):
                feature[name].int64_list.value.append(int(cell))
            writer.write(example.SerializeToString())
    sync_file(out / "0.tfrecord")


def write_csv(setting: Setting) -> Iterator[Row]:
    path, peer = write_table(setting.work / "table.csv", ROWS), "`csv` and `TFRecordWriter` loop"

    def ours(shuffle: bool) -> float:
        out = setting.fresh("written")
        return timed(
            lambda: rk.convert(
                rk.sources.Csv(path), out, split="train=1", shuffle=shuffle, progress=False
            ),
            ROWS,
        )

    def theirs() -> float:
        out = setting.fresh("written")
        return timed(lambda: _csv_loop(path, out), ROWS)

    contenders = {"recordkit": lambda: ours(False), "shuffled": lambda: ours(True), peer: theirs}
    rates = take_turns(contenders, min(setting.repeats, 3))
    yield row("convert a million-row CSV, in order", rates, peer, 8, unit="rows/s")
    yield row("the same, shuffled by recordkit only", rates, peer, ours="shuffled", unit="rows/s")


def write_as(kind: str, path: Path, rows: int) -> Path:
    """Write the same table as Parquet or as JSON Lines."""
    table = pyarrow.csv.read_csv(write_table(path, rows))
    if kind == "parquet":
        pq.write_table(table, path)
        return path
    with open(path, "w") as file:
        for batch in table.to_batches():
            file.writelines(json.dumps(cells) + "\n" for cells in batch.to_pylist())
    return path


def _example_loop(rows: Iterable[dict[str, Any]], out: Path) -> None:
    """As for CSV, the peer is told the types, keeps only float32, and does not shuffle."""
    import tensorflow as tf

    out.mkdir()
    with tf.io.TFRecordWriter(str(out / "0.tfrecord")) as writer:
        for cells in rows:
            example = tf.train.Example()
            feature = example.features.feature
            for name in "abcdefgh":
                feature[name].float_list.value.append(cells[name])
            for name in "count", "label":
                feature[name].int64_list.value.append(cells[name])
            writer.write(example.SerializeToString())
    sync_file(out / "0.tfrecord")


def _converting(setting: Setting, make: Callable[[], Any], count: int, shuffle: bool) -> float:
    out, options = setting.fresh("written"), {"split": "train=1", "progress": False}
    return timed(lambda: rk.convert(make(), out, shuffle=shuffle, **options), count)


def _beside_a_loop(
    setting: Setting,
    work: str,
    make: Callable[[], Any],
    rows: Callable[[], Any],
    peer: str,
    goal: int,
) -> Iterator[Row]:
    def theirs() -> float:
        return timed(partial(_example_loop, rows(), setting.fresh("written")), ROWS)

    ours, peer = partial(_converting, setting, make, ROWS), f"{peer} and `TFRecordWriter` loop"
    contenders = {"recordkit": partial(ours, False), "shuffled": partial(ours, True), peer: theirs}
    rates = take_turns(contenders, setting.repeats)
    yield row(f"convert a million rows of {work}, in order", rates, peer, goal, unit="rows/s")
    yield row("the same, shuffled by recordkit only", rates, peer, ours="shuffled", unit="rows/s")


def write_parquet(setting: Setting) -> Iterator[Row]:
    def rows() -> Iterator[dict[str, Any]]:
        for batch in pq.ParquetFile(path).iter_batches():
            yield from batch.to_pylist()

    path = write_as("parquet", setting.work / "table.parquet", ROWS)
    return _beside_a_loop(
        setting, "Parquet", partial(rk.sources.Parquet, path), rows, "pyarrow", 10
    )


def write_jsonl(setting: Setting) -> Iterator[Row]:
    def rows() -> Iterator[dict[str, Any]]:
        with open(path) as file:
            yield from map(json.loads, file)

    path = write_as("jsonl", setting.work / "table.jsonl", ROWS)
    return _beside_a_loop(setting, "JSON Lines", partial(rk.sources.Jsonl, path), rows, "`json`", 5)


def write_tar(setting: Setting) -> Iterator[Row]:
    files = sorted((setting.data / "photos").rglob("*.JPEG")) * 5
    (folder := setting.fresh("photos")).mkdir()
    with tarfile.open(
        path := setting.work / "photos.tar", "w", format=tarfile.GNU_FORMAT
    ) as archive:
        for number, file in enumerate(files):
            (copy := folder / f"{number}.jpg").write_bytes(file.read_bytes())
            archive.add(copy, copy.name)
    sources = {
        "recordkit": partial(rk.sources.Tar, path),
        "the same files in a folder": partial(rk.sources.Images, folder),
    }
    contenders = {
        name: partial(_converting, setting, make, len(files), True)
        for name, make in sources.items()
    }
    yield row(
        "convert a tar of 2,000 JPEG files",
        take_turns(contenders, setting.repeats),
        "the same files in a folder",
        1,
    )
