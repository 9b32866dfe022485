"""The datasets and views in golden/release-0.4.0, and the code with which that release wrote them.

Run this file with a release on PYTHONPATH, and a new folder as its argument, to add another.
"""

import hashlib
import json
import pickle
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import recordkit as rk
from tests.oracles import as_lists

SPLIT = {"train": 0.6, "eval": 0.4}
PARTS = {"first": range(20), "second": range(20, 30), "more": range(30, 40)}


def patients(inputs, part):
    rows = np.array(PARTS[part])
    return rk.sources.Arrays({"id": rows, "patient": rows % (5 if part == "first" else 8)})


def kinds(inputs, part):
    rows = np.array(PARTS[part])
    return rk.sources.Arrays({"id": rows, "kind": np.array([*"aaabbc"])[rows % 6]}, label="kind")


def photos(inputs, part):
    return rk.sources.Images(inputs / f"{part}-photos", shorter_side=8)


def flowers(inputs, part):
    return rk.sources.Csv(inputs / f"{part}.csv", features=["width", "length"], label="species")


def table(inputs, part):
    return rk.sources.Parquet(inputs / f"{part}.parquet")


# Each dataset's source, and the options of its first conversion.
DATASETS = {
    "grouped": (patients, {"group_by": "patient"}),
    "stratified": (kinds, {"stratify": "kind"}),
    "shorter-side": (photos, {}),
    "features": (flowers, {}),
    "table": (table, {}),
}


def views(folder):
    """Return each view, and how it is shuffled."""
    first, both = (rk.open(folder / "stratified", version=n) for n in (1, 2))
    balanced = both["train"].balance("kind")
    return {
        "concat": (rk.concat([first["eval"], both["train"][3:]]), True),
        "mix": (rk.mix([both["train"], both["eval"]], [0.3, 0.7], length=25), True),
        "balanced": (balanced, True),
        "streamed": (rk.mix([balanced, both["eval"].balance("kind")], length=31), "stream"),
    }


def loader_of(view, shuffle):
    lanes = {"lanes": 4} if shuffle == "stream" else {}
    return rk.Loader(view, 3, shuffle=shuffle, seed=7, **lanes)


def two_epochs(loader):
    return [[int(n) for batch in loader for n in batch["id"]] for _ in range(2)]


def contents(folder):
    """Return the rows of each split, as text, and a digest of each shard and index."""
    rows = {
        name: [repr(row) for row in split.to_arrow().to_pylist()]
        for name, split in rk.open(folder).items()
    }
    files = sorted([*folder.glob("*.tfrecord"), *folder.glob("*.index")])
    return rows, {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def unpickle(folder, name):
    """A view's pickle names its dataset's folder, which is stored as a relative path."""
    with open(folder / f"{name}.pickle", "rb") as file:

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, relative):
                return folder / relative

        return Unpickler(file).load()


def write_inputs(inputs, part):
    rows, random = PARTS[part], np.random.default_rng(PARTS[part].start)
    lines = [f"{n},{n / 2},{100 + n},{('iris', 'rose', 'lily')[n % (2 + (n > 29))]}" for n in rows]
    (inputs / f"{part}.csv").write_text("\n".join(["id,length,width,species", *lines, ""]))
    for n in rows[:5]:
        (folder := inputs / f"{part}-photos" / ("cat", "dog")[n % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = random.integers(0, 4, (10, 10 + n % 3 * 2, 3), np.uint8) * 80
        Image.fromarray(pixels).save(folder / f"{n}.png")
    records = [
        {
            "id": n,
            "seen": {"day": date(2024, 2, 1 + n % 28), "by": None if n % 4 else "é"}
            if n % 5
            else None,
            "score": None if n % 3 else n / 4,
            "tags": [n % 3, 2][: n % 4],
        }
        for n in rows
    ]
    tags = {"feature": {"names": ["O", "B", "I"], "_type": "ClassLabel"}, "_type": "Sequence"}
    notes = {"huggingface": json.dumps({"info": {"features": {"tags": tags}}})}
    pq.write_table(pa.Table.from_pylist(records, metadata=notes), inputs / f"{part}.parquet")


def write(folder):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            return str(item.relative_to(folder)) if isinstance(item, Path) else None

    (inputs := folder / "inputs").mkdir(parents=True)
    expected = {"datasets": {}, "views": {}}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch), "first")
        write_inputs(inputs, "more")
        for name, (source, options) in DATASETS.items():
            dataset = rk.convert(
                source(Path(scratch), "first"), folder / name, split=SPLIT, **options
            )
            if name == "stratified":
                dataset = rk.convert(source(inputs, "second"), folder / name, append=True)
            batches = rk.Loader(dataset["train"], 1)
            lines = [
                repr({key: as_lists(batch[key]) for key in sorted(batch)}) for batch in batches
            ]
            (folder / f"{name}.txt").write_text("\n".join([*lines, ""]), "utf-8")
            grown = shutil.copytree(folder / name, Path(scratch, name))
            rk.convert(source(inputs, "more"), grown, append=True)
            rows, files = contents(grown)
            expected["datasets"][name] = {
                "rows": contents(folder / name)[0],
                "rows_after_append": rows,
                "files_after_append": files,
            }
    for name, (view, shuffle) in views(folder).items():
        loader = loader_of(view, shuffle)
        batches = iter(loader)
        begun = [int(n) for _ in range(2) for n in next(batches)["id"]]
        state = loader.state_dict()
        (loader := loader_of(view, shuffle)).load_state_dict(state)
        expected["views"][name] = {"begun": begun, "state": state, "epochs": two_epochs(loader)}
        with open(folder / f"{name}.pickle", "wb") as file:
            Pickler(file).dump(view)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
