"""HDF5 files, whose datasets are arrays."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from recordkit.dataset.split_names import splits_of_fields, without_split
from recordkit.errors import InputError
from recordkit.sources.arrays import Arrays, BySplit
from recordkit.sources.arrays.npy import Unusable
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.hdf5.datasets import Found, Hdf5Table, datasets_in
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.selection import Names, listed_names
from recordkit.sources.traits import Traits
from recordkit.storage.input_file import InputFile
from recordkit.storage.tables import Table
from recordkit.text import some

_HDF5 = re.compile(r"(?i).*\.(h5|hdf5|hdf|he5)$")


class Hdf5(Arrays, PathSource):
    """A field for each dataset of HDF5 files; row `i` of every dataset makes record `i`.

    Groups, and the members of a compound type, give dotted names. Names such as `train/x` and `x_test`
    give splits. `label` names a class field. `fields` and `drop` pick datasets by name or pattern, and
    `rename` maps old names to new ones. It needs h5py.
    """

    def __init__(
        self,
        files: SplitPaths,
        *,
        label: str | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "files"))

    def _open(
        self, files: SplitPaths, label: str | None, fields: Names, drop: Names, rename: Any
    ) -> None:
        given, faults = _split_files(files), []
        found: dict[str, dict[InputFile, dict[str, Found | str]]] = defaultdict(dict)
        for file, split in zip(given.files, given.splits, strict=True):
            try:
                datasets = datasets_in(file)
            except InputError as error:
                faults.append(str(error))
                continue
            found[split][file] = {_spelled(name, split): each for name, each in datasets.items()}
            if len(found[split][file]) < len(datasets):
                raise InputError(f"{file.path} holds splits of its own. Convert it by itself.")
        if not found:
            raise InputError(some(faults, 5, "\n"))
        parts, split = {split: _tables(each) for split, each in found.items()}, next(iter(found))
        own = given.describe(Traits(), [0] * len(given.files))
        Arrays.__init__(
            self,
            BySplit(parts, dict(own.origins)) if split else parts[""],
            label=label and _spelled(label, split),
            fields=[_spelled(name, split) for name in listed_names(fields)],
            drop=[_spelled(name, split) for name in listed_names(drop)],
            rename={_spelled(old, split): new for old, new in (rename or {}).items()},
        )
        self._traits = replace(
            self._traits,
            account=own.account + self._traits.account,
            inputs=own.inputs,
            doubt=own.doubt,
            named_for=own.named_for,
            faults=faults,
            remedy="Or pass --on-error skip.",
        )


def _split_files(files: SplitPaths) -> SplitFiles:
    """Files such as train_a and train_b are sets if they hold the same datasets, and else fields."""
    sets = SplitFiles(files, _HDF5)
    if not sets.doubt and all(split.isalpha() or not split for split in sets.splits):
        return sets
    fields = SplitFiles(files, _HDF5, splits_of_fields)
    with suppress(InputError):  # The caller reports a file that cannot be read.
        pairs = zip(fields.splits, fields.files, strict=True)
        held = {(split, frozenset(datasets_in(file))) for split, file in pairs}
        return sets if len(held) == len({*fields.splits}) else fields
    return sets


def _spelled(name: str, split: str) -> str:
    """Return a dataset's name with dots. In a file that is one split, it need not say which."""
    name = name.strip("/").replace("/", ".")
    return (without_split(name) or "data") if split else name


def _tables(files: Mapping[InputFile, Mapping[str, Found | str]]) -> dict[str, Table]:
    """Join the datasets of each name, end to end."""
    tables: dict[str, Table] = {}
    first = next(iter(files))
    for name in dict.fromkeys(name for datasets in files.values() for name in datasets):
        parts: list[Found] = []
        for file, datasets in files.items():
            part = datasets.get(name, "is not there, and is in other files")
            if parts and not isinstance(part, str) and part.kind != parts[0].kind:
                part = f"is {part.kind}, and in {first.path} it is {parts[0].kind}"
            if isinstance(part, str):
                tables[name] = Unusable(f"{file.path}: {name!r} {part}.")
                break
            parts.append(part)
        else:
            tables[name] = Hdf5Table(parts)
    return tables
