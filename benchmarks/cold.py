"""Reading from the disk itself. The files leave the page cache before each timing."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from benchmarks import inputs
from benchmarks.harness import Row, Setting, read_through, row, take_turns, timed
from benchmarks.reading import TUNED, drained, tuned
from recordkit.bench.trial import drop_from_cache
from scripts.make_bitmaps import LAYOUT

RECORDS, VALUES, BATCH = 100_000_000, 160, 256  # With its framing, a record takes 194 bytes.
IN_ORDER = "reading the files in order"


def _parse(serialized: Any) -> Any:
    example = tf.io.parse_example(serialized, {"x": tf.io.FixedLenFeature([], tf.string)})
    return tf.io.decode_raw(example["x"], tf.uint8)


def _cold(folder: Path, prepare: Callable[[rk.Split], Callable[[], float]]) -> float:
    """Time a split that has just been opened, since mapped pages cannot be dropped."""
    measure = prepare(split := rk.open(folder)["train"])
    drop_from_cache(split.files)
    return measure()


def read_cold(setting: Setting) -> Iterator[Row]:
    """The start of an epoch over 19 GB. Little of it is read twice, so memory hardly helps."""
    if not (folder := setting.work / f"small-{RECORDS}").exists():
        values = np.broadcast_to(np.arange(VALUES, dtype="u1"), (RECORDS, VALUES))
        rk.convert({"x": values}, folder, split="train=1", shuffle=False, progress=False)

    def ours(shuffle: bool | str, records: int, split: rk.Split) -> Callable[[], float]:
        return drained(rktf.load(split, BATCH, shuffle=shuffle), records // BATCH)

    def theirs(tuning: str, split: rk.Split) -> Callable[[], float]:
        return drained(tuned(split, BATCH, 100_000, _parse)[tuning], 1_500_000 // BATCH)

    prepared = {
        "exact": partial(ours, True, 1_000_000),
        "stream": partial(ours, "stream", 10_000_000),
    }
    prepared |= {
        name: partial(theirs, name) for name in tuned(rk.open(folder)["train"], 1, 1, _parse)
    }
    rates = take_turns({n: partial(_cold, folder, p) for n, p in prepared.items()}, setting.repeats)
    setting.fresh(folder.name)
    for shuffle, ours_named in ('"stream"', "stream"), (True, "exact"):
        work = f"19 GB of small records from a cold disk, `shuffle={shuffle}`"
        yield row(work, rates, TUNED, ours=ours_named)


def read_cold_bitmaps(setting: Setting) -> Iterator[Row]:
    """An epoch of packed bitmaps. The peer checks and delivers nothing."""
    files = inputs.collection(setting, 48_000)
    source = rk.sources.Binary(files, layout=LAYOUT)
    folder = rk.convert(source, setting.fresh("written"), split="train=1", progress=False).path

    def ours(split: rk.Split) -> Callable[[], float]:
        loader = rk.Loader(split, 32, shuffle="stream", unpack=False)
        return lambda: timed(lambda: sum(1 for _ in loader), len(split))

    def in_order(threads: int, split: rk.Split) -> Callable[[], float]:
        def read() -> None:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(read_through, split.files))

        return lambda: timed(read, len(split))

    prepared = {"recordkit": ours} | {
        f"{IN_ORDER}, {n} at a time": partial(in_order, n) for n in (1, 2, 8, 24)
    }
    rates = take_turns({n: partial(_cold, folder, p) for n, p in prepared.items()}, setting.repeats)
    setting.fresh("written"), setting.fresh(files[0].parent.name)
    yield row('3 GB of packed bitmaps from a cold disk, `shuffle="stream"`', rates, IN_ORDER)
