"""A numeric CSV, beside a loop over the csv module."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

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
