"""`pack` beside Grain's first-fit, on a million lists of tokens that both have in memory.

Each side makes every record, with its segment ids and positions. Ours also shuffles them, frames
them and writes them to disk, and Grain is not asked to. No list is longer than a record, since Grain
would refuse it.
"""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

import recordkit as rk
from benchmarks.harness import HEADER, Row, Setting, heading, line, timed
from recordkit.columns import Batch, Ints, Ragged, offsets_of

EXAMPLES, LENGTH = 1_000_000, 1024
BINS, MORE_BINS, PART = 100, 1000, 100_000  # More bins leave Grain less padding, and take longer.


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


def pack_gsm8k(setting: Setting) -> Iterator[str]:
    """The lengths are those of its problems with their answers, at four bytes to a token."""
    problems = (setting.data / "gsm8k/test.jsonl").read_bytes().splitlines()
    lengths = [-(-len("\n".join(json.loads(each).values()).encode()) // 4) for each in problems]
    return _compared("GSM8K's lengths", np.random.default_rng(0).choice(lengths, EXAMPLES), setting)


def pack_long_tail(setting: Setting) -> Iterator[str]:
    lengths = np.random.default_rng(0).lognormal(4.3, 1.1, EXAMPLES).clip(1, LENGTH)
    return _compared("long-tailed", lengths.astype(np.int64), setting)


def _compared(name: str, lengths: Ints, setting: Setting) -> Iterator[str]:
    import grain
    from grain.experimental import FirstFitPackIterDataset

    source, padding = Lists(lengths), dict[str, str]()

    def note(side: str, examples: int, records: int) -> None:
        padding[side] = f"{1 - lengths[:examples].sum() / (records * LENGTH):.2%}"

    def ours() -> float:
        out, options = setting.fresh("packed"), {"split": "train=1", "progress": False}
        rate = timed(partial(rk.convert, source, out, pack={"tokens": LENGTH}, **options), EXAMPLES)
        note("recordkit", EXAMPLES, len(rk.open(out)["train"]))
        shutil.rmtree(out)
        return rate

    def theirs(side: str, bins: int, count: int) -> float:
        examples = [{"tokens": tokens} for tokens in islice(source.lists, count)]
        # Grain's reading threads only slow it down on data that is in memory.
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        given = grain.MapDataset.source(examples).to_iter_dataset(options)
        packed = FirstFitPackIterDataset(
            given, length_struct={"tokens": LENGTH}, num_packing_bins=bins
        )
        return timed(lambda: note(side, count, sum(1 for _ in packed)), count)

    rates = [ours() for _ in range(setting.repeats)]
    peer = max(  # Should more bins be faster too, that rate counts.
        theirs(f"Grain, {BINS} bins", BINS, EXAMPLES),
        theirs(f"Grain, {MORE_BINS:,} bins, on {PART:,} examples", MORE_BINS, PART),
    )
    work = f"pack {EXAMPLES:,} examples into records of {LENGTH:,}, {name}"
    yield from (HEADER, str(Row(work, "Grain's first-fit", "examples/s", rates, [peer])), "")
    yield from (heading("Share of padding", *padding), line(name, *padding.values()))
