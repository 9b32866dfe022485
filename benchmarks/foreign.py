"""Counting and verifying TFRecords that TensorFlow wrote, beside iterating over them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import recordkit as rk
from benchmarks.harness import Row, Setting, row, take_turns, timed
from recordkit.parallel.runner import Runner
from recordkit.verify import audit

RECORDS = 200_000


def write_foreign(folder: Path) -> list[str]:
    """Write Examples of an id, a label and 1 to 200 tokens into four files."""
    folder.mkdir()
    random, files = np.random.default_rng(0), [str(folder / f"part{n}.tfrecord") for n in range(4)]
    for file in files:
        with tf.io.TFRecordWriter(file) as writer:
            for number, length in enumerate(random.integers(1, 201, RECORDS // 4).tolist()):
                example = tf.train.Example()
                feature = example.features.feature
                feature["id"].bytes_list.value.append(b"item-%d" % number)
                feature["label"].int64_list.value.append(length % 10)
                feature["tokens"].int64_list.value.extend(
                    random.integers(0, 30_000, length).tolist()
                )
                writer.write(example.SerializeToString())
    return files


def check_foreign(setting: Setting) -> Iterator[Row]:
    files = write_foreign(setting.fresh("foreign"))

    def info() -> int:
        os.environ["RECORDKIT_CACHE"] = str(setting.fresh("cache"))
        return len(rk.open(files)["train"])

    def batched(readers: int | None) -> int:
        return sum(map(len, tf.data.TFRecordDataset(files, None, 1 << 20, readers).batch(4096)))

    plain, tuned = "iterating `TFRecordDataset`", "the same in batches of 4,096"
    counters = {
        "recordkit": lambda: audit(files, Runner(None, None, False)).records,
        "info": info,
        plain: lambda: sum(1 for _ in tf.data.TFRecordDataset(files).take(RECORDS // 10)) * 10,
        tuned: lambda: batched(None),
        f"{tuned}, 2 readers": lambda: batched(2),
    }
    assert {count() for count in counters.values()} == {RECORDS}
    amounts = dict.fromkeys(counters, RECORDS) | {plain: RECORDS // 10}
    contenders = {n: lambda n=n: timed(counters[n], amounts[n]) for n in counters}
    rates = take_turns(contenders, setting.repeats)
    yield row("count and verify foreign files", rates, plain, 3)
    yield row("count and verify foreign files", rates, tuned)
    yield row("also index them and infer the schema", rates, plain, ours="info")
