"""`pack` beside Grain's first-fit, on a million lists of tokens that both have in memory.

Each side makes every record, with its segment ids and positions. Ours also shuffles them, frames
them and writes them to disk, and Grain is not asked to. No list is longer than a record, since Grain
would refuse it.
"""

import json
import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Setting, row, take_turns, timed
from recordkit.columns import Batch, Ints, Ragged, offsets_of

EXAMPLES, LENGTH = 1_000_000, 1024
BINS = 100, 1000  # More bins leave Grain less padding.


class Lists(rk.sources.Source):
    schema = rk.Schema.parse("tokens:int32[?]")

    def __init__(self, lengths: Ints) -> None:
        values = np.random.default_rng(0).integers(1, 50_257, lengths.sum(), np.int32)
        self.lists = Ragged(values, offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.lists)

    def take(self, rows: Ints) -> Batch:
        is_run = len(rows) and (np.diff(rows) == 1).all()
        return {"tokens": self.lists[slice(rows[0], rows[-1] + 1) if is_run else rows]}

    def fingerprint(self) -> str:
        return str(len(self.lists.values))


def pack_gsm8k(setting: Setting) -> Iterator[Row]:
    """The lengths are those of its problems with their answers, at four bytes to a token."""
    if (path := setting.data / "gsm8k/test.jsonl").exists():
        texts = ("\n".join(json.loads(line).values()) for line in path.read_text().splitlines())
        lengths = [-(-len(text.encode()) // 4) for text in texts]
        yield _compared("gsm8k", np.random.default_rng(0).choice(lengths, EXAMPLES), setting)


def pack_long_tail(setting: Setting) -> Iterator[Row]:
    lengths = np.random.default_rng(0).lognormal(4.3, 1.1, EXAMPLES).clip(1, LENGTH)
    yield _compared("long-tailed", lengths.astype(np.int64), setting)


def _compared(name: str, lengths: Ints, setting: Setting) -> Row:
    import grain
    from grain.experimental import FirstFitPackIterDataset

    source, records = Lists(lengths), dict[str, int]()
    examples = [{"tokens": tokens} for tokens in source.lists]

    def ours() -> float:
        out = setting.fresh("packed")
        work = partial(rk.convert, source, out, pack={"tokens": LENGTH}, split="train=1")
        rate, records["recordkit"] = timed(work, len(lengths)), len(rk.open(out)["train"])
        shutil.rmtree(out)
        return rate

    def theirs(bins: int) -> float:
        # Grain's reading threads only slow it down on data that is in memory.
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        given = grain.MapDataset.source(examples).to_iter_dataset(options)
        packed = FirstFitPackIterDataset(
            given, length_struct={"tokens": LENGTH}, num_packing_bins=bins
        )
        return timed(
            lambda: records.update({f"{bins:,} bins": sum(1 for _ in packed)}), len(lengths)
        )

    peers = {f"Grain's first-fit, {bins} bins": partial(theirs, bins) for bins in BINS}
    rates = take_turns({"recordkit": ours, **peers}, setting.repeats)
    padding = ", ".join(
        f"{side} {1 - lengths.sum() / (n * LENGTH):.2%}" for side, n in records.items()
    )
    work = f"Packing {name} lengths into {LENGTH:,} (padding: {padding})"
    return row(work, rates, "Grain's first-fit", 10, unit="examples/s")
