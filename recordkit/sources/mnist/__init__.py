"""MNIST and its relatives: IDX files, or Keras's mnist.npz."""

import re
from collections import defaultdict
from dataclasses import replace

from recordkit.columns import Batch, Ints
from recordkit.dataset.split_names import DEFAULT_SHARES
from recordkit.errors import InputError
from recordkit.schema import Field, Schema
from recordkit.sources.arrays import Arrays
from recordkit.sources.arrays.npy import read_npz
from recordkit.sources.mnist.idx import read_idx
from recordkit.sources.source import Source, split_ranges
from recordkit.storage.paths import Location, PathLike, in_order, location, reading
from recordkit.storage.tables import ChainedTable, Table

_NAME = re.compile(
    r"(?P<collection>.*?)[-_.]?(?P<split>train|t10k|test)[-_.](?P<part>images|labels)"
    r"(?:[-_.]idx\d(?:[-_.]\w+)?)?(?:\.gz)?",
    re.IGNORECASE,
)
_PARTS = ("images", "labels")


class Mnist(Source):
    """The fields `image` and `label`, from a folder of IDX files or from Keras's mnist.npz.

    Where a folder holds several collections, as EMNIST's does, add the start of the files' names
    to the path: `gzip/emnist-letters`. Unless told otherwise, a conversion takes a stratified
    tenth of the training images as `eval`, and keeps `test` as it is.
    """

    def __init__(self, path: PathLike) -> None:
        given = location(path)
        if given.is_dir() and [p.name[-4:] for p in given.iterdir()] == [".npz"]:
            (given,) = given.iterdir()
        if given.is_file() and not _NAME.fullmatch(given.name):
            inputs, parts = [given], _from_npz(given)
        else:
            files = _find_files(given)
            inputs = list(files.values())
            parts = {key: (str(file), read_idx(file)) for key, file in files.items()}
        splits = _check_parts(parts)
        image, label = (ChainedTable([parts[s, part][1] for s in splits]) for part in _PARTS)
        classes = label.row_bytes == label.dtype.itemsize and label.dtype.kind in "iu"
        self._arrays = Arrays({"image": image, "label": label}, label="label" if classes else None)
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
            splits=splits,
            default_split=DEFAULT_SHARES if "train" in splits else None,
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


def _from_npz(path: Location) -> dict[tuple[str, str], tuple[str, Table]]:
    tables = read_npz(path)
    keys = {
        (split, part): f"{letter}_{split}"
        for split in ("train", "test")
        for part, letter in zip(_PARTS, "xy", strict=True)
    }
    if not any(key in tables for key in keys.values()):
        raise InputError(
            f"{path} holds {', '.join(tables)}, not x_train, y_train, x_test and y_test. "
            "Use `convert arrays` for other arrays."
        )
    return {part: (f"{path}: {key}", tables[key]) for part, key in keys.items() if key in tables}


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
                split = "train" if match["split"].lower() == "train" else "test"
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


def _check_parts(parts: dict[tuple[str, str], tuple[str, Table]]) -> dict[str, range]:
    counts = {}
    for split in ("train", "test"):
        found = [parts[split, part] for part in _PARTS if (split, part) in parts]
        if len(found) == 1:
            missing = "labels" if (split, "images") in parts else "images"
            raise InputError(f"{found[0][0]} has no {split} {missing} beside it. Add them.")
        if not found:
            continue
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
    for part in _PARTS if len(counts) == 2 else ():
        (a, first), (b, second) = parts["train", part], parts["test", part]
        if (first.shape[1:], first.dtype.name) != (second.shape[1:], second.dtype.name):
            raise InputError(
                f"{a} has rows of {first.dtype.name} {first.shape[1:]}, and {b} of "
                f"{second.dtype.name} {second.shape[1:]}. They do not belong together."
            )
    return split_ranges(counts)
