"""Each image's split and class, from the folders that it lies in or from a list."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile

from recordkit.account import Account, left_out, total
from recordkit.dataset.split_names import Splits, words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.folders import (
    Listing,
    left_out_files,
    list_images,
    list_splits,
    name_as_text,
    plain_path,
    without_ending,
)
from recordkit.sources.images.list_columns import ListReader
from recordkit.sources.images.lists import Line, read_list, tails
from recordkit.storage.client import RefusedError
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, PathLike, joined, location, locations

Faults = dict[str, list[str]]

_ANNOTATION = re.compile(r"(?i)\.(txt|xml|json|csv|np[yz]|mat)$")
_NO_CLASS = re.compile(
    r"(?i)(jpe?g|png|final)?[ _-]?(images?|imgs?|data|pictures|photos|jpe?g|png)"
)


@dataclass(frozen=True)
class Entry:
    split: str
    name: str
    path: PathLike
    label: str | None
    cells: Mapping[str, str] = field(default_factory=dict, compare=False)  # A list's other columns.


@dataclass(frozen=True)
class Entries:
    entries: list[Entry]
    splits: Splits
    lists: list[str]
    others: Sequence[PathLike]  # The files beside them that are not images.
    account: Account  # Of all files but those and the entries'.


def find_entries(
    path: SplitPaths, lists: Mapping[str, PathLike], reader: ListReader, faults: Faults
) -> Entries | Listing:
    """Return the images that lists name; or, if there are no lists, those of the folders."""
    if not (listed := _lists(roots_of(path), lists)):
        return list_splits(path)
    entries = from_lists(listed, faults, reader)
    if reader.label == "folder" and "folder" not in reader.columns:
        entries = [replace(entry, label=location(entry.path).parent.name) for entry in entries]
    files = [str(file) for _, file, _ in listed]
    splits = Splits.named([split for split, *_ in listed], files)
    return Entries(entries, splits, files, *_unlisted([root for *_, root in listed], entries))


def roots_of(path: SplitPaths) -> list[tuple[str, Location]]:
    given = path if isinstance(path, Mapping) else {"": path}
    return [(split, root) for split, paths in given.items() for root in locations(paths)]


def _unlisted(roots: Sequence[Location], entries: list[Entry]) -> tuple[list[PathLike], Account]:
    """Return the files around the listed images that are not images, and the account of the rest."""
    named, folders = {plain_path(e.path) for e in entries}, {plain_path(r): r for r in roots}
    folders |= {plain_path(f): f for f in {location(entry.path).parent for entry in entries}}
    others, accounts, walked = list[PathLike](), [], list[str]()
    for name, folder in sorted(folders.items(), key=lambda item: item[0].split("/")):
        if walked and name.startswith(f"{walked[-1]}/"):
            continue
        try:
            listing = list_images(folder, by_content=False)
        except (InputError, RefusedError):  # The folders may not be the user's to list.
            accounts.append(
                left_out("folder", "that could not be searched for other images", [str(folder)])
            )
            continue
        walked.append(name)
        unlisted = [path for path in listing.images.values() if plain_path(path) not in named]
        others += [path for path in listing.others if plain_path(path) not in named]
        accounts += [left_out_files("that no list names", unlisted), listing.passed_over]
    return others, total(accounts)


def _lists(
    roots: list[tuple[str, Location]], lists: Mapping[str, PathLike]
) -> list[tuple[str, Location, Location]]:
    """Return each list's split, its file, and the folder that its paths start from."""
    own = [(split and check_split_name(split), p, p.parent) for split, p in roots if p.is_file()]
    if (lists and (own or roots[0][0])) or 0 < len(own) < len(roots):
        raise OptionError("Give only folders, or only lists, or one folder with --list SPLIT=FILE.")
    return own or [(check_split_name(s), location(file), roots[0][1]) for s, file in lists.items()]


def from_folders(listing: Listing, faults: Faults, classes: bool) -> tuple[list[Entry], Splits]:
    """Return the images. With `classes`, each takes that of its first folder that says something."""
    found = listing.splits(names := list(listing.images))
    groups: dict[str, dict[str, list[str]]] = defaultdict(dict)  # By split, each name's folders.
    # Folders above the splits that hold everything are wrappers.
    above = zip(*(name.split("/")[: found.level or 0] for name in names), strict=False)
    shared = [*takewhile(lambda folders: len(set(folders)) == 1, above)]
    for name, split in zip(names, found.of or [""] * len(names), strict=True):
        folders = name.split("/")[:-1]
        if found.of and not split:
            faults["loose"].append(f"{listing.images[name]} lies beside the folders, not in one.")
            continue
        groups[split][name] = [f for n, f in enumerate(folders) if n != found.level][len(shared) :]
    entries, depths = [], _wrappers({split: [*paths.values()] for split, paths in groups.items()})
    for split, paths in groups.items():
        labels = {name: next(iter(path[depths[split] :]), None) for name, path in paths.items()}
        classed = classes and any(labels.values())
        for name, label in labels.items():
            if classed and label is None:
                faults["loose"].append(
                    f"{listing.images[name]} lies beside the folders, not in one."
                )
            else:
                entries.append(Entry(split, name, listing.images[name], label if classes else None))
    return sorted(entries, key=lambda e: (not e.split.startswith("train"), e.split)), found


