"""Check the present code against earlier releases, which are taken from git and really run.

Run it as: python -m scripts.check_releases [WORD]...

With words, only the checks whose names hold one of them run. Each check prints a line, and the
exit status is 1 if any finds a difference. Real files from ../shared/data are used if it is there.
Each release runs in a process of its own, which calls the functions of this file that it is sent.
"""

import contextlib
import gzip
import hashlib
import io
import itertools
import json
import logging
import os
import pickle
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
COMMITS = {"0.2.0": "df0751d", "0.4.0": "47784f4"}
PARTS = {"first": range(120), "more": range(120, 180), "test": range(180, 210)}
KINDS = ["cat", "cat", "cat", "dog", "dog", "eel"]
SPLIT = {"split": "train=0.7,eval=0.3", "shards": 3, "seed": 5}
KILLED = 9  # The exit status of a process that was stopped on purpose.

Check = tuple[str, Callable[[], str | None]]  # The function may return a remark.


@dataclass(frozen=True)
class Case:
    """A source: the words after `recordkit convert`, or the name of one that only Python has."""

    name: str
    words: str | None = None  # {} stands for the folder of inputs.
    label: str | None = None
    group: str | None = None
    in_first_release: bool = True


CASES = [
    Case("arrays", "arrays {}/arrays.npz --label kind --bits grid", "kind", "patient"),
    Case("binary", "binary {}/a.bin --layout id:int32,patient:uint8,x:float32[2]", None, "patient"),
    Case("csv", "csv {}/a.csv --label kind --features width,length", "kind", "patient"),
    Case("images", "images {}/squares", "label"),
    Case("photos", "images {}/photos", "label"),
    Case("shrunk photos", "images {}/photos --shorter-side 12", "label", None, False),
    Case(
        "labelled images",
        "images {}/flat --labels {}/labels.csv --label kind",
        "label",
        "patient",
        False,
    ),
    Case("mnist", "mnist {}/mnist", "label"),
    Case("stego", "stego --cover {}/cover --stego {}/stego"),
    Case("tfrecord", "tfrecord {}/a.tfrecord", "kind", "patient"),
    Case("parquet", "parquet {}/a.parquet --label kind", "kind", "patient", False),
    Case("jsonl", "jsonl {}/a.jsonl --label kind", "kind", "patient", False),
    Case("hdf5", "hdf5 {}/a.h5 --label kind", "kind", "patient", False),
    Case("tar", "tar {}/a.tar --label cls", "cls", None, False),
    Case("columns", None, "kind", "patient"),
    Case("records", None, "kind", "patient"),
    Case("frame", None, "kind", "patient", False),
]
BY_NAME = {case.name: case for case in CASES}

# Patterns in ../shared/data, and the words that convert each match.
MISREAD = {"int96_from_spark.parquet"}  # Release 0.4.0 wraps its far dates. It is refused now.
REAL_FILES = [
    ("csv/*.csv", "csv {}", None),
    ("csv/penguins_raw.csv", "csv {} --label Species", ("Species", "studyName")),
    ("parquet/*.csv", "csv {}", None),
    ("parquet/*.parquet", "parquet {}", None),
    ("*/*.jsonl*", "jsonl {}", None),
    ("hdf5/*.h5", "hdf5 {} --drop list_classes", None),
    ("webdataset/*.t*", "tar {}", None),
    ("mnist", "mnist {} --limit 3000", ("label", None)),
    ("photos", "images {} --limit 40", ("label", None)),
    ("photos", "images {} --limit 40 --shorter-side 64", None),
    ("pngsuite", "images {} --on-error skip", None),
    ("stego/*512", "stego --cover {}/cover --stego {}/stego", None),
    ("tfrecords/**/*.gz", "tfrecord {}", None),
    ("tfrecords/*/*record", "tfrecord {}", None),
]


# ---- Inputs. No release has a part in making them. ----


def columns(part: str) -> dict[str, Any]:
    ids, random = np.array(PARTS[part]), np.random.default_rng(PARTS[part].start)
    # Most patients of the later part are known already, and those of the test part are not.
    patients = {"first": ids % 20, "more": ids % 26, "test": 50 + ids % 5}[part]
    x = random.random((len(ids), 2), np.float32)
    return {"id": ids, "patient": patients, "kind": np.array([0, 0, 0, 1, 1, 2])[ids % 6], "x": x}


