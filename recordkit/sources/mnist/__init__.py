"""MNIST and its relatives: IDX files, or Keras's mnist.npz."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from recordkit.account import Account, left_out, total, used
from recordkit.columns import Batch, Ints
from recordkit.dataset.split_names import DEFAULT_SHARES, in_usual_order, without_split, words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.schema import Field, Schema
from recordkit.sources.arrays.npy import Unusable, read_npz
from recordkit.sources.arrays.tables import TableSource
from recordkit.sources.mnist.idx import read_idx
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.traits import split_ranges
from recordkit.storage.finding import is_hidden, why_passed_over
from recordkit.storage.paths import (
    Location,
    PathLike,
    in_order,
    location,
    locations,
    reading,
    walk_files,
)
from recordkit.storage.tables import ChainedTable, MemoryTable, Table

_NAME = re.compile(
    r"(?P<collection>.*?)[-_.]?(?P<split>train(?:ing)?|t10k|test|val(?:id(?:ation)?)?)[-_.](?P<part>images|labels)"
    r"(?:[-_.]idx\d(?:[-_.]\w+)?)?(?:\.gz)?",
    re.IGNORECASE,
)
_PARTS = ("images", "labels")
_LETTERS = {"x": "images", "y": "labels"} | {part: part for part in _PARTS}
_Parts = dict[tuple[str, str], tuple[str, Table]]  # By split and part: where it is, and its values.


class Mnist(PathSource):
    """The fields `image` and `label`, from a folder of IDX files or from Keras's mnist.npz.

    Where a folder holds several collections, as EMNIST's does, add the start of the files' names
    to the path: `gzip/emnist-letters`. Unless told otherwise, a conversion takes a stratified
    tenth of the training images as `eval`, and keeps `test` as it is.
    """

    def __init__(self, path: PathLike | Mapping[str, PathLike]) -> None:
        self._begin(Arguments.of(locals(), "path"))

    def _open(self, path: PathLike | Mapping[str, PathLike]) -> None:
        inputs, parts = _read_given(path) if isinstance(path, Mapping) else _read(location(path))
        splits = _check_parts(parts)
        image, label = (ChainedTable([parts[s, part][1] for s in splits]) for part in _PARTS)
        classes = label.row_bytes == label.dtype.itemsize and label.dtype.kind in "iu"
        self._arrays = TableSource(
            {"image": image, "label": label}, (), "label" if classes else None
        )
        fields = dict(self._arrays.schema)
        if len(image.shape) in (3, 4):
            fields["image"] = Field(image.dtype, image.shape[1:], encoding="pixels")
        if classes:
            fields["label"] = Field("int64", classes=fields["label"].classes)
        self.schema = Schema(fields)
        transposed = any(file.name.lower().startswith("emnist") for file in inputs)
        self._traits = replace(
            self._arrays._traits,
            inputs=[str(file) for file in inputs],
            account=_account(path, inputs, parts),
            splits=splits,
            origins={split: parts[split, "images"][0] for split in splits},
            default_split=DEFAULT_SHARES if splits.keys() - {"test"} == {"train"} else None,
            default_stratify="label" if classes else None,
            notes=["EMNIST's files hold the images transposed, and so do the shards."] * transposed,
        )

    def __len__(self) -> int:
        return len(self._arrays)

    def take(self, rows: Ints) -> Batch:
        return self._values("image", rows) | self._values("label", rows)

    def fingerprint(self) -> str:
        return self._arrays.fingerprint()

    def _values(self, name: str, rows: Ints) -> Batch:
        column = self._arrays._values(name, rows)[name]
        return {name: column.astype(self.schema[name].dtype, copy=False)}


def _account(
    path: PathLike | Mapping[str, PathLike], inputs: list[Location], parts: _Parts
) -> Account:
    """Return the files that are read, and the others in the folders that were given."""
    names = {name for name, _ in parts.values()}
    archives = [f for f in dict.fromkeys(inputs) if any(n.startswith(f"{f}: ") for n in names)]
    read = {str(file) for file in inputs if str(file) in names or file in archives}
    arrays = [f"{file}: {name}" for file in archives for name in read_npz(file)]
    roots = [
        r
        for each in (path.values() if isinstance(path, Mapping) else [path])
        for r in locations(each)
    ]
    beside = {str(file): file.name for file in inputs}
    for root in roots:
        if root.is_dir():
            beside |= {str(file): name for name, file in walk_files(root, is_hidden)}
    passed = defaultdict[str, list[str]](list)
    for file, name in sorted(beside.items()):
        if file not in read:
            is_idx = _NAME.fullmatch(name.rpartition("/")[2])
            kind = "of another copy or collection" if is_idx else "of another kind"
            passed[why_passed_over(name) or kind].append(file)
    account = used("file", len(read)) + total(left_out("file", *each) for each in passed.items())
    return account + left_out(
        "array", "besides images and labels", [a for a in arrays if a not in names]
    )


def _read(given: Location) -> tuple[list[Location], _Parts]:
    if given.is_dir() and [p.name[-4:] for p in given.iterdir()] == [".npz"]:
        (given,) = given.iterdir()
    if given.is_file() and not _NAME.fullmatch(given.name):
        return [given], _from_npz(given)
    files = _find_files(given)
    parts = {key: (str(file), read_idx(file)) for key, file in files.items()}
    if any(
        part == "labels" and table.shape[1:] == (8,) and table.dtype == ">i4"
        for (_, part), (_, table) in parts.items()
    ):
        for key in (key for key in parts if key[1] == "labels"):
            # QMNIST has eight numbers for each image. The first is its class.
            name, table = parts[key]
            values = table.take(np.arange(len(table))).reshape(len(table), -1)
            parts[key] = name, MemoryTable(values[:, 0].astype(np.int64))
    return list(files.values()), parts


def _read_given(paths: Mapping[str, PathLike]) -> tuple[list[Location], _Parts]:
    """Of a path that has several splits, take the one that its name or the given split says."""
    inputs, parts = [], _Parts()
    for split, path in paths.items():
        (given,) = locations(path)
        files, found = _read(given)
        own = list(dict.fromkeys(name for name, _ in found))
        meant = own if len(own) == 1 else words_in(f"{given.name * given.is_file()} {split}")
        if not set(meant[:1]) & set(own):
            raise OptionError(f"{given} holds {' and '.join(own)}. Name the images of one of them.")
        inputs += files
        parts |= {(check_split_name(split), p): v for (s, p), v in found.items() if s == meant[0]}
    if len({name for name, _ in parts.values()}) < len(parts):
        raise OptionError("The same images are given for two splits. Give each its own.")
    return inputs, parts


def _from_npz(path: Location) -> _Parts:
    tables, parts = read_npz(path), {}
    for name, table in tables.items():
        if (words := words_in(name)) and (part := _LETTERS.get(without_split(name).lower())):
            if isinstance(table, Unusable):
                raise InputError(table.reason)
            parts[words[0], part] = f"{path}: {name}", table
    if not parts:
        raise InputError(
            f"{path} holds {', '.join(tables)}, not x_train, y_train, x_test and y_test. "
            "Use `convert arrays` for other arrays."
        )
    return parts


def _find_files(given: Location) -> dict[tuple[str, str], Location]:
    folder, wanted = (given, None) if given.is_dir() else (given.parent, given.name)
    if wanted and (match := _NAME.fullmatch(wanted)) and given.exists():
        wanted = match["collection"]
    collections: dict[str, dict[tuple[str, str], Location]] = defaultdict(dict)
    # torchvision keeps the files in raw/, and some archives put each in a folder of its own name.
    with reading(folder):
        near = folder.glob("*/*") if wanted is None else ()
        nested = [p for p in near if p.parent.name == "raw" or _NAME.fullmatch(p.parent.name)]
        for path in in_order(folder.glob("*")) + in_order(nested):
            match = _NAME.fullmatch(path.name)
            if match and path.is_file() and not path.name.startswith("."):
                split = words_in(match["split"])[0]
                collections[match["collection"]].setdefault((split, match["part"].lower()), path)
    if wanted is not None:
        if wanted not in collections:
            raise InputError(f"{given}: no such file or folder. Check the path.")
        return collections[wanted]
    if not collections:
        raise InputError(
            f"{folder} has no IDX files. Expected names such as train-images-idx3-ubyte and "
            "train-labels-idx1-ubyte, with or without .gz."
        )
    if len(collections) > 1:
        names = ", ".join(str(next(iter(files.values()))) for files in collections.values())
        raise InputError(f"{folder} holds several collections. Give one of these instead: {names}.")
    return next(iter(collections.values()))


def _check_parts(parts: _Parts) -> dict[str, range]:
    counts = {}
    for split in in_usual_order(split for split, _ in parts):
        found = [parts[split, part] for part in _PARTS if (split, part) in parts]
        if len(found) == 1:
            missing = "labels" if (split, "images") in parts else "images"
            raise InputError(f"{found[0][0]} has no {split} {missing} beside it. Add them.")
        (images_name, images), (labels_name, labels) = found
        if len(images.shape) < 2 or len(labels.shape) > 2:
            raise InputError(
                f"{images_name} has the shape {images.shape}, and {labels_name} has "
                f"{labels.shape}. Check that images and labels have not been swapped."
            )
        if len(images) != len(labels):
            raise InputError(
                f"{images_name} has {len(images):,} images, and {labels_name} has "
                f"{len(labels):,} labels. They do not belong together."
            )
        counts[split] = len(images)
    for (split, other), part in product(pairwise(counts), _PARTS):
        (a, first), (b, second) = parts[split, part], parts[other, part]
        if (first.shape[1:], first.dtype.name) != (second.shape[1:], second.dtype.name):
            raise InputError(
                f"{a} has rows of {first.dtype.name} {first.shape[1:]}, and {b} of "
                f"{second.dtype.name} {second.shape[1:]}. They do not belong together."
            )
    return split_ranges(counts)
