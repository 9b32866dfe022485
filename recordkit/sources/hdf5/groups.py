"""Telling a file with a group for each sample from one whose datasets have a row for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from recordkit.dataset.split_names import without_split, words_in
from recordkit.errors import InputError
from recordkit.sources.hdf5.datasets import Contents, Found
from recordkit.storage.input_file import InputFile
from recordkit.text import some

Groups = dict[str, dict[str, Found | str]]  # By its path, the datasets in each group.

_MANY = 8  # So many groups that are alike are not fields.
_PARTS = re.compile(r"(?i)(fold|part|batch|chunk|shard|split|cam|camera|view|layer)[\W_]*\d+")


@dataclass(frozen=True)
class Reading:
    """With no `samples`, each dataset is a field."""

    samples: Groups
    warnings: Sequence[str] = ()


def choose_reading(
    file: InputFile, contents: Contents, fields: Sequence[str], others: Sequence[str]
) -> Reading:
    """Stop where both readings are likely. `fields` and `others` are the names that options give."""
    groups = _alike_groups(contents.datasets | contents.links)
    if not groups:
        warnings = [] if fields else _about_numbered(file, contents.datasets)
        return Reading(_lone_sample(contents.datasets, fields), warnings)
    members = {member for own in groups.values() for member in own}
    in_full = [f"{path.replace('/', '.')}.{m}" for path, own in groups.items() for m in own]
    if names_one(fields, in_full) or not {*others}.isdisjoint(in_full):
        return Reading({})
    shapes = [d.shape for own in groups.values() for d in own.values() if isinstance(d, Found)]
    rows = {shape[:1] for shape in shapes}
    fits_rows = len(rows) == 1 and () not in rows
    names = [path.rpartition("/")[2] for path in groups]
    if names_one(fields, members) or (len(groups) >= _MANY and not _are_parts(names)):
        return Reading(groups)
    outside = (d for n, d in contents.datasets.items() if not lies_in(n, groups))
    if fits_rows and any(isinstance(d, Found) and d.shape[:1] in rows for d in outside):
        return Reading({})  # As left/image and right/image beside a label for each row.
    if not _are_parts(names) and (_are_numbered(names) or () in rows):
        return Reading(groups)
    first = next(iter(groups)).replace("/", ".")
    doubt = (
        f"{file.path}: the groups {some([*groups], 3)} hold the same datasets. For a record for each "
        f"group, name those: --fields {','.join(sorted(members))}. For a record for each row, name "
        f"the groups: --fields {first}{', or all by --fields ' + repr('*') if fits_rows else ''}."
    )
    if fits_rows and len(groups) == 2 and not _are_parts(names):
        return Reading({}, [f"{doubt} Each row was taken for a record."])
    raise InputError(doubt)


def names_one(patterns: Sequence[str], names: Collection[str]) -> bool:
    return any(fnmatchcase(n, p) or n.startswith(f"{p}.") for p in patterns for n in names)


def lies_in(name: str, groups: Groups) -> bool:
    return any(name[: slash.start()] in groups for slash in re.finditer("/", name))


def _are_parts(names: Sequence[str]) -> bool:
    return all(map(_PARTS.fullmatch, names))


def _are_numbered(names: Collection[str]) -> bool:
    return all(re.search(r"\d", name.rpartition("/")[2]) for name in names)


def _alike_groups(datasets: Mapping[str, Found | str]) -> Groups:
    """Return the outermost groups that are alike, or numbered ones in them that hold everything."""
    found: Groups = {}
    for depth in range(1, 1 + max(name.count("/") for name in datasets)):
        groups = _alike_at(datasets, depth)
        holds_all = sum(map(len, groups.values())) == sum(map(len, found.values()))
        names = [path.rpartition("/")[2] for path in groups]
        if not found or (holds_all and _are_numbered(names) and not _are_parts(names)):
            found = groups
    return found


def _lone_sample(datasets: Mapping[str, Found | str], fields: Sequence[str]) -> Groups:
    """Return a file's one group, if --fields names what is in it, or it is numbered and has no rows."""
    depth = min(name.count("/") for name in datasets)
    groups = _groups_at(datasets, depth) if depth else {}
    if len(groups) != 1 or words_in(name := min(groups).rpartition("/")[2]):
        return {}
    if fields:
        in_full = [path.replace("/", ".") for path in datasets]
        is_meant = not names_one(fields, in_full) and names_one(fields, groups[min(groups)])
    else:
        scalars = (isinstance(each, Found) and not each.shape for each in datasets.values())
        is_meant = _are_numbered([name]) and all(scalars)
    return groups if is_meant else {}


def groups_like(datasets: Mapping[str, Found | str], readings: Iterable[Reading]) -> Groups:
    """Return the groups that are like other files' samples. A last part may hold only one."""
    path, members = next(group for each in readings for group in each.samples.items())
    groups = _groups_at(datasets, path.count("/") + 1)
    return {path: own for path, own in groups.items() if not members.keys().isdisjoint(own)}


def _groups_at(datasets: Mapping[str, Found | str], depth: int) -> Groups:
    groups: Groups = defaultdict(dict)
    for name, dataset in datasets.items():
        if len(path := name.split("/")) > depth:
            groups["/".join(path[:depth])][".".join(path[depth:])] = dataset
    return groups


def _alike_at(datasets: Mapping[str, Found | str], depth: int) -> Groups:
    groups = _groups_at(datasets, depth)
    counts = Counter(member for own in groups.values() for member in own)
    usual = {member for member, count in counts.items() if count > max(1, len(groups) / 2)}
    alike = {path: own for path, own in groups.items() if not usual.isdisjoint(own)}
    # A few groups that name splits are the splits, unless they are numbered samples of those.
    names = [path.rpartition("/")[2] for path in alike]
    is_split = any(map(words_in, names)) and len(names) < _MANY
    numbered = _are_numbered(names) and len({*map(without_split, names)}) > 1
    return {} if is_split and not numbered else alike


def _about_numbered(file: InputFile, datasets: Mapping[str, Found | str]) -> list[str]:
    """Warn of datasets that look like a sample each."""
    series: dict[str, list[str]] = defaultdict(list)
    for name, dataset in datasets.items():
        if isinstance(dataset, Found) and len(dataset.shape) > 1:
            series[re.sub(r"\d+", "0", name)].append(name)
    return [
        f"{file.path}: {some(names, 3)} may each be one sample, and each was taken for a field. "
        "Stack them into one dataset, or give each a group. If they are fields, pass --fields '*'."
        for names in series.values()
        if len(names) >= _MANY
    ]
