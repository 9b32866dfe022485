"""A numeric table as CSV, Parquet and JSON Lines, beside loops."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import recordkit as rk
from benchmarks.harness import Row, Setting, row, sync_file, take_turns, timed

ROWS, PEER_ROWS = 1_000_000, 100_000  # A loop's rate does not depend on the size.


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


def _beside_a_loop(
    setting: Setting, kind: str, source: Any, peer: str, loop: Callable[[Path, Path], None]
) -> Row:
    def written(rows: int) -> Path:
        path = setting.work / f"table-{rows}.{source.__name__.lower()}"
        return write_table(path, rows) if kind == "CSV" else write_as(path.suffix[1:], path, rows)

    def ours() -> float:
        out = setting.fresh("written")
        return timed(lambda: rk.convert(source(whole), out, split="train=1", progress=False), ROWS)

    def theirs() -> float:
        return timed(partial(loop, part, setting.fresh("written")), PEER_ROWS)

    whole, part, peer = (
        written(ROWS),
        written(PEER_ROWS),
        f"a loop with {peer} and `TFRecordWriter`",
    )
    rates = take_turns({"recordkit": ours, peer: theirs}, setting.repeats)
    return row(f"convert a million rows of {kind}", rates, peer, unit="rows/s")


def _parquet_loop(path: Path, out: Path) -> None:
    batches = pq.ParquetFile(path).iter_batches()
    _example_loop((cells for batch in batches for cells in batch.to_pylist()), out)


def _jsonl_loop(path: Path, out: Path) -> None:
    with open(path) as file:
        _example_loop(map(json.loads, file), out)


def write_tables(setting: Setting) -> Iterator[Row]:
    yield _beside_a_loop(setting, "CSV", rk.sources.Csv, "`csv`", _csv_loop)
    yield _beside_a_loop(setting, "Parquet", rk.sources.Parquet, "pyarrow", _parquet_loop)
    yield _beside_a_loop(setting, "JSON Lines", rk.sources.Jsonl, "`json`", _jsonl_loop)
