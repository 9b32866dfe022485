"""Images with classes: in a folder for each class, or in lists of paths and labels."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Batch, Ints, presence
from recordkit.dataset.split_names import is_split_folder
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.images.resize import Size
from recordkit.schema import Field, Schema
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.folders import Listing, list_images, name_as_text, without_ending
from recordkit.sources.images.lists import Line, read_list
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.labels import find_labels
from recordkit.sources.source import Source, Traits, digest, split_ranges
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, PathLike, joined, location
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some

Faults = dict[str, list[str]]


@dataclass(frozen=True)
class _Entry:
    split: str
    name: str
    path: PathLike
    label: str | None


class Images(Source):
    """The fields `name`, `image` and `label`, with one sorted class map for all splits.

    `path` is a folder with a folder for each class, perhaps under folders such as `train` and
    `test`; or a text file of `path label` lines. `lists` maps splits to such files, with `path`
    as the folder that they refer to. Images with no classes at all get no `label`.

    `shorter_side` shrinks larger photos and stores them as JPEG, at `jpeg_quality` or 90.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        lists: Mapping[str, PathLike] | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
    ) -> None:
        treatment, root = (
            Treatment(crop, resize, channels, store, shorter_side, jpeg_quality),
            location(path),
        )
        files = {check_split_name(split): location(file) for split, file in (lists or {}).items()}
        if root.is_file():
            if files:
                raise OptionError(f"With lists, {root} must be the folder of the images.")
            root, files = root.parent, {"": root}
        faults: Faults = defaultdict(list)
        passed_over = 0
        if files:
            entries = _from_lists(root, files, faults)
        else:
            listing = list_images(root)
            entries, passed_over = _from_folders(listing, faults), listing.passed_over
        kept, found = [], []
        headers = treatment.read_headers([entry.path for entry in entries])
        for entry, header in zip(entries, headers, strict=True):
            if isinstance(header, str):
                faults["unreadable"].append(header)
            else:
                found.append(header)
                kept.append(entry)
        if not kept:
            problems = some(every_kind_first(faults), 20, "\n")
            raise InputError(f"{problems}\n{path} gives no images. Check the path.".lstrip())

        field, notes, warnings = treatment.settle(found, passed_over)
        self._names = Names([entry.name for entry in kept])
        self._images = ImageColumn(found, treatment, field)
        label, codes = _labels([entry.label for entry in kept], numbered=bool(files))
        self._labels = MemoryTable(codes)
        self.schema = Schema({"name": Field("string"), "image": field} | label)
        if label and (codes < 0).any():
            notes.append(
                f"{plural(int((codes < 0).sum()), 'image')} without a class: label is optional."
            )
        self._traits = Traits(
            inputs=[str(file) for file in (root, *files.values())],
            splits=split_ranges(Counter(entry.split for entry in kept)),
            longest={"name": self._names.longest},
            rows_at_once=ROWS_AT_ONCE,
            faults=every_kind_first(faults),
            remedy="Put these right, or pass --on-error skip to leave them out.",
            notes=notes,
            warnings=warnings,
        )

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Ints) -> Batch:
        return self._values("name", rows) | {"image": self._images.load(rows)[0]}

    def fingerprint(self) -> str:
        columns = self._names.table, self._labels, self._images
        return digest(
            self.schema, self._traits.splits, [column.fingerprint() for column in columns]
        )

    def _values(self, name: str, rows: Ints) -> Batch:
        batch, codes = {"name": self._names.take(rows)}, self._labels.take(rows)
        if "label" in self.schema:
            batch["label"] = np.maximum(codes, 0)
            batch |= {presence("label"): codes >= 0} if self.schema["label"].optional else {}
        return batch


def _labels(labels: list[str | None], numbered: bool) -> tuple[dict[str, Field], Ints]:
    """Return the label field, if any image has a class, and each image's class or -1."""
    has = np.array([label is not None for label in labels])
    codes, given = np.full(len(labels), -1), [label for label in labels if label is not None]
    if not given:
        return {}, codes
    numbers = numbered and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in given)
    values = np.array([*map(int, given)]) if numbers else np.array(given, object)
    classes = find_labels("label", [values])
    codes[has] = classes.encode(values)
    return {"label": Field("int64", classes=classes.field.classes, optional=not has.all())}, codes


def _from_folders(listing: Listing, faults: Faults) -> list[_Entry]:
    parts = {name: name.split("/") for name in listing.images}
    tops = {path[0] for path in parts.values() if len(path) > 1}
    splits = {top for top in tops if is_split_folder(top)}
    if splits != tops:
        # A class may well be called "train". It is a split only if it has classes under it.
        if any(path[0] in splits and len(path) > 2 for path in parts.values()):
            raise InputError(
                f"{listing.root} has split folders ({some(sorted(splits))}) beside others "
                f"({some(sorted(tops - splits))}). Rename or move the others, or use --list."
            )
        splits = set()
    depth = bool(splits)
    classed = {path[0] if splits else "" for path in parts.values() if len(path) > depth + 1}
    entries = []
    for name, path in parts.items():
        split, label = path[0] if splits else "", path[depth] if len(path) > depth + 1 else None
        if len(path) <= depth or (label is None and split in classed):
            faults["loose"].append(f"{listing.images[name]} lies beside the folders, not in one.")
        else:
            entries.append(_Entry(split.lower(), name, listing.images[name], label))
    return sorted(entries, key=lambda entry: (not entry.split.startswith("train"), entry.split))


def _from_lists(root: Location, lists: Mapping[str, Location], faults: Faults) -> list[_Entry]:
    entries: dict[str, tuple[_Entry, Line]] = {}
    contested, finder = set(), _Finder(root)
    for split, file in lists.items():
        for line in read_list(file):
            readings = ((name, finder.find(name), label) for name, label in line.readings())
            entry = next(
                (_Entry(split, n, path, label) for n, path, label in readings if path), None
            )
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

    def find(self, name: str) -> Location | None:
        path = joined(self._root, name)
        slow = medium_of(path).has_latency  # One listing then saves a request for each image.
        if not slow and os.path.isfile(str(path)):
            return path
        if path.parent not in self._folders:
            names = self._folders[path.parent] = defaultdict(list)
            listable = slow or os.path.isdir(str(path.parent))
            for file in path.parent.iterdir() if listable else ():
                text = name_as_text(file.name)
                for key in {text, without_ending(text)}:
                    names[key].append(file)
        matches = self._folders[path.parent].get(path.name, [])
        matches = [match for match in matches if match == path and match.is_file()] or matches
        return matches[0] if len(matches) == 1 else None
