"""Independent readers and small test sources. Nothing here decodes with recordkit."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import google_crc32c
import numpy as np

import recordkit as rk

ROOT = Path(__file__).parents[1]


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def payloads(files):
    """Return the records of TFRecord files, read one at a time by the format's definition."""
    found = []
    for path in files:
        data = Path(path).read_bytes()
        data, at = gzip.decompress(data) if str(path).endswith(".gz") else data, 0
        while at < len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            found.append(data[at + 12 : at + 12 + length])
            assert data[at : at + length + 16] == framed(found[-1])
            at += length + 16
    return found


def examples(files):
    """Return each record as protobuf reads it: a dict of lists, with None where there is no kind."""
    import tensorflow as tf

    return [
        {
            name: list(getattr(feature, kind).value)
            if (kind := feature.WhichOneof("kind"))
            else None
            for name, feature in tf.train.Example.FromString(payload).features.feature.items()
        }
        for payload in payloads(files)
    ]


def folder_bytes(folder):
    """Leave out recipe.json, which holds paths and times."""
    files = (p for p in Path(folder).rglob("*") if p.is_file() and p.name != "recipe.json")
    return {str(p.relative_to(folder)): p.read_bytes() for p in files}


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def saved_array(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def everything(split):
    return split[np.arange(len(split))]


def ids(batches, name="id"):
    return [int(i) for batch in batches for i in np.asarray(batch[name])]


def as_lists(column):
    """Return a NumPy or TensorFlow column as nested lists, with text as bytes."""
    if isinstance(column, rk.Ragged):
        return [as_lists(row) for row in column]
    if hasattr(column, "to_list"):
        return column.to_list()
    array = np.asarray(column)
    if array.dtype == object:
        encoded = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return np.array(encoded, object).reshape(array.shape).tolist()
    return array.tolist()


def run_python(*arguments, **options):
    """Run Python in a new process, and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=environment, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Columns(rk.sources.Source):
    """A source as a user would write it."""

    def __init__(self, schema, columns):
        self.schema, self.columns = rk.Schema(schema), columns

    def __len__(self):
        return len(next(iter(self.columns.values())))

    def take(self, rows):
        return {name: column[rows] for name, column in self.columns.items()}

    def fingerprint(self):
        return repr({name: as_lists(column) for name, column in self.columns.items()})


def every_kind(count=60, seed=0):
    """Return a source with each kind of field that needs the general layout."""
    random = np.random.default_rng(seed)

    def ragged(make):
        offsets = np.concatenate([[0], np.cumsum(random.integers(0, 4, count))])
        return rk.Ragged(make(offsets[-1]), offsets)

    def words(n):
        return np.array(
            ["é\0" * k + "w" * (k * 47 % 200) for k in random.integers(0, 5, n)], object
        )

    def blobs(n):
        return np.array([random.bytes(k) + b"\0" for k in random.integers(0, 300, n)], object)

    fields = {
        "id": (rk.Field("int64"), np.arange(count)),
        "text": (rk.Field("string"), words(count)),
        "blob": (rk.Field("bytes"), blobs(count)),
        "pair": (rk.Field("string", [2]), words(2 * count).reshape(-1, 2)),
        "tags": (rk.Field("string", [None]), ragged(words)),
        "boxes": (rk.Field("float32", [None, 4]), ragged(lambda n: random.random((n, 4), "f4"))),
        "tokens": (
            rk.Field("int32", [None]),
            ragged(lambda n: random.integers(-999, 999, n, "i4")),
        ),
        "doubles": (rk.Field("float64", [None, 2]), ragged(lambda n: random.random((n, 2)))),
        "grid": (rk.Field("bits", [3, 4]), np.packbits(random.random((count, 12)) < 0.5, axis=1)),
        "flags": (rk.Field("bool", [5], optional=True), random.random((count, 5)) < 0.5),
        "age": (rk.Field("int16", optional=True), random.integers(-99, 99, count, "i2")),
        "kind": (rk.Field("int64", classes="abc", optional=True), random.integers(0, 3, count)),
        "weight": (rk.Field("float64", optional=True), random.random(count)),
        "note": (rk.Field("string", optional=True), words(count)),
        "marks": (rk.Field("int64", [None], optional=True), ragged(lambda n: np.arange(n) * 2**40)),
    }
    columns = {name: column for name, (_, column) in fields.items()}
    for name in (name for name, (field, _) in fields.items() if field.optional):
        has = columns[f"__has_{name}__"] = random.random(count) < 0.6
        column = columns[name]
        if isinstance(column, rk.Ragged):
            values = column.values[np.repeat(has, column.lengths)]
            columns[name] = rk.Ragged(
                values, np.concatenate([[0], np.cumsum(column.lengths * has)])
            )
        else:
            column[~has] = "" if column.dtype == object else 0
    return Columns({name: field for name, (field, _) in fields.items()}, columns)


def labelled(folder, first, count, **options):
    """Return a split of uneven classes. Longer numbers have longer names, and so another layout."""
    numbers = first + np.arange(count)
    arrays = {
        "id": numbers,
        "label": np.minimum(numbers % 10, [*[0] * 6, 1, 1, 1, 2] * (count // 10)),
    }
    arrays |= {"group": numbers // 2, "name": [*map(str, numbers)]}
    arrays["image"] = np.random.default_rng(first).integers(0, 256, (count, 2, 3), "u1")
    source = rk.sources.Arrays(arrays, label="label")
    return rk.convert(source, folder, split="train=1", shuffle=False, shards=3, **options)["train"]


# Views of two such splits, of 60 records each. These have 46 records.
VIEWS = {
    "select": lambda a, b: b.select(np.random.default_rng(0).permutation(60)[:46]),
    "filter": lambda a, b: a.filter(lambda batch: batch["id"] >= 14, ["id"]),
    "fold": lambda a, b: a[:58].folds(5, stratify="label")[0][0],
    "balance": lambda a, b: a.filter(lambda batch: batch["label"] < 2)[:46].balance("label"),
    "concat": lambda a, b: rk.concat([b[:20], a[3:29]]),
    "mix": lambda a, b: rk.mix([a, b[:9]], [0.7, 0.3], 46),
    "nested": lambda a, b: rk.concat(
        [rk.mix([a.balance("label"), rk.mix([b, a[::2]], length=25)], length=40), b.folds(10)[3][1]]
    ),
}


def check_guarantees(load, split, worlds, sizes, remainder, stop, shuffle=True, lanes=96):
    """Run an epoch on `worlds[0]` ranks; then stop at the share `stop`, and go on with `worlds[1]`."""
    ordering = {"shuffle": shuffle, "seed": 5, "lanes": lanes}
    order = ids(rk.Loader(split, 1000, **ordering))

    def ranks(phase, left, state=None):
        world, size = worlds[phase], sizes[phase]
        options = ordering | {"world_size": world, "remainder": remainder}
        steps = -(-left // (world * size)) if remainder != "drop" else left // (world * size)
        # A loader must also be able to give the later, whole epochs.
        impossible = remainder == "drop" and len(order) < world * size
        for n in (left, len(order)) if remainder == "keep" else ():
            impossible |= n < world * -(-n // (world * size))
        try:
            loaders = [load(split, size, rank=rank, **options) for rank in range(world)]
            for loader in loaders if state else ():
                loader.load_state_dict(state)
        except rk.InputError:
            assert impossible
            return None
        assert not impossible
        assert [len(loader) for loader in loaders] == [steps] * world
        return loaders

    def delivered(steps, size, start=0):
        found = []
        for step in steps:
            records = []
            for batch in step:
                values = np.asarray(batch["id"])
                assert 0 < len(values) <= size if remainder == "keep" else len(values) == size
                mine = values[np.asarray(batch["__mask__"])] if remainder == "pad" else values
                records.append(mine.tolist())
            owners = [rank for rank, mine in enumerate(records) for _ in mine]
            if shuffle == "stream":  # It deals positions to ranks in turn.
                owners = [(start + len(found) + n) % len(step) for n in range(len(owners))]
            found += [records[rank].pop(0) for rank in owners]
        return found

    def expected(start, phase):
        spare = (len(order) - start) % (worlds[phase] * sizes[phase]) if remainder == "drop" else 0
        return order[start : len(order) - spare]

    assert sorted(order) == sorted(ids([everything(split)]))
    if not (loaders := ranks(0, len(order))):
        return
    assert delivered(zip(*loaders, strict=True), sizes[0]) == expected(0, 0)
    loaders = ranks(0, len(order))
    steps = int(stop * (len(loaders[0]) - 1))
    running = zip(*loaders, strict=True)
    seen = delivered(islice(running, steps), sizes[0])
    (state,) = {json.dumps(loader.state_dict()) for loader in loaders}
    assert seen == order[: len(seen)]
    if loaders := ranks(1, len(order) - len(seen), json.loads(state)):
        assert delivered(zip(*loaders, strict=True), sizes[1], len(seen)) == expected(len(seen), 1)


def run_ranks(script, *arguments):
    """Run a script as ranks 0 and 1, on loopback. Return the last line that each printed."""

    def run(rank):
        printed = run_python("-c", script, rank, *arguments, env={"GLOO_SOCKET_IFNAME": "lo"})
        return printed.splitlines()[-1]

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))
