"""In folders with random clutter, each row is in one record or in the account, or there is a refusal."""

import io
import json
import random
import re
from collections import Counter
from itertools import count

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.sources.arrays.files import from_files
from recordkit.sources.as_source import as_source
from tests.oracles import framed, write_tar

FOLDERS = re.split(",", "a,b,data,part=1,part=2,train,test,val,fold0,fold1,old,x.y,my files,é")
HIDING = ["_temporary", ".cache", "__MACOSX", ".ipynb_checkpoints"]
STEMS = ["part-{}", "{}", "data {}", "train-{}", "test_{}", "a.b.{}", "[{}]", "._{}", "~${}", "_{}"]
CLUTTER = ["_SUCCESS", ".DS_Store", "README.md", "x.crc", "Thumbs.db", "LICENSE", "copy.tmp"]


def hdf5(path, ids):
    with h5py.File(path, "w") as file:
        file["id"] = ids


def example(number):
    value = bytes([8, number])
    for head in b"\x1a", b"\x12":
        value = head + bytes([len(value)]) + value
    value = b"\x0a\x02id" + value
    for _ in range(2):
        value = b"\x0a" + bytes([len(value)]) + value
    return framed(value)


def png(number):
    Image.new("L", (2, 2), number).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def by_id(record):
    return int(record["id"])


# By kind: the ending, how to write a file of some ids, the source of a folder, and a record's id.
KINDS = {
    "csv": (
        ".csv",
        lambda p, ids: p.write_text("id\n" + "\n".join(map(str, ids))),
        rk.sources.Csv,
        by_id,
    ),
    "jsonl": (
        ".jsonl",
        lambda p, ids: p.write_text("\n".join(json.dumps({"id": n}) for n in ids)),
        rk.sources.Jsonl,
        by_id,
    ),
    "parquet": (
        ".parquet",
        lambda p, ids: pq.write_table(pa.table({"id": ids}), p),
        rk.sources.Parquet,
        by_id,
    ),
    "hdf5": (".h5", hdf5, rk.sources.Hdf5, by_id),
    "binary": (
        ".bin",
        lambda p, ids: p.write_bytes(bytes(ids)),
        lambda p: rk.sources.Binary(p, layout="id:uint8"),
        by_id,
    ),
    "tar": (
        ".tar",
        lambda p, ids: write_tar(p, {f"{n}.txt": b"%d" % n for n in ids}),
        rk.sources.Tar,
        lambda record: int(record["txt"]),
    ),
    "tfrecord": (
        ".tfrecord",
        lambda p, ids: p.write_bytes(b"".join(map(example, ids))),
        rk.sources.TFRecord,
        by_id,
    ),
    "arrays": (".npz", lambda p, ids: np.savez(p, id=ids), lambda p: from_files([str(p)]), by_id),
    "images": (
        ".png",
        lambda p, ids: p.write_bytes(png(ids[0])),
        rk.sources.Images,
        lambda record: int(record["image"][0, 0, 0]),
    ),
    "stego": (
        ".png",
        lambda p, ids: p.write_bytes(png(ids[0])),
        lambda p: rk.sources.Stego(p, f"{p}-stego"),
        lambda record: int(record["cover"][0, 0, 0]),
    ),
}


def cluttered(root, kind, rng):
    """Fill a folder, and return the ids in each file of the source's kind."""
    (ending, write, *_), ids, files = KINDS[kind], count(1), {}
    names, stems = rng.sample(FOLDERS, 2) + rng.sample(HIDING, 1), rng.sample(STEMS, 2)
    depths = rng.choices([0, 1, 1, 2, 3, 7], k=2)
    for number in range(rng.randint(1, 6)):
        folder = root.joinpath(*rng.choices(names, [4, 4, 1], k=rng.choice(depths)))
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{rng.choice(stems).format(number)}{ending}"
        files[path] = [next(ids) for _ in range(1 if ending == ".png" else rng.randint(2, 3))]
        write(path, files[path])
        if kind == "stego":
            (twin := root.parent / "in-stego" / path.relative_to(root)).parent.mkdir(
                0o777, True, True
            )
            twin.write_bytes(png(255))
        if rng.random() < 0.5:
            (folder / rng.choice(CLUTTER)).write_text("clutter")
    return files


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_each_row_is_in_one_record_or_in_the_account(kind, seeds, new_folder):
    converted, (*_, make, id_of) = 0, KINDS[kind]
    for seed in seeds:
        files = cluttered((folder := new_folder()) / "in", kind, random.Random(seed))
        try:
            source = as_source(make(folder / "in"))
            dataset = rk.convert(source, folder / "out", shards=1)
        except rk.InputError:
            assert not (folder / "out").exists()
            continue
        converted += 1
        found = Counter(id_of(record) for split in dataset.values() for record in split)
        named = {name for each in source._traits.account.left_out for name in each.names}
        for path, ids in files.items():
            paths = path, path.relative_to(folder / "in")
            spellings = {str(each) for own in paths for each in (own, *own.parents)}
            times = {found.pop(number, 0) for number in ids}
            assert times == {0 if spellings & named else 1}, (seed, path)
        assert not found, seed
    assert converted >= len(seeds) // 6