def rows(part: str) -> list[dict[str, Any]]:
    return [
        {
            "id": n,
            "patient": patient,
            "kind": KINDS[n % 6],
            "text": "é" * (n % 7) + "w" * (n * 47 % 200),
            "tokens": [n - 100 * k for k in range(n % 4 + 1)],
            "score": n / 8 if n % 5 else None,
        }
        for n, patient in zip(PARTS[part], columns(part)["patient"].tolist(), strict=True)
    ]


def write_arrays(folder: Path, part: str) -> None:
    import h5py

    arrays = columns(part)
    grids = np.random.default_rng(1).random((len(arrays["id"]), 3, 5)) < 0.5
    np.savez(folder / "arrays.npz", grid=grids, **arrays)
    with h5py.File(folder / "a.h5", "w") as file:
        file.update(arrays)
    packed = np.rec.fromarrays(
        [arrays[name] for name in ("id", "patient", "x")], [("", "<i4"), ("", "u1"), ("", "<f4", 2)]
    )
    packed.tofile(folder / "a.bin")
    (folder / "mnist").mkdir()
    digits = np.random.default_rng(PARTS[part].start).integers(0, 256, (len(packed), 28, 28))
    for name, array in ("images-idx3", digits), ("labels-idx1", arrays["id"] % 10):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        content = gzip.compress(header + array.astype(np.uint8).tobytes())
        (folder / f"mnist/train-{name}-ubyte.gz").write_bytes(content)


def write_tables(folder: Path, part: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = rows(part)
    lines = [
        f"{n},{r['patient']},{n % 9}.5,{300 + n},{r['score'] or ''},x{r['text']},{r['kind']}"
        for n, r in zip(PARTS[part], table, strict=True)
    ]
    header = "id,patient,length,width,score,text,kind"
    (folder / "a.csv").write_text("\n".join([header, *lines, ""]), "utf-8")
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))
    for row in table:
        seen = {"day": date(2024, 2, 1 + row["id"] % 28), "by": None if row["id"] % 3 else "me"}
        row |= {"seen": seen if row["id"] % 4 else None, "tags": [row["id"] % 3] * (row["id"] % 4)}
    tags = {"feature": {"names": ["O", "B", "I"], "_type": "ClassLabel"}, "_type": "Sequence"}
    notes = {"huggingface": json.dumps({"info": {"features": {"tags": tags}}})}
    pq.write_table(pa.Table.from_pylist(table, metadata=notes), folder / "a.parquet", 50)


def write_tfrecord(folder: Path, part: str) -> None:
    import google_crc32c

    def member(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content  # All here are under 128 bytes.

    def checked(content: bytes) -> bytes:
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    with open(folder / "a.tfrecord", "wb") as file:
        for row in rows(part):
            features = {
                "name": member(1, member(1, str(row["id"]).encode())),
                "patient": member(3, member(1, bytes([row["patient"]]))),
                "kind": member(3, member(1, bytes([row["id"] % 3]))),
            }
            entries = (member(1, member(1, k.encode()) + member(2, v)) for k, v in features.items())
            example = member(1, b"".join(entries))
            file.write(checked(struct.pack("<Q", len(example))) + checked(example))


def write_images(folder: Path, part: str) -> None:
    from PIL import Image

    random, labels = np.random.default_rng(PARTS[part].start), ["file,kind,patient"]
    with tarfile.open(folder / "a.tar", "w") as archive:
        for row in rows(part)[:30]:
            n, kind = row["id"], row["kind"]
            square = random.integers(0, 255, (8, 8, 3), np.uint8)
            files = {
                f"squares/{kind}/{n}.png": square,
                f"flat/{n}.png": square,
                f"photos/{kind}/{n}.jpg": random.integers(
                    0, 256, (24, 16 + n % 5 * 4, 3), np.uint8
                ),
                f"cover/{n}.pgm": square[..., 0],
                f"stego/{n}.pgm": square[..., 0] + (square[..., 1] < 50),
                f"members/{n}.png": square,
            }
            for name, pixels in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / name)
            (folder / f"members/{n}.cls").write_text(str(n % 3))
            for name in f"{n}.png", f"{n}.cls":
                archive.add(folder / "members" / name, name)
            labels.append(f"{n}.png,{kind},{row['patient']}")
    (folder / "labels.csv").write_text("\n".join([*labels, ""]))


