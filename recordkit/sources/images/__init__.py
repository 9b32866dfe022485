"""Images with classes: in a folder for each class, or in lists of paths and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.columns import Batch, Ints, presence
from recordkit.errors import InputError
from recordkit.images.background import Colour
from recordkit.images.resize import Size
from recordkit.schema import Field, Schema, with_notes
from recordkit.sources.csv import Csv
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.entries import Entry, Faults, find_entries
from recordkit.sources.images.label_table import LabelTable
from recordkit.sources.images.treatment import Found, Treatment
from recordkit.sources.labels import find_labels
from recordkit.sources.path_source import Arguments, PathSource, inheriting, recorded
from recordkit.sources.source import CHANGED_AT, Request, Source, digest
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.paths import PathLike, Paths, location
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some


class Images(PathSource):
    """The fields `name`, `image` and `label`, with one sorted class map for all splits.

    `path` is a folder with a folder for each class, perhaps under folders such as `train` and
    `test`; or a text file of `path label` lines. `lists` maps splits to such files, with `path`
    as the folder that they refer to. Images with no classes at all get no `label`.

    `labels` is a CSV file that names each image, and `label` its column of classes. Its other columns
    become fields. To give that file options of its own, pass a `Csv`. With lists that hold only paths,
    `label="folder"` takes each image's class from its folder.

    `shorter_side` shrinks larger photos and stores them as JPEG, at `jpeg_quality` or 90. `upright`
    applies the EXIF turn. `background` blends alpha onto a colour: a name, `#rrggbb` or numbers.
    """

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
        upright: bool | None = None,
        background: Colour | None = None,
        labels: Paths | Csv | None = None,
        label: str | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "path"))

    def _open(
        self,
        path: SplitPaths,
        lists: Any,
        labels: Any,
        label: str | None,
        target: Schema | None = None,
        **pixels: Any,
    ) -> None:
        treatment, faults = Treatment(**pixels), defaultdict[str, list[str]](list)
        found = find_entries(path, lists or {}, label, labels is not None, faults)
        self._table = None
        if labels is not None:
            self._table = LabelTable(labels, label, found.entries, faults, target)
        entries, files = _readable((self._table or found).entries, treatment, faults)
        if not entries:
            problems = some(every_kind_first(faults), 20, "\n")
            raise InputError(f"{problems}\n{path} gives no images. Check the path.".lstrip())
        field, notes, warnings = treatment.settle(
            Counter(file.header for file in files), found.passed_over
        )
        self._names = Names([entry.name for entry in entries])
        self._images = ImageColumn(files, treatment, field)
        others, codes = _labels([e.label for e in entries], numbered=found.is_listed and not label)
        self._labels = MemoryTable(codes)
        described = self._table.keep(entries) if self._table else Traits()
        others |= self._table.fields if self._table else {}
        label = self._table.label if self._table else label if found.is_listed else None
        self.schema = with_notes(
            {"name": Field("string"), "image": field} | others,
            {"image": treatment.note(), "label": {"label": label} if label else {}}
            | (self._table.notes if self._table else {}),
        )
        if not self._table or not others:
            notes += _about_classes(entries, found.is_listed)
        self._traits = Traits(
            inputs=[*found.inputs, *described.inputs],
            names_files=True,
            infers_types=True,
            origins=found.splits.origins or described.origins,
            doubt=found.splits.doubt or described.doubt,
            splits=split_ranges(Counter(entry.split for entry in entries)),
            longest={"name": self._names.longest, **described.longest},
            rows_at_once=ROWS_AT_ONCE,
            faults=every_kind_first(faults),
            remedy="Put these right, or pass --on-error skip to leave them out.",
            notes=[*described.notes, *notes],
            warnings=[*found.warnings, *described.warnings, *warnings],
        )

    def _prepared(self, request: Request) -> Source:
        arguments = inheriting(self._arguments, request.target)
        if self._table and request.target:
            arguments = arguments.with_options(target=request.target)
        elif (
            recorded(request.target, "label") == {"label": "folder"} and "label" not in self.schema
        ):
            arguments = arguments.with_options(label="folder")
        return self if arguments is self._arguments else self._reopened(arguments)

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Ints) -> Batch:
        return self._values("name", rows) | {"image": self._images.load(rows)[0]}

    def fingerprint(self) -> str:
        columns = self._names.table, self._table or self._labels, self._images
        return digest(
            self.schema, self._traits.splits, [column.fingerprint() for column in columns]
        )

    def _values(self, name: str, rows: Ints) -> Batch:
        if name == CHANGED_AT:
            return {name: self._images.changed_at(rows)}
        if name == "image":
            return self.take(rows)
        batch, codes = {"name": self._names.take(rows)}, self._labels.take(rows)
        if self._table:
            return batch | self._table.take(rows)
        if "label" in self.schema:
            batch["label"] = np.maximum(codes, 0)
            batch |= {presence("label"): codes >= 0} if self.schema["label"].optional else {}
        return batch


def _readable(
    entries: Sequence[Entry], treatment: Treatment, faults: Faults
) -> tuple[list[Entry], list[Found]]:
    """Return the entries whose headers can be read, and their files."""
    headers = treatment.read_headers([entry.path for entry in entries])
    faults["unreadable"] += [header for header in headers if isinstance(header, str)]
    kept = [e for e, header in zip(entries, headers, strict=True) if isinstance(header, Found)]
    return kept, [header for header in headers if isinstance(header, Found)]


def _about_classes(entries: Sequence[Entry], is_listed: bool) -> list[str]:
    count = sum(entry.label is None for entry in entries)
    if count < len(entries):
        return [f"{plural(count, 'image')} without a class: label is optional."] * bool(count)
    if is_listed and len({location(entry.path).parent for entry in entries}) > 1:
        return ["The lists give no classes. To take each image's folder, pass --label folder."]
    return ["The images have no classes. To take them from a table, pass --labels FILE."]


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
