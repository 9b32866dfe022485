"""A record for each group of HDF5 files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recordkit.account import left_out, used
from recordkit.dataset.split_names import in_usual_order, splits_of_tree
from recordkit.errors import InputError
from recordkit.images import png
from recordkit.sources.arrow import _ArrowSource
from recordkit.sources.arrow.parts import BATCH_BYTES, MAX_ROW_BYTES, Part, Wanted
from recordkit.sources.hdf5.datasets import Found, opened_file
from recordkit.sources.hdf5.groups import Groups
from recordkit.sources.stream import Faults
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.input_file import InputFile
from recordkit.text import format_size, some

_MOST_ROWS = 1024


class SampleFile(NamedTuple):
    file: InputFile
    split: str
    groups: Groups


class Samples(_ArrowSource):
    """The groups' paths are the field `name`, or `group` where a dataset has that name."""

    def __init__(self, files: Sequence[SampleFile], options: Mapping[str, Any]) -> None:
        self._choose(options)
        paths = [path for each in files for path in each.groups]
        self._inside = found = splits_of_tree(paths)
        if any(each.split for each in files):
            self._inside = replace(found, of=(), origins={}, doubt="")
        elif found.of and not all(found.of):
            loose = [path for path, split in zip(paths, found.of, strict=True) if not split]
            raise InputError(
                f"{files[0].file.path}: {some(loose, 3)} lies beside the groups of the splits. "
                "Move it into one, or give the file as train=PATH."
            )
        splits, pieces = iter(self._inside.of), defaultdict[tuple[str, InputFile], Groups](dict)
        for file, split, groups in files:
            for path, own in groups.items():
                pieces[next(splits, split), file][path] = own
        order = in_usual_order(split for split, _ in pieces)
        self._pieces = sorted(
            (SampleFile(file, split, groups) for (split, file), groups in pieces.items()),
            key=lambda piece: order.index(piece.split),
        )

    def _doubt(self) -> str:
        return ""

    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        members: dict[str, list[Found]] = defaultdict(list)
        dropped = 0
        for file, _, groups in self._pieces:
            for path, own in groups.items():
                for member, dataset in own.items():
                    if not wanted.column((member,)):
                        dropped += 1
                    elif isinstance(dataset, str):
                        raise _refusal(file, path, member, dataset)
                    else:
                        members[member].append(dataset)
        faults.account += used("dataset", sum(map(len, members.values())))
        faults.account += left_out("dataset", "by --fields or --drop", dropped)
        images = {member for member, datasets in members.items() if _needs_png(member, datasets)}
        key = "group" if "name" in wanted.names else "name"
        features = {member: {"_type": "Image"} for member in images}
        read = partial(_batches, key, [*members], images)
        return [
            Part(piece.file.path, piece.split, partial(read, piece), True, True, key, features)
            for piece in self._pieces
        ]

    def _describe(self) -> Traits:
        sizes: dict[str, int] = defaultdict(int)
        for piece, count in zip(self._pieces, self._passes.counts, strict=True):
            sizes[piece.split] += count
        return replace(
            self._found(),
            splits=split_ranges(sizes),
            origins=self._inside.origins,
            doubt=self._inside.doubt,
        )


def _refusal(file: InputFile, path: str, member: str, problem: str) -> InputError:
    return InputError(f"{file.path}: {path!r} {problem}. Leave it out with --drop {member}.")


def _needs_png(member: str, datasets: Sequence[Found]) -> bool:
    """Say whether only a field of images can hold these. Raise if no field can."""
    first = datasets[0]
    for each in datasets:
        size = int(np.prod(each.shape)) * each.dtype.itemsize
        if _kind(each) != _kind(first):
            problem = f"is {_kind(each)}, and {first.name!r} is {_kind(first)}"
        elif each.dtype.kind == "c" or each.items not in (None, str):
            problem = "holds complex numbers or lists, which a sample's field cannot hold"
        elif size > MAX_ROW_BYTES:
            problem = f"takes {format_size(size)}, and the limit is {format_size(MAX_ROW_BYTES)}"
        else:
            continue
        raise _refusal(each.file, each.name, member, problem)
    other = next((each for each in datasets if each.shape[1:] != first.shape[1:]), None)
    if other and not (
        first.dtype.name in ("uint8", "uint16")
        and {each.shape[2:] for each in datasets} in ({()}, {(1,)}, {(3,)})
        and all(0 not in each.shape for each in datasets)
    ):
        problem = (
            f"has the shape {other.shape}, and {first.name!r} has {first.shape}. Only the first "
            "dimension may vary, except in images of uint8 or uint16 with 1 or 3 channels last"
        )
        raise _refusal(other.file, other.name, member, problem)
    return bool(other)


def _kind(dataset: Found) -> str:
    return f"{'text' if dataset.items is str else dataset.dtype.name} of rank {len(dataset.shape)}"


def _batches(key: str, members: list[str], images: set[str], piece: SampleFile) -> Iterator[Any]:
    import pyarrow as pa

    paths, size = sorted(piece.groups, key=_naturally), 0
    cells: dict[str, list[Any]] = defaultdict(list)
    with opened_file(piece.file) as opened:
        for number, path in enumerate(paths, 1):
            cells[key].append(path)
            for member in members:
                dataset = piece.groups[path].get(member)
                value = _value(opened, dataset, member) if isinstance(dataset, Found) else None
                size += 0 if value is None else value.nbytes
                if member in images and value is not None:
                    value = png.encode(np.atleast_3d(value))
                cells[member].append(value)
            if number % _MOST_ROWS == 0 or number == len(paths) or size > BATCH_BYTES:
                yield pa.record_batch({name: _column(own) for name, own in cells.items()})
                cells, size = defaultdict(list), 0


def _naturally(path: str) -> list[Any]:
    """Sort sample_2 before sample_10."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(re.split(r"([0-9]+)", path))]


def _value(opened: Any, dataset: Found, member: str) -> Any:
    values = opened[dataset.name][...]
    for name in dataset.member:
        values = values[name]
    if dataset.items is None:
        return np.asarray(values, dataset.dtype.newbyteorder("="), "C")
    try:
        return np.array([text.decode() for text in values.flat], object).reshape(values.shape)
    except UnicodeError:
        raise _refusal(dataset.file, dataset.name, member, "is not UTF-8 text") from None


def _column(cells: list[Any]) -> Any:
    import pyarrow as pa

    from recordkit.sources.arrow.arrow_types import from_arrays

    first = next((cell for cell in cells if cell is not None), None)
    return from_arrays(cells) if isinstance(first, np.ndarray) else pa.array(cells)