# ---- What runs in a release's process. It uses public names only. ----


def command(*words: object) -> str:
    """Run the command in this process, and return what it printed."""
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            resolve_name("recordkit.cli:main")([*map(str, words)])
        except SystemExit as stop:
            if stop.code:
                raise RefusedError(errors.getvalue().strip()) from None
    return output.getvalue()


def python_source(name: str, part: str) -> object:
    import recordkit as rk

    if name == "columns":
        return rk.sources.Arrays(columns(part), label="kind")
    if name == "records":
        return rk.sources.Records(rows(part))
    return resolve_name("pandas:DataFrame")(rows(part))


def convert(case: Case, inputs: Path | dict[str, Path], out: Path, **options: object) -> None:
    """Convert a folder of inputs, or one for each split."""
    import recordkit as rk

    given = inputs if isinstance(inputs, dict) else {"": inputs}
    if case.words is None:
        sources = {split: python_source(case.name, path.name) for split, path in given.items()}
        rk.convert(sources.get("", sources), out, **options)
        return
    kind, path, *rest = case.words.split()
    paths = [f"{split}={path}".lstrip("=").replace("{}", str(at)) for split, at in given.items()]
    rest = [word.replace("{}", str(inputs)) for word in rest]
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    command("convert", kind, *paths, *rest, "-o", out, *flags)


def convert_and_die(moment: str, case: Case, inputs: Path, out: Path, **options: object) -> None:
    """End the process, with no cleaning up, while it writes shards or while it commits them."""
    left = 3  # Each shard is renamed once in the work folder, and once to its final name.

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal left
        if event == "os.rename" and (target := Path(arguments[1])).suffix == ".tfrecord":
            left -= (target.parent == out) == (moment == "committing")
            if not left:
                os._exit(KILLED)

    sys.addaudithook(on_event)
    convert(case, inputs, out, workers=1, **options)


def plain(value: Any) -> object:
    """Return a column or a value in a form whose text shows all of it."""
    if hasattr(value, "offsets"):
        return [plain(row) for row in value]
    array = np.asarray(value)
    if array.dtype == object:
        return array.tolist()
    return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()[:12]


def as_text(batch: Any) -> str:
    return repr({name: plain(batch[name]) for name in sorted(batch)})


def read(folder: Path) -> dict[str, list[str]]:
    """Verify a dataset. Return its schema, and the records of each split."""
    import recordkit as rk

    assert not (damage := rk.verify(folder)), damage
    dataset = rk.open(folder)
    fields = [  # Release 0.4.0 keeps the classes of a list, but does not show them in its field.
        repr((name, f.dtype, tuple(f.shape), () if f.shape else f.classes, f.optional, f.encoding))
        for name, f in dataset.schema.items()
    ]
    records = {name: [*map(as_text, rk.Loader(split, 1))] for name, split in dataset.items()}
    return {"schema": fields} | records


def read_versions(folder: Path) -> list[object]:
    """Return each version as tables, which also shows the structs, dates and names in its notes."""
    import recordkit as rk

    versions = (rk.open(folder, version=n + 1) for n in range(rk.open(folder).version))
    tables = (split.to_arrow() for dataset in versions for split in dataset.values())
    return [(str(table.schema), repr(table.to_pylist())) for table in tables]


def pickle_foreign(file: Path) -> bytes:
    return pickle.dumps(*resolve_name("recordkit:open")(file).values())


def read_pickle(pickled: bytes) -> list[str]:
    return [*map(as_text, resolve_name("recordkit:Loader")(pickle.loads(pickled), 8))]


def repair(folder: Path, out: Path) -> None:
    resolve_name("recordkit:repair")(folder, out)


