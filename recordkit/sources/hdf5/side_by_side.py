"""Files that hold different datasets of the same records, as train_x.h5 and train_y.h5 do."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import combinations
from pathlib import PurePosixPath

from recordkit.errors import InputError
from recordkit.sources.arrays.npy import Unusable
from recordkit.sources.hdf5.datasets import Found, Hdf5Table
from recordkit.storage.input_file import InputFile
from recordkit.storage.tables import Table
from recordkit.text import some

Files = Mapping[InputFile, Mapping[str, Found | str]]

_ROLE = re.compile(r"(?i)(?<![a-z])([xy]|(image|input|feature|label|target|mask)s?)(?![a-z])")


def named_by_file(files: Files) -> Files:
    """Where x.h5 and y.h5 both call their one dataset `data`, name each for its file."""
    if len({tuple(datasets) for datasets in files.values()}) > 1:
        return files
    found = {file: [match[0] for match in _ROLE.finditer(_stem(file))] for file in files}
    shared = set.intersection(*map(set, found.values()))
    roles = {file: [role for role in own if role not in shared] for file, own in found.items()}
    if any(len(roles[file]) != 1 or len(files[file]) != 1 for file in files):
        return files
    return {file: dict(zip(roles[file], files[file].values(), strict=True)) for file in files}


def joined(files: Files, is_kept: Callable[[str], bool]) -> tuple[dict[str, Table], list[str]]:
    """Join the datasets of each name end to end. Return them, and notes.

    Files with no kept dataset in common lie side by side. Any others must hold the same ones.
    """
    sides: dict[frozenset[str], list[InputFile]] = defaultdict(list)
    for file, datasets in files.items():
        sides[frozenset(filter(is_kept, datasets))].append(file)
    apart = all(one.isdisjoint(other) for one, other in combinations(sides, 2))
    # A file with none of the kept datasets is a part that lacks them, if it is like the others.
    unused = sides.pop(frozenset(), [])
    beside = {name for own in sides.values() for name in files[own[0]]}
    apart &= all(beside.isdisjoint(files[file]) for file in unused)
    # Files whose names differ only in their numbers are parts, whatever they hold.
    apart &= len({re.sub(r"\d+", "", own[0].path) for own in sides.values()}) == len(sides)
    tables = {}
    for name in dict.fromkeys(name for datasets in files.values() for name in datasets):
        own = [file for file in files if name in files[file] or not apart]
        tables[name] = _end_to_end(name, {file: files[file] for file in own})
    if not apart or len(sides) < 2:
        return tables, []
    first, *others = sides.items()
    for other in others:
        _check_parts(files, first, other)
    shown = "; ".join(some([_stem(file) for file in own], 2) for own in sides.values())
    return tables, [f"These files lie side by side, row for row: {shown}."]


def _stem(file: InputFile) -> str:
    return PurePosixPath(file.path).stem


def _end_to_end(name: str, files: Files) -> Table:
    parts: list[Found] = []
    for file, datasets in files.items():
        part = datasets.get(name, "is not there, and is in other files")
        if isinstance(part, Found) and not (part.shape and all(part.shape)):
            part = "has no rows"
        if parts and not isinstance(part, str) and part.kind != parts[0].kind:
            part = f"is {part.kind}, and in {parts[0].file.path} it is {parts[0].kind}"
        if isinstance(part, str):
            return Unusable(f"{file.path}: {name!r} {part}.")
        parts.append(part)
    return Hdf5Table(parts)


def _check_parts(files: Files, *sides: tuple[frozenset[str], list[InputFile]]) -> None:
    """Refuse parts that do not pair up, since their rows would be matched wrongly."""

    def outline(names: frozenset[str], file: InputFile) -> tuple[list[int], tuple[int, ...]]:
        numbers = [*map(int, re.findall("[0-9]+", _stem(file)))]
        return numbers, getattr(files[file][min(names)], "shape", ())[:1]

    one, other = ([outline(names, file) for file in own] for names, own in sides)
    # One whole file fits any parts that come in the order of their numbers.
    is_whole = 1 in (len(one), len(other)) and all(each == sorted(each) for each in (one, other))
    if one != other and not is_whole:
        listed = " and ".join(some([_stem(file) for file in own], 4) for _, own in sides)
        raise InputError(
            f"{sides[0][1][0].path}: the parts {listed} hold different datasets, and do not pair up "
            "by their numbers and rows. Give each part its partner, or name the files in their order."
        )
