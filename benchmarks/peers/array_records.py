"""Grain with ArrayRecord: one record to a group for random access, and raw bytes in each."""

from pathlib import Path
from typing import Any

import grain
import numpy as np
from absl import flags
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.peers import Arrays


def _record_type(arrays: Arrays) -> np.dtype:
    return np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])


def write(arrays: Arrays, folder: Path) -> None:
    folder.mkdir()
    writer = ArrayRecordWriter(str(folder / "data.array_record"), "group_size:1,uncompressed")
    for row in zip(*arrays.values(), strict=True):
        writer.write(b"".join(value.tobytes() for value in row))
    writer.close()


def loaders(arrays: Arrays, folder: Path, batch_size: int) -> dict[str, Any]:
    flags.FLAGS.mark_as_parsed()
    dtype = _record_type(arrays)

    def parse(records: list[bytes]) -> Arrays:
        block = np.frombuffer(b"".join(records), dtype)
        return {name: block[name].copy() for name in dtype.names}

    source = grain.sources.ArrayRecordDataSource(str(folder / "data.array_record"))
    batches = grain.MapDataset.source(source).shuffle(0).batch(batch_size, batch_fn=parse)
    return {
        f"{threads} threads": batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
        for threads in (0, 2, 16)
    }