def _wrappers(groups: Mapping[str, Sequence[list[str]]]) -> dict[str, int]:
    """Return how many folders at the top of each split only wrap its classes or its images."""
    depths = dict.fromkeys(groups, 0)

    def sole(split: str) -> str | None:
        tops = {
            path[depths[split]] if len(path) > depths[split] else None for path in groups[split]
        }
        return tops.pop() if len(tops) == 1 else None

    def wraps(split: str, folder: str) -> bool:
        if _NO_CLASS.fullmatch(folder) or (
            split in re.split(r"[\W_]+", folder) or {*words_in(split)} & {*words_in(folder)}
        ):
            # Unless it is a class of another split too, as `train` can be.
            return not any(len(t) > 1 and folder in t for t in tops_elsewhere(split))
        inner = (path[depths[split] + 1 :] for path in groups[split])
        has_classes = all(any(not _NO_CLASS.fullmatch(name) for name in path) for path in inner)
        return has_classes and all(sole(other) == folder for other in groups)

    def tops_elsewhere(split: str) -> list[set[str]]:
        others = (other for other in groups if other != split)
        return [{p[depths[o]] for p in groups[o] if len(p) > depths[o]} for o in others]

    while wrapped := [s for s in groups if (folder := sole(s)) and wraps(s, folder)]:
        depths |= {split: depths[split] + 1 for split in wrapped}
    return depths


def from_lists(
    lists: Sequence[tuple[str, Location, Location]], faults: Faults, reader: ListReader
) -> list[Entry]:
    """Read lists, each given as its split, its file, and the folder that its paths start from."""
    entries: dict[str, tuple[Entry, Line]] = {}
    contested = set()
    for split, file, root in lists:
        finder = _Finder(root)
        for line in reader.arranged(read_list(file, reader.warnings), finder.find_any):
            if not (ways := line.readings()):
                faults["cells"].append(
                    f"{line} has more cells than the header. Put text in quotes."
                )
                continue
            # A list from another machine has other folders in front. Try a label first there: read
            # whole, "/a/1.png b/2.png" would pass for a path to 2.png.
            whole, *parted = ways
            cut = ((tail, label) for name, label in (*parted, whole) for tail in tails(name))
            readings = ((n, finder.find(n), label) for n, label in chain([whole], parted, cut))
            cells = line.row.others if line.row else {}
            entry = next((Entry(split, n, p, label, cells) for n, p, label in readings if p), None)
            if entry is None:
                if not line.is_heading:
                    faults["missing"].append(
                        f"{line}: {line.text!r} names no one image under {root}."
                    )
                continue
            first, earlier = entries.setdefault(str(location(entry.path).resolve()), (entry, line))
            if earlier is not line:
                how = "in two splits" if first.split != split else "listed twice"
                faults[how].append(f"{entry.name} is {how}: {earlier} and {line}.")
                if (first.split, first.label) != (split, entry.label):
                    contested.add(first)
    labelled = {entry.split for entry, _ in entries.values() if entry.label is not None}
    for entry, line in entries.values():
        if entry.label is None and entry.split in labelled:
            faults["label"].append(f"{line}: {entry.name} has no label, and other lines have one.")
            contested.add(entry)
    return [entry for entry, _ in entries.values() if entry not in contested]


class _Finder:
    """Finds a listed image, also where the list leaves out its ending."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._folders: dict[Location, dict[str, list[Location]]] = {}

    def find_any(self, name: str) -> Location | None:
        """Return the image at a path, or at the longest end of it."""
        if _ANNOTATION.search(name):
            return None
        found = filter(None, map(self.find, [name, *tails(name)]))
        return next((p for p in found if without_ending(p.name) != p.name or p.is_file()), None)

    def find(self, name: str) -> Location | None:
        path = joined(self._root, name)
        slow = medium_of(path).has_latency  # One listing then saves a request for each image.
        if not slow and os.path.isfile(str(path)):
            return path
        if path.parent not in self._folders:
            names = self._folders[path.parent] = defaultdict(list)
            listable = slow or os.path.isdir(str(path.parent))
            with suppress(RefusedError):
                for file in path.parent.iterdir() if listable else ():
                    text = name_as_text(file.name)
                    for key in {text, without_ending(text)}:
                        names[key].append(file)
        if slow and not self._folders[path.parent]:  # A store may give files, and no listing.
            with suppress(RefusedError):  # It then refuses a file that is missing.
                return path if path.is_file() else None
        matches = self._folders[path.parent].get(path.name, [])
        matches = [match for match in matches if match == path and match.is_file()] or matches
        return matches[0] if len(matches) == 1 else None
