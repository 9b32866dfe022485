"""Variable-length records in NumPy, beside the `tfrecord` package."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from tfrecord.iterator_utils import shuffle_iterator
from tfrecord.reader import tfrecord_loader

import recordkit as rk
from benchmarks.harness import Row, Setting, row, take_turns, timed

RECORDS = 100_000


def token_lists(count: int) -> rk.sources.Source:
    """Return records of a label and 1 to 200 tokens."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 201, count).tolist()
    return rk.sources.Records(
        {"label": n % 10, "tokens": random.integers(0, 30_000, n)} for n in lengths
    )


def read_lists(setting: Setting) -> Iterator[Row]:
    """The peer checks no CRCs, and leaves each batch as a list of records."""
    out = setting.fresh("lists")
    split = rk.convert(token_lists(RECORDS), out, split="train=1", shards=1, progress=False)[
        "train"
    ]
    loader = rk.Loader(split, 256, shuffle=True)

    def ours() -> int:
        return sum(len(batch["tokens"].values) for batch in loader)

    def theirs() -> int:
        records = tfrecord_loader(split.files[0], None, {"label": "int", "tokens": "int"})
        shuffled, total = shuffle_iterator(records, 10_000), 0
        while batch := list(islice(shuffled, 256)):
            total += sum(len(record["tokens"]) for record in batch)
        return total

    assert ours() == theirs()
    peer = "the `tfrecord` package"
    contenders = {"recordkit": lambda: timed(ours, RECORDS), peer: lambda: timed(theirs, RECORDS)}
    yield row("NumPy token lists, batch 256", take_turns(contenders, setting.repeats), peer, 5)