def view(folder: Path, name: str) -> Any:
    import recordkit as rk

    dataset = rk.open(folder)
    train, other = dataset["train"], dataset["eval"]
    return {
        "split": lambda: train,
        "slice": lambda: train[7:-3],
        "select": lambda: train.select(np.arange(90) * 7 % 40),
        "filter": lambda: train.filter(lambda batch: batch["id"] % 3 > 0, ["id"]),
        "fold": lambda: train.folds(3, seed=2, stratify="kind", group_by="patient")[1][0],
        "balance": lambda: train.balance("kind"),
        "concat": lambda: rk.concat([other, train[5:], other]),
        "mix": lambda: rk.mix([train, other], [0.3, 0.7], 101),
        "balanced mix": lambda: rk.mix([train.balance("kind"), other.balance("kind")]),
    }[name]()


def loader(split: Any, shuffle: object, rank: int = 0, world_size: int = 1) -> Any:
    options = {"shuffle": shuffle, "seed": 11, "rank": rank, "world_size": world_size}
    lanes = {"lanes": 6} if shuffle == "stream" else {}
    return resolve_name("recordkit:Loader")(split, 4, **options, **lanes)


def two_epochs(batches: Any) -> list[list[list[int]]]:
    return [[np.asarray(batch["id"]).tolist() for batch in batches] for _ in range(2)]


def orders(folder: Path, name: str, shuffle: object) -> list[object]:
    ranks = (0, 1), (0, 3), (2, 3)
    return [two_epochs(loader(view(folder, name), shuffle, *rank)) for rank in ranks]


def save_state(folder: Path, name: str, shuffle: object) -> tuple[str, bytes]:
    """Return a state from the middle of the second epoch, and the view as a pickle."""
    batches = loader(split := view(folder, name), shuffle)
    list(batches)
    iterator = iter(batches)
    next(iterator), next(iterator)
    return json.dumps(batches.state_dict()), pickle.dumps(split)


def resume(folder: Path, name: str, shuffle: object, state: str, pickled: bytes = b"") -> object:
    batches = loader(pickle.loads(pickled) if pickled else view(folder, name), shuffle)
    batches.load_state_dict(json.loads(state))
    return two_epochs(batches)


def pixels(folder: Path, way: str) -> list[Any]:
    import recordkit as rk
    import recordkit.transforms as T

    options = {
        "image_size": {"image_size": (10, 14)},
        "padded crops": {"transform": [T.RandomCrop(8, 2), T.Dihedral(), T.Normalize(0.5, 0.25)]},
        "resized crops": {"transform": [T.RandomResizedCrop(9), T.RandomFlip()]},
        "resized and padded": {"transform": [T.Resize(10), T.RandomCrop(8, 2)]},
    }[way]
    batches = rk.Loader(rk.open(folder)["train"], 4, shuffle=True, seed=3, epochs=2, **options)
    return [batch["image"] if "resized" in way else as_text(batch) for batch in batches]


def framework_order(folder: Path, engine: str) -> list[int]:
    load = resolve_name("recordkit.tensorflow:load")
    batches = load(view(folder, "split"), 4, shuffle=True, seed=11, epochs=2, engine=engine)
    order = [int(n) for batch in batches for n in batch["id"]]
    return sorted(order) if engine == "graph" else order  # Its order is not promised.


def serve(tree: str) -> None:
    """Answer calls until the input ends."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    logging.disable()
    import recordkit as rk

    assert Path(rk.__file__).is_relative_to(tree), f"{rk.__file__} was imported, not {tree}."
    while sys.stdin.buffer.peek(1):
        name, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            answer = "done", globals()[name](*arguments, **options)
        except (RefusedError, rk.RecordkitError) as error:
            answer = "refused", str(error)
        except Exception:
            answer = "failed", traceback.format_exc()
        pickle.dump(answer, answers)
        answers.flush()


# ---- The checks. ----


class RefusedError(Exception):
    """A release gave one of its own errors."""


class Release:
    """Calling it runs a function of this file, in a process that has this release's code."""

    def __init__(self, name: str, tree: Path, scratch: Path) -> None:
        self.name, self._tree, self._scratch = name, tree, scratch
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, function: Callable[..., Any], *arguments: object, **options: object) -> Any:
        process = self._process = self._process or self._start()
        pickle.dump((function.__name__, arguments, options), process.stdin)
        process.stdin.flush()
        try:
            outcome, value = pickle.load(process.stdout)
        except EOFError:
            raise ChildProcessError(self.close()) from None
        if outcome == "refused":
            raise RefusedError(f"{self.name} refuses: {value}")
        assert outcome == "done", f"{self.name} fails: {' '.join(value.splitlines()[-4:])}"
        return value

    def _start(self) -> "subprocess.Popen[bytes]":
        settings = {"PYTHONPATH": str(self._tree), "RECORDKIT_CACHE": str(self._scratch / "cache")}
        with open(self._scratch / "errors.txt", "ab") as errors:
            return subprocess.Popen(
                [sys.executable, __file__, "--serve", self._tree],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=self._scratch,
                env=os.environ | settings,
            )

    def close(self) -> int | None:
        """End the process, and return its exit status. The next call starts another."""
        process, self._process = self._process, None
        if process:
            process.communicate()
        return process and process.returncode


