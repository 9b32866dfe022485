"""Time several ways of reading one split, taking turns."""

import statistics
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from recordkit.bench import peers
from recordkit.columns import Batch
from recordkit.read.loader import Loader
from recordkit.read.split import Split
from recordkit.schema import is_image
from recordkit.tensorflow import load
from recordkit.tensorflow.faults import naming_damage
from recordkit.text import table

REPEATS = 3
MIXED_IMAGE_SIZE = 224
PEER = "tuned tf.data"


@dataclass(frozen=True)
class Result:
    pipeline: str
    batch_size: int
    records_per_second: float
    megabytes_per_second: float


def compare(split: Split, batch_size: int | None, seconds: float) -> list[Result]:
    """Return the median rate of each pipeline, shuffled and with CRC checks."""
    stored = split._shards.mean_record_bytes
    size = batch_size or (256 if stored < 16_000 else 32)
    options: dict[str, Any] = {"shuffle": True, "epochs": None}
    if any(is_image(field) and None in field.shape for field in split.schema.values()):
        options["image_size"] = MIXED_IMAGE_SIZE
    with naming_damage(split):
        pipelines = {
            "recordkit Loader (NumPy)": Loader(split, size, **options),
            "recordkit indexed": load(split, size, engine="indexed", **options),
            "recordkit graph": load(split, size, engine="graph", **options),
            PEER: peers.tuned(split, size, options.get("image_size")),
        }
        rounds = [
            [_rate(batches, seconds) for batches in pipelines.values()] for _ in range(REPEATS)
        ]
    rates = map(statistics.median, zip(*rounds, strict=True))
    return [Result(n, size, r, r * stored / 1e6) for n, r in zip(pipelines, rates, strict=True)]


def _rate(batches: Iterable[Batch], seconds: float) -> float:
    iterator = iter(batches)
    next(iterator)
    started, records = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        column = next(iter(next(iterator).values()))
        records += int(column.nrows()) if isinstance(column, tf.RaggedTensor) else len(column)
    return records / elapsed


def result_table(results: list[Result]) -> str:
    peer = next(result.records_per_second for result in results if result.pipeline == PEER)
    rows = [
        [
            result.pipeline,
            f"{result.records_per_second:,.0f}",
            f"{result.megabytes_per_second:,.0f}",
            f"{result.records_per_second / peer:.1f}x",
        ]
        for result in results
    ]
    return table([[f"batches of {results[0].batch_size}", "records/s", "MB/s", "ratio"], *rows])
