"""HDF5 files, whose datasets are arrays."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from recordkit.account import left_out
from recordkit.dataset.split_names import splits_of_fields, without_split
from recordkit.errors import InputError
from recordkit.sources.arrays import Arrays, BySplit
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.hdf5.datasets import Contents, Found, contents_of, flush_open_files
from recordkit.sources.hdf5.groups import Reading, choose_reading, groups_like, lies_in, names_one
from recordkit.sources.hdf5.side_by_side import joined, named_by_file
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.selection import Names, listed_names
from recordkit.sources.traits import Traits
from recordkit.storage.input_file import InputFile
from recordkit.text import some

MAX_FIELDS = 10_000

_LINKS = "to other datasets, groups or files"
_HDF5 = re.compile(r"(?i).*\.(h5|hdf5|hdf|he5)$")


@dataclass(frozen=True)
class _Options:
    label: str | None
    fields: list[str]
    drop: list[str]
    rename: dict[str, str]

    def spelled(self, split: str) -> "_Options":
        return _Options(
            self.label and _spelled(self.label, split),
            [_spelled(name, split) for name in self.fields],
            [_spelled(name, split) for name in self.drop],
            {_spelled(old, split): new for old, new in self.rename.items()},
        )

    def keeps(self, name: str) -> bool:
        names = {name, without_split(name), self.rename.get(name, name)}
        is_picked = not self.fields or self.label in names or names_one(self.fields, names)
        return is_picked and not names_one(self.drop, names)


class Hdf5(Arrays, PathSource):
    """A field for each dataset of HDF5 files; row `i` of every dataset makes record `i`.

    Groups, and the members of a compound type, give dotted names. Names such as `train/x` and `x_test`
    give splits. Files with different datasets lie side by side. A file with a group for each sample
    gives a record for each group. `label` names a class field. `fields` and `drop` pick datasets by
    name or pattern, and `rename` maps old names to new ones. It needs h5py.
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
        flush_open_files()
        contents = cache(contents_of)
        given, faults = _split_files(files, contents), []
        opened: dict[InputFile, str] = {}  # With its split.
        for file, split in zip(given.files, given.splits, strict=True):
            try:
                contents(file)
                opened[file] = split
            except InputError as error:
                faults.append(str(error))
        if not opened:
            raise InputError(some(faults, 5, "\n"))
        options = _Options(label, listed_names(fields), listed_names(drop), dict(rename or {}))
        options = options.spelled("")
        named = [*options.rename, *filter(None, [options.label])]
        readings = {f: choose_reading(f, contents(f), options.fields, named) for f in opened}
        own = given.describe(Traits(), [0] * len(given.files))
        if any(reading.samples for reading in readings.values()):
            found = self._of_groups(opened, contents, readings, options)
        else:
            found = self._of_rows(opened, contents, dict(own.origins), options)
        links = [name for file in opened for name in contents(file).unfollowed]
        attributes = [name for file in opened for name in contents(file).attributes]
        passed = left_out("link", _LINKS, links)
        passed += left_out("attribute", "of groups and datasets", attributes)
        ours = self._traits
        self._traits = replace(
            ours,
            account=own.account + ours.account + found.account + passed,
            inputs=own.inputs,
            origins=own.origins or ours.origins,
            doubt=own.doubt or ours.doubt,
            named_for=own.named_for,
            faults=faults,
            remedy="Or pass --on-error skip.",
            notes=[*found.notes, *ours.notes],
            warnings=[*(w for r in readings.values() for w in r.warnings), *ours.warnings],
        )

    def _of_rows(
        self,
        files: Mapping[InputFile, str],
        contents: Callable[[InputFile], Contents],
        origins: dict[str, str],
        options: _Options,
    ) -> Traits:
        found: dict[str, dict[InputFile, dict[str, Found | str]]] = defaultdict(dict)
        named = named_by_file({file: contents(file).datasets for file in files})
        for file, split in files.items():
            if len(datasets := named[file]) > MAX_FIELDS:
                raise InputError(
                    f"{file.path} has over {MAX_FIELDS:,} datasets, the limit unless there is a "
                    "group for each sample."
                )
            found[split][file] = {_spelled(name, split): each for name, each in datasets.items()}
            if len(found[split][file]) < len(datasets):
                raise InputError(f"{file.path} holds splits of its own. Convert it by itself.")
        options = options.spelled(first := next(iter(found)))
        parts = {s: joined(each, options.keeps) for s, each in found.items()}
        tables = {split: own for split, (own, _) in parts.items()}
        Arrays.__init__(self, BySplit(tables, origins) if first else tables[""], **vars(options))
        links = [name for file in files for name in contents(file).links]
        notes = [note for _, own in parts.values() for note in own]
        return Traits(account=left_out("link", _LINKS, links), notes=notes)

    def _of_groups(
        self,
        files: Mapping[InputFile, str],
        contents: Callable[[InputFile], Contents],
        readings: Mapping[InputFile, Reading],
        options: _Options,
    ) -> Traits:
        from recordkit.sources.hdf5.samples import SampleFile, Samples

        pieces, outside = [], list[str]()
        for file, split in files.items():
            everything = contents(file).datasets | contents(file).links
            groups = readings[file].samples or groups_like(everything, readings.values())
            if not groups:
                having = next(f for f, reading in readings.items() if reading.samples)
                raise InputError(
                    f"{having.path} has a group for each sample, and {file.path} does not. "
                    "Convert them separately."
                )
            pieces.append(SampleFile(file, split, groups))
            outside += [_spelled(name, "") for name in everything if not lies_in(name, groups)]
        # --drop may name what lies outside the groups, which is no column of the samples.
        drop = [pattern for pattern in options.drop if not names_one([pattern], outside)]
        members = {member for piece in pieces for own in piece.groups.values() for member in own}
        drop += [p for p in options.drop if p not in drop and names_one([p], members)]
        self._wrap([Samples(pieces, vars(replace(options, drop=drop)))])
        lost = [name for name in outside if options.keeps(name)]
        remedy = "To go without them, name them in --drop."
        account = left_out("dataset", "outside the samples' groups", lost, remedy)
        account += left_out("dataset", "by --fields or --drop", len(outside) - len(lost))
        return Traits(account=account, notes=["Each group is one record."])


def _split_files(files: SplitPaths, contents: Callable[[InputFile], Contents]) -> SplitFiles:
    """Files such as train_a and train_b are sets if they hold the same datasets, and else fields."""
    sets = SplitFiles(files, _HDF5)
    if not sets.doubt and all(split.isalpha() or not split for split in sets.splits):
        return sets
    fields = SplitFiles(files, _HDF5, splits_of_fields)
    with suppress(InputError):  # The caller reports a file that cannot be read.
        named = named_by_file({file: contents(file).datasets for file in fields.files})
        held = {
            (split, frozenset(re.sub(r"\d+(?=.*/)", "", name) for name in named[file]))
            for split, file in zip(fields.splits, fields.files, strict=True)
        }
        return sets if len(held) == len({*fields.splits}) else fields
    return sets


def _spelled(name: str, split: str) -> str:
    """Return a dataset's name with dots. In a file that is one split, it need not say which."""
    name = name.strip("/").replace("/", ".")
    return (without_split(name) or "data") if split else name
