"""Flip bits in datasets, and cut their files. Check `verify`, the readers and `repair` on each.

Run it as: python -m scripts.damage_datasets [TRIALS [SEED]]
"""

import logging
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import recordkit as rk
from tests.oracles import Columns, as_lists, every_kind, framed, payloads


def datasets(root: Path) -> list[rk.Dataset]:
    lists = every_kind(24)
    general = Columns({n: lists.schema[n] for n in ("id", "tokens", "note")}, lists.columns)
    fixed = {"id": np.arange(24), "x": np.random.default_rng(0).random((24, 3))}
    # Payloads that hold frames themselves, which a careless repair would take for records.
    inner = np.array(
        [b"%d" % n + framed(b"inner") + framed(b"frames") + b"end" for n in range(24)], object
    )
    nested = Columns({"record": rk.Field("bytes", encoding="record")}, {"record": inner})
    gzip = {"compression": "gzip"}
    cases = [(fixed, {}), (general, {}), (nested, {}), (fixed, gzip), (general, gzip)]
    cases += [(fixed, {"compress": "x"})]
    return [
        rk.convert(source, root / str(n), shards=2, split="train=0.75,eval=0.25", **options)
        for n, (source, options) in enumerate(cases)
    ]


def rows(batch: dict) -> list[str]:
    return [
        repr(row) for row in zip(*(as_lists(batch[name]) for name in sorted(batch)), strict=True)
    ]


def check_readers(folder: Path, expected: dict[str, list[str]], with_tensorflow: bool) -> None:
    """Each reader gives a prefix of the right records, and raises unless it gives them all."""
    readers = [(lambda split: rk.Loader(split, 4), rk.RecordkitError)]
    readers += [(lambda split: (split[[i]] for i in range(len(split))), rk.RecordkitError)]
    if with_tensorflow:
        import tensorflow as tf

        import recordkit.tensorflow as rktf

        errors = rk.RecordkitError, tf.errors.OpError
        readers += [
            (lambda split, e=e: rktf.load(split, 4, engine=e), errors) for e in ("indexed", "graph")
        ]
    for name, right in expected.items():
        for read, errors in readers:
            seen = []
            with suppress(errors):
                for batch in read(rk.open(folder)[name]):
                    seen += rows(batch)
                assert len(seen) == len(right), "A reader ended early, with no error."
            assert seen == right[: len(seen)], "A reader gave a wrong record."


def untouched(records: list[bytes], first: int, last: int) -> list[bytes]:
    ends = np.cumsum([len(record) + 16 for record in records])
    return [
        r for r, end in zip(records, ends, strict=True) if end <= first or end - len(r) - 16 > last
    ]


def main(trials: int = 10_000, seed: int = 0) -> Counter[str]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("recordkit").setLevel(logging.ERROR)
    chance, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        cases = [
            (
                dataset.path,
                {name: rows(split[np.arange(len(split))]) for name, split in dataset.items()},
                {
                    Path(file): payloads([file])
                    for split in dataset.values()
                    for file in split.files
                },
            )
            for dataset in datasets(Path(scratch))
        ]
        for trial in range(trials):
            folder, expected, shards = chance.choice(cases)
            path = chance.choice(
                [*shards, *sorted(folder.glob("*.index")), folder / "manifest.json"]
            )
            whole = path.read_bytes()
            at, cut = chance.randrange(len(whole)), chance.random() < 0.3
            flipped = bytes([whole[at] ^ 1 << chance.randrange(8)])
            path.write_bytes(
                broken := whole[:at] if cut else whole[:at] + flipped + whole[at + 1 :]
            )
            what = f"Trial {trial}: {'cut' if cut else 'flip'} at {at} of {path}"

            assert path.name in {fault.file for fault in rk.verify(folder)}, what
            check_readers(folder, expected, with_tensorflow=trial % 50 == 0)
            repaired = rk.repair(folder, Path(scratch, "repaired"))
            kept = payloads(file for split in repaired.values() for file in split.files)
            wanted = {file: [] if file == path else records for file, records in shards.items()}
            if path.suffix == ".tfrecord":
                wanted[path] = untouched(shards[path], at, len(whole) if cut else at)
            elif path.suffix == ".gz":
                wanted[path] = [record for record in shards[path] if record in kept]
            assert kept == [record for records in wanted.values() for record in records], what
            assert path.read_bytes() == broken, what

            path.write_bytes(whole)
            shutil.rmtree(repaired.path)
            outcomes[path.suffix] += 1
    return outcomes


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