def check_out(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit, "recordkit"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(
            f"Cannot check out {commit}. In a shallow clone, run `git fetch --unshallow` first."
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def expect_same(what: str, expected: Any, found: Any) -> None:
    """Fail with the first place where two nested values differ."""
    if expected == found:
        return
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in expected | found:
            expect_same(f"{what}, {key}", expected.get(key), found.get(key))
    if isinstance(expected, list) and isinstance(found, list):
        for number, pair in enumerate(itertools.zip_longest(expected, found)):
            expect_same(f"{what}, item {number}", *pair)
    raise AssertionError(f"{what}: {expected!r:.200} became {found!r:.200}")


def without_gains(old: Any, new: Any, may_gain: bool = False) -> Any:
    """Return a new manifest less its checksums of itself, and what `options` and `notes` gained."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [without_gains(*pair, may_gain) for pair in zip(old, new, strict=True)]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {
        key: without_gains(old.get(key), value, may_gain or key in ("options", "notes"))
        for key, value in new.items()
        if key in old or not (may_gain or key == "notes")
    }


def manifest(folder: Path) -> dict[str, Any]:
    content = json.loads((folder / "manifest.json").read_bytes())
    for part in content, *content.get("versions", ()):
        part.pop("crc32c", None)
    return content


def expect_same_files(old: Path, new: Path) -> None:
    before, after = (
        {
            file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:12]
            for file in folder.iterdir()
            if file.name not in ("manifest.json", "recipe.json")
        }
        for folder in (old, new)
    )
    expect_same("files", before, after)
    expect_same("manifest", manifest(old), without_gains(manifest(old), manifest(new)))


def all_records(dataset: dict[str, list[str]]) -> list[str]:
    return sorted(itertools.chain(*dataset.values()))


class Checks:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._numbers = scratch, itertools.count()
        self.first, self.last = (
            Release(name, check_out(commit, scratch / name), scratch)
            for name, commit in COMMITS.items()
        )
        self.now = Release("the present code", ROOT, scratch)
        self.inputs = {part: scratch / "inputs" / part for part in PARTS}
        for part, folder in self.inputs.items():
            folder.mkdir(parents=True)
            for write in write_arrays, write_tables, write_tfrecord, write_images:
                write(folder, part)

    def close(self) -> None:
        for release in self.first, self.last, self.now:
            release.close()

    def all(self) -> Iterator[Check]:
        for group in (
            self.bytes,
            self.real_bytes,
            self.exchanges,
            self.kills,
            self.orders,
            self.runs,
        ):
            yield from group()

    def _new_path(self) -> Path:
        return self._scratch / f"out-{next(self._numbers)}"

    def _made(self, release: Release, case: Case, inputs: object = None, **options: object) -> Path:
        release(convert, case, inputs or self.inputs["first"], out := self._new_path(), **options)
        return out

    def _grown(
        self, release: Release, case: Case, folder: Path, part: str = "more", **options: object
    ) -> Path:
        """Return a copy of a dataset, with an append."""
        copy = shutil.copytree(folder, self._new_path())
        release(convert, case, self.inputs[part], copy, **(options or {"append": True}))
        return copy

    def _read_alike(self, release: Release, folder: Path) -> dict[str, list[str]]:
        expect_same("values", values := release(read, folder), self.now(read, folder))
        if release is self.last:
            expect_same("tables", release(read_versions, folder), self.now(read_versions, folder))
        return values

    # The same inputs give the same files.

    def bytes(self) -> Iterator[Check]:
        for case in CASES:
            for way, options in ways_to_convert(case).items():
                yield f"bytes: {case.name}, {way}", partial(self._same_bytes, case, options)
            if case.name not in ("mnist", "stego", "labelled images"):  # These take no NAME=PATH.
                yield f"bytes: {case.name}, given splits", partial(self._same_given_splits, case)
            if case.words and case.words.startswith(("images", "stego")):
                yield f"bytes: {case.name}, update", partial(self._same_update, case)

    def _same_bytes(self, case: Case, options: dict[str, object]) -> None:
        """Compare conversions, and then appends, also by each release to the other's dataset."""
        old, new = (self._made(release, case, **options) for release in (self.last, self.now))
        expect_same_files(old, new)
        expected = self._grown(self.last, case, old)
        expect_same_files(expected, self._grown(self.last, case, new))
        for found in (self._grown(self.now, case, folder) for folder in (old, new)):
            if "stratify" in options:  # Which split a new record goes to may differ.
                values = (all_records(self.last(read, folder)) for folder in (expected, found))
                expect_same("records", *values)
            else:
                expect_same_files(expected, found)

    def _same_given_splits(self, case: Case) -> None:
        given = {"train": self.inputs["first"], "test": self.inputs["test"]}
        old, new = (self._made(release, case, given) for release in (self.last, self.now))
        expect_same_files(old, new)
        for release, folder in (self.last, old), (self.now, new):
            release(convert, case, {"train": self.inputs["more"]}, folder, append=True)
        expect_same_files(old, new)

    def _same_update(self, case: Case) -> None:
        inputs = shutil.copytree(self.inputs["first"], self._new_path())
        old, new = (self._made(release, case, inputs, **SPLIT) for release in (self.last, self.now))
        labels = (inputs / "labels.csv").read_text()
        shutil.copytree(self.inputs["more"], inputs, dirs_exist_ok=True)
        with open(inputs / "labels.csv", "a") as file:
            file.write(labels.partition("\n")[2])
        for release, folder in (self.last, old), (self.now, new):
            release(convert, case, inputs, folder, update=True)
        expect_same_files(old, new)

    def real_bytes(self) -> Iterator[Check]:
        data = ROOT.parent / "shared/data"
        for pattern, words, fields in REAL_FILES:
            for path in sorted(p for p in data.glob(pattern) if p.name not in MISREAD):
                case = Case(words.replace("{}", str(path.relative_to(data))), words, *fields or ())
                for way, options in (ways_to_convert(case) if fields else {"defaults": {}}).items():
                    check = partial(self._same_real_bytes, case, path, options)
                    yield f"real bytes: {case.name}, {way}", check

    def _same_real_bytes(self, case: Case, path: Path, options: dict[str, object]) -> str | None:
        try:
            old = self._made(self.last, case, path, **options)
        except RefusedError as error:
            return f"nothing to compare, since {error!s:.100}"
        expect_same_files(old, self._made(self.now, case, path, **options))
        return None

    # What one release writes, another reads and adds to.

    def exchanges(self) -> Iterator[Check]:
        for case in CASES:
            if case.in_first_release:
                yield f"dataset of 0.2.0: {case.name}", partial(self._opens, self.first, case)
            yield f"dataset of 0.4.0: {case.name}", partial(self._opens, self.last, case)
            yield f"0.4.0 reads ours: {case.name}", partial(self._is_opened, case)
        yield "cached index and pickle of 0.4.0: a foreign file", self._keeps_index

    def _keeps_index(self) -> None:
        def cached() -> dict[Path, int]:
            return {file: file.stat().st_mtime_ns for file in self._scratch.glob("cache/*.index")}

        copy = shutil.copy(self.inputs["first"] / "a.tfrecord", f"{self._new_path()}.tfrecord")
        pickled = self.last(pickle_foreign, copy)
        before = cached()
        assert before, "No index was cached."
        expect_same("values", self.last(read_pickle, pickled), self.now(read_pickle, pickled))
        expect_same("cached indexes", before, cached())

    def _opens(self, release: Release, case: Case) -> None:
        before = self._read_alike(release, old := self._made(release, case, **SPLIT))
        after = self._read_alike(self.last, grown := self._grown(self.now, case, old))
        for split, records in before.items():
            expect_same(f"{split} after an append", records, after[split][: len(records)])
        expect_same_files(self._grown(self.last, case, old), grown)

    def _is_opened(self, case: Case) -> None:
        options = SPLIT | ({"group_by": case.group} if case.group else {})
        self._read_alike(self.last, made := self._made(self.now, case, **options))
        whole = self._read_alike(self.last, grown := self._grown(self.now, case, made))
        shard = min(grown.glob("train-*.tfrecord"))
        shard.write_bytes(shard.read_bytes()[:-1])
        self.now(repair, grown, repaired := self._new_path())
        kept = all_records(self._read_alike(self.last, repaired))
        expect_same("records after a repair", len(all_records(whole)) - 1, len(kept))
        assert set(kept) <= set(all_records(whole)), "A repair changed a record."
        added = all_records(
            self._read_alike(self.last, self._grown(self.last, case, repaired, "test"))
        )
        assert set(kept) < set(added), "An append to a repaired dataset lost a record."

    # What a release began, the present code finishes.

    def kills(self) -> Iterator[Check]:
        moments = "writing", "committing"
        for name, moment in itertools.product(("columns", "csv", "arrays"), moments):
            check = partial(self._resumes, self.first, BY_NAME[name], moment, False)
            yield f"0.2.0 killed while {moment}: {name}", check
        for number, case in enumerate(CASES):
            # A kill takes a new process, so only the first few cases get every kind.
            for moment, appends in itertools.product(moments[: 1 + (number < 4)], (False, True)):
                name = f"0.4.0 killed while {moment}{' an append' * appends}: {case.name}"
                yield name, partial(self._resumes, self.last, case, moment, appends)

    def _resumes(self, release: Release, case: Case, moment: str, appends: bool) -> str | None:
        options = {"shards": 6} | ({"append": True} if appends else {"split": SPLIT["split"]})
        inputs, out, whole = (
            self.inputs["more" if appends else "first"],
            *(self._new_path() for _ in "ab"),
        )
        if appends:
            shutil.copytree(self._made(release, case, **SPLIT), out)
            shutil.copytree(out, whole)
        release(convert, case, inputs, whole, **options)
        try:
            release(convert_and_die, moment, case, inputs, out, **options)
        except ChildProcessError as error:
            expect_same("exit status", KILLED, error.args[0])
        else:
            release.close()
            raise AssertionError("It finished before it could be killed.")
        staged = {file.stat().st_mtime_ns for file in out.glob(".recordkit/*.tfrecord")}
        try:
            self.now(convert, case, inputs, out, resume=True, **options)
        except RefusedError as error:
            # Release 0.2.0 had other fingerprints for files.
            if release is self.first and case.words and "source has changed" in str(error):
                return "refused, as is known"
            raise
        expect_same_files(whole, out)
        used = staged & {file.stat().st_mtime_ns for file in out.glob("*.tfrecord")}
        assert used, "None of the finished shards was used."
        return None

    # Seeds, states and pickles.

    def orders(self) -> Iterator[Check]:
        views = [
            "split",
            "slice",
            "select",
            "filter",
            "fold",
            "balance",
            "concat",
            "mix",
            "balanced mix",
        ]
        stores = {
            "fixed": ("columns", {}),
            "text": ("records", {}),
            "gzip": ("columns", {"compression": "gzip"}),
        }
        for release, (store, (case, options)) in itertools.product(
            (self.first, self.last), stores.items()
        ):
            made = cache(partial(self._made, release, BY_NAME[case], **SPLIT, **options))
            shuffles = [False, True] + ["stream"] * (release is self.last and store != "gzip")
            for name, shuffle in itertools.product(
                views if release is self.last else views[:2], shuffles
            ):
                check = partial(self._same_order, release, made, name, shuffle)
                yield (
                    f"order and state of {release.name}: {store}, {name}, shuffle={shuffle}",
                    check,
                )
        for name, way in itertools.product(
            ("images", "photos"),
            ("image_size", "padded crops", "resized crops", "resized and padded"),
        ):
            check = self._near_pixels if "resized" in way else self._same_result
            yield f"pixels: {name}, {way}", partial(check, BY_NAME[name], pixels, way)

    def _same_order(
        self, release: Release, made: Callable[[], Path], *reading: object
    ) -> str | None:
        arguments = made(), *reading
        try:
            expected = release(orders, *arguments)
        except RefusedError:
            # Release 0.4.0 cannot read a row of mixed size twice in a block. In so small a dataset,
            # the order does not depend on the sizes.
            fixed = self._made(release, BY_NAME["columns"], **SPLIT)
            expect_same("order", release(orders, fixed, *reading), self.now(orders, *arguments))
            return f"{release.name} cannot read it, so its order is that of records of one size"
        expect_same("order", expected, self.now(orders, *arguments))
        state, pickled = release(save_state, *arguments)
        expected = release(resume, *arguments, state)
        expect_same("after its state", expected, self.now(resume, *arguments, state))
        ours, _ = self.now(save_state, *arguments)
        expect_same("after our state", expected, release(resume, *arguments, ours))
        if release is self.last:
            expect_same("from its pickle", expected, self.now(resume, *arguments, state, pickled))
        return None

    def _same_result(self, case: Case, function: Callable[..., object], way: str) -> None:
        folder = self._made(self.last, case, **SPLIT)
        expect_same("batches", self.last(function, folder, way), self.now(function, folder, way))

    def _near_pixels(self, case: Case, function: Callable[..., object], way: str) -> str:
        """Steps that resize promise the same draws, and pixels within a grey level on average."""
        folder = self._made(self.last, case, **SPLIT)
        old, new = (np.concatenate(each(function, folder, way)) for each in (self.last, self.now))
        worst = np.abs(old.astype(int) - new).mean((1, 2, 3)).max()
        assert worst < 1, f"An image differs by {worst:.2f} grey levels on average."
        return f"within {worst:.3f} grey levels"

    # These come last, since they load TensorFlow.

    def runs(self) -> Iterator[Check]:
        for engine in "indexed", "graph":
            check = partial(self._same_result, BY_NAME["columns"], framework_order, engine)
            yield f"order of TensorFlow's {engine} engine", check
        for release in self.first, self.last:
            yield f"training run of {release.name}", partial(self._trains_on, release)

    def _trains_on(self, release: Release) -> None:
        case, run = (
            Case("table", "csv {}/a.csv --label kind --features width,length"),
            self._new_path(),
        )
        dataset = self._made(release, case, **SPLIT)
        release(command, "train", dataset, "-o", run, "--x", "features", "--max-steps", 4)
        before, after = (
            json.loads(each(command, "evaluate", run, "--json")) for each in (release, self.now)
        )
        expect_same("confusion", before["confusion"], after["confusion"])
        assert np.isclose(before["loss"], after["loss"]), (
            f"The loss {before['loss']} became {after['loss']}."
        )
        self.now(convert, case, self.inputs["more"], dataset, append=True)
        result = self.now(
            command, "train", dataset, "-o", run, "--resume", "--max-steps", 8, "--json"
        )
        expect_same("steps", 8, json.loads(result)["steps"])


def ways_to_convert(case: Case) -> dict[str, dict[str, object]]:
    ways = {"defaults": {}, "gzip": SPLIT | {"compression": "gzip"}}
    ways |= {"stratified": SPLIT | {"stratify": case.label}} if case.label else {}
    return ways | ({"grouped": SPLIT | {"group_by": case.group}} if case.group else {})


def main(words: list[str]) -> int:
    passed, failed = 0, 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(Checks(Path(scratch).resolve())) as checks,
    ):
        for name, check in checks.all():
            if words and not any(word in name for word in words):
                continue
            try:
                verdict, remark = "ok", check()
                passed += 1
            except ChildProcessError as error:
                last = Path(scratch, "errors.txt").read_text(errors="replace")[-200:]
                verdict, remark = "FAILED", f"A process ended with status {error}: {last}"
                failed += 1
            except (AssertionError, RefusedError) as error:
                verdict, remark = "FAILED", str(error)
                failed += 1
            remark = f": {' '.join(remark.split()):.600}" if remark else ""
            print(f"{verdict:<7}{name}{remark}", flush=True)
    print(f"{passed} checks passed, and {failed} failed.")
    return int(failed > 0 or not passed)


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(sys.argv[1:]))
