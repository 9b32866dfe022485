"""Convert and read over HTTP and S3 while replies are cut, empty or failing.

Each trial must give the values that the local files give, or one of our errors.
Run it as: python -m scripts.bad_replies [TRIALS [SEED]]
"""

import gzip
import json
import logging
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet

import recordkit as rk
from recordkit.demo import data
from recordkit.storage import client
from scripts.mock_stores import FAULTS, S3, Asked, MockStore, Web
from tests.oracles import as_lists, every_kind, folder_bytes, write_tar

# Each takes the place of the files that `write_inputs` makes. None but the last two needs a listing.
SOURCES: dict[str, Callable[[str], rk.sources.Source]] = {
    "binary": lambda at: rk.sources.Binary(f"{at}/run{{0..1}}.bin", layout="x:uint8[8]"),
    "npy": lambda at: rk.sources.Arrays({"x": f"{at}/x.npy"}),
    "npz": lambda at: rk.sources.Arrays(f"{at}/a.npz"),
    "hdf5": lambda at: rk.sources.Hdf5(f"{at}/a.h5"),
    "csv": lambda at: rk.sources.Csv([f"{at}/tables/0.csv", f"{at}/tables/1.csv"]),
    "csv.gz": lambda at: rk.sources.Csv(f"{at}/a.csv.gz"),
    "jsonl": lambda at: rk.sources.Jsonl(f"{at}/a.jsonl"),
    "parquet": lambda at: rk.sources.Parquet(f"{at}/a.parquet"),
    "tar": lambda at: rk.sources.Tar(f"{at}/a.tar"),
    "listed images": lambda at: rk.sources.Images(f"{at}/pairs/labels.txt"),
    "dataset": lambda at: rk.sources.TFRecord(f"{at}/made"),
    "foreign": lambda at: rk.sources.TFRecord(f"{at}/foreign-{{0..1}}.tfrecord"),
    "csv pattern": lambda at: rk.sources.Csv(f"{at}/tables/*.csv"),
    "mnist": lambda at: rk.sources.Mnist(f"{at}/digits/train-images-idx3-ubyte"),
}
EPOCHS = {
    "stream": ("made", "stream"),
    "cached": ("made", True),
    "in order": ("made", False),
    "gzip": ("zipped", True),
    "foreign stream": ("foreign-0.tfrecord", "stream"),
}


def write_inputs(folder: Path) -> None:
    numbers = np.arange(1, 20_001)
    (folder / "tables").mkdir(parents=True)
    made = rk.convert(every_kind(), folder / "made", split="train=1", shards=2)
    rk.convert(every_kind(), folder / "zipped", split="train=1", shards=2, compression="gzip")
    for n in range(2):
        (folder / f"run{n}.bin").write_bytes((numbers[:999] * (n + 1)).tobytes())
        text = "a,b\n" + "".join(f"{k},{k * n}\n" for k in range(500))
        (folder / f"tables/{n}.csv").write_text(text)
        (folder / f"foreign-{n}.tfrecord").write_bytes(Path(made["train"].files[n]).read_bytes())
    (folder / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    (folder / "a.jsonl").write_text("".join(json.dumps({"a": n}) + "\n" for n in range(500)))
    np.save(folder / "x.npy", numbers.reshape(-1, 20))
    np.savez(folder / "a.npz", x=numbers.reshape(-1, 20))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=numbers.reshape(-1, 20), chunks=(100, 20))
    pyarrow.parquet.write_table(pyarrow.table({"x": numbers}), folder / "a.parquet", 5000)
    write_tar(folder / "a.tar", {f"{n}.txt": b"text %d" % n for n in range(40)})
    data.write_digits(folder / "digits", 30, 10)
    data.write_pairs(folder / "pairs", {"train": 3}, 8)
    (folder / "pairs/labels.txt").write_text("cover/1.pgm a\ncover/2.pgm a\nstego/1.pgm b\n")


def converted(kind: str, at: str, scratch: Path) -> object:
    """Return the bytes of the shards that a conversion makes."""
    rk.convert(SOURCES[kind](at), scratch / "out", shards=2, workers=1)
    return {name: data for name, data in folder_bytes(scratch / "out").items() if ".tfr" in name}


def epoch(kind: str, at: str, scratch: Path) -> object:
    """Return the records of an epoch, in their order."""
    name, shuffle = EPOCHS[kind]
    batches = rk.Loader(rk.open(f"{at}/{name}")["train"], 7, shuffle=shuffle)
    return repr([{name: as_lists(column) for name, column in batch.items()} for batch in batches])


def by_number(at: str, scratch: Path) -> object:
    split = rk.open(f"{at}/made")["train"]
    return repr([split[row] for row in (0, 31, 59)])


def _spoiler(
    chance: random.Random, counts: Counter[str], store: MockStore
) -> Callable[[Asked], str | None]:
    """Spoil a share of the replies, in one way or in all."""
    faults, share = chance.choice([FAULTS, [chance.choice(FAULTS)]]), chance.choice([0.1, 0.2, 0.4])

    def spoil(asked: Asked) -> str | None:
        fault = chance.choice(faults) if chance.random() < share else None
        if (asked.method, fault, store.honours_ranges) == ("HEAD", "empty, true length", False):
            fault = "empty, no length"  # Or it would answer just as it does for an empty file.
        counts["spoiled replies" if fault else "good replies"] += 1
        return fault

    return spoil


def _outcome(job: Callable[[str, Path], object], at: str, root: Path) -> object:
    """Run a job with an empty cache."""
    with tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as scratch:
        os.environ["RECORDKIT_CACHE"] = f"{scratch}/cache"
        return job(at, Path(scratch))


def run_trials(root: Path, trials: int, seed: int) -> Counter[str]:
    """Count the outcomes. Raise at a wrong value, and at an error that is not ours."""
    write_inputs(folder := root / "inputs")
    jobs = {f"convert {kind}": partial(converted, kind) for kind in SOURCES}
    jobs |= {f"epoch, {kind}": partial(epoch, kind) for kind in EPOCHS} | {"records": by_number}
    counts, right = Counter[str](), dict[str, object]()
    with ExitStack() as stack:
        stores: list[MockStore] = [stack.enter_context(kind(folder)) for kind in (Web, S3)]
        stack.enter_context(mock.patch.dict(os.environ, stores[1].settings()))
        stack.enter_context(mock.patch.object(client, "_FIRST_WAIT", 0.0005))
        plan = [(name, store) for name in jobs for store in stores]
        random.Random(seed).shuffle(plan)
        for trial, (name, store) in enumerate(islice(cycle(plan), trials)):
            if name not in right:
                right[name] = _outcome(jobs[name], str(folder), root)
            chance = random.Random(f"{seed} {trial}")
            store.reset(folder)
            store.spoil = _spoiler(chance, counts, store)
            store.honours_ranges = isinstance(store, S3) or chance.random() < 0.75
            try:
                got = _outcome(jobs[name], store.url, root)
            except rk.RecordkitError as error:
                print(f"Trial {trial}, {name}: {error}", file=sys.stderr)
                counts["errors"] += 1
            else:
                assert got == right[name], f"Trial {trial}, {name} from {store.url}: wrong values."
                counts["right"] += 1
    return counts


def main(trials: int = 400, seed: int = 0) -> None:
    logging.getLogger("recordkit").setLevel(logging.ERROR)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as root:
        counts = run_trials(Path(root), trials, seed)
    print(f"{dict(sorted(counts.items()))} in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
