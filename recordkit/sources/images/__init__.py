"""Images with classes: in a folder for each class, or in lists of paths and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recordkit.columns import Batch, Ints, presence
from recordkit.dataset.split_names import Splits
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.images.resize import Size
from recordkit.schema import Field, Schema
from recordkit.sources.csv import Csv
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.entries import Faults, from_folders, from_lists
from recordkit.sources.images.folders import list_splits
from recordkit.sources.images.label_table import LabelTable
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.labels import find_labels
from recordkit.sources.source import Arguments, Source, Traits, digest, split_ranges
from recordkit.storage.paths import Location, PathLike, Paths, location, locations
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some


class Images(Source):
    """The fields `name`, `image` and `label`, with one sorted class map for all splits.

    `path` is a folder with a folder for each class, perhaps under folders such as `train` and
    `test`; or a text file of `path label` lines. `lists` maps splits to such files, with `path`
    as the folder that they refer to. Images with no classes at all get no `label`.

    `labels` is a CSV file that names each image, and `label` its column of classes. Its other columns
    become fields. To give that file options of its own, pass a `Csv`. With lists that hold only paths,
    `label="folder"` takes each image's class from its folder.

    `shorter_side` shrinks larger photos and stores them as JPEG, at `jpeg_quality` or 90.
    """

    _infers_types = _names_files = True

    def __init__(
        self,
        path: SplitPaths,
        *,
        lists: Mapping[str, PathLike] | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        labels: Paths | Csv | None = None,
        label: str | None = None,
    ) -> None:
        self._arguments = Arguments.of(locals(), "path")
        treatment = Treatment(crop, resize, channels, store, shorter_side, jpeg_quality)
        given = path if isinstance(path, Mapping) else {"": path}
        roots = [(split, root) for split, paths in given.items() for root in locations(paths)]
        listed = _lists(roots, lists or {})
        if (label not in (None, "folder") and labels is None) or (listed and labels is not None):
            raise OptionError("--label names a column of --labels, which goes with a folder alone.")
        faults: Faults = defaultdict(list)
        if listed:
            entries, passed_over = from_lists(listed, faults), 0
            if label:
                entries = [replace(e, label=location(e.path).parent.name) for e in entries]
            splits = Splits.named([split for split, *_ in listed], [str(f) for _, f, _ in listed])
        else:
            listing = list_splits(path)
            (entries, splits), passed_over = (
                from_folders(listing, faults, labels is None),
                listing.passed_over,
            )
        self._table = None if labels is None else LabelTable(labels, label, entries, faults)
        entries = self._table.entries if self._table else entries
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

        field, notes, warnings = treatment.settle(Counter(f.header for f in found), passed_over)
        self._names = Names([entry.name for entry in kept])
        self._images = ImageColumn(found, treatment, field)
        others, codes = _labels(
            [entry.label for entry in kept], numbered=bool(listed and not label)
        )
        self._labels = MemoryTable(codes)
        described = self._table.keep(kept) if self._table else Traits()
        others |= self._table.fields if self._table else {}
        self.schema = Schema({"name": Field("string"), "image": field} | others)
        if others and not self._table and (codes < 0).any():
            notes.append(
                f"{plural(int((codes < 0).sum()), 'image')} without a class: label is optional."
            )
        if listed and not others and len({location(e.path).parent for e in kept}) > 1:
            notes.append(
                "The lists give no classes. To take each image's folder, pass --label folder."
            )
        elif not others:
            notes.append(
                "The images have no classes. To take them from a table, pass --labels FILE."
            )
        self._traits = Traits(
            inputs=[*(str(each[1]) for each in (*roots, *listed)), *described.inputs],
            origins=splits.origins or described.origins,
            doubt=splits.doubt or described.doubt,
            splits=split_ranges(Counter(entry.split for entry in kept)),
            longest={"name": self._names.longest, **described.longest},
            rows_at_once=ROWS_AT_ONCE,
            faults=every_kind_first(faults),
            remedy="Put these right, or pass --on-error skip to leave them out.",
            notes=[*described.notes, *notes],
            warnings=[*described.warnings, *warnings],
        )

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Ints) -> Batch:
        return self._values("name", rows) | {"image": self._images.load(rows)[0]}

    def fingerprint(self) -> str:
        columns = self._names.table, self._table or self._labels, self._images
        return digest(
            self.schema, self._traits.splits, [column.fingerprint() for column in columns]
        )

    def _changed_at(self, rows: Ints) -> Ints:
        return self._images.changed_at(rows)

    def _values(self, name: str, rows: Ints) -> Batch:
        batch, codes = {"name": self._names.take(rows)}, self._labels.take(rows)
        if self._table:
            return batch | self._table.take(rows)
        if "label" in self.schema:
            batch["label"] = np.maximum(codes, 0)
            batch |= {presence("label"): codes >= 0} if self.schema["label"].optional else {}
        return batch


def _lists(
    roots: list[tuple[str, Location]], lists: Mapping[str, PathLike]
) -> list[tuple[str, Location, Location]]:
    """Return each list's split, its file, and the folder that its paths start from."""
    own = [(split and check_split_name(split), p, p.parent) for split, p in roots if p.is_file()]
    if (lists and (own or roots[0][0])) or 0 < len(own) < len(roots):
        raise OptionError("Give only folders, or only lists, or one folder with --list SPLIT=FILE.")
    return own or [(check_split_name(s), location(file), roots[0][1]) for s, file in lists.items()]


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
