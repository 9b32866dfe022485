"""A table beside a folder of images, with a row for each: as competitions publish their labels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Batch, Ints, presence
from recordkit.dataset.split_names import in_usual_order, is_test
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import string_rooms
from recordkit.schema import Field, Schema, notes_of, with_notes
from recordkit.sources.csv import Csv
from recordkit.sources.images.entries import Entry, Faults
from recordkit.sources.images.folders import without_ending
from recordkit.sources.images.lists import clean_path, tails
from recordkit.sources.path_source import recorded
from recordkit.sources.selection import renamed
from recordkit.sources.source import layout_of
from recordkit.sources.traits import Traits
from recordkit.storage.paths import Paths
from recordkit.storage.tables import MemoryTable
from recordkit.text import some

_NAMES_FILES = re.compile(r"(?i)id|file|image|img|name|path")
_NAMES_CLASSES = re.compile(r"(?i)labels?|class|target|category")
_SAMPLE = 1000


class _Index:
    """Finds the images that a cell may mean: with or without their ending, and their folders."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            for key in {k for t in tails(f"/{entry.name}") for k in (t, without_ending(t))}:
                self._entries[key].append(entry)

    def find(self, cell: object, split: str = "") -> list[Entry]:
        keys = tails(f"/{clean_path(str(cell))}")
        found = next((self._entries[key] for key in keys if key in self._entries), [])
        # Splits often number their images alike, and then the table is not about test.
        meant = (e for e in found if (e.split == split if split else not is_test(e.split)))
        return found if len(found) < 2 else list(meant) or found


class LabelTable:
    """`entries` are the images that have a row, and those of a test split that has none at all."""

    def __init__(
        self,
        table: Paths | Csv,
        label: str | None,
        entries: list[Entry],
        faults: Faults,
        target: Schema | None,
    ) -> None:
        """`target` is the schema of the dataset that the images are to be added to."""
        index, source = _Index(entries), table if isinstance(table, Csv) else Csv(table)
        key = _key_column(source, index)
        if index.find(key):  # What was taken for a header is the first row.
            key = _key_column(source := source._with(header=False), index)
        known = recorded(target, "label").get("label")
        label = label or next((n for n, f in source.schema.items() if f.classes), None)
        label = label or (known if known in source.schema else _likely_label(source, key))
        source = source._with(label=label) if label else source
        self.label = label and source._choices.selection.rename.get(label, label)
        self._source = source = _read_as(source, target, key, self.label) if target else source
        self.notes = {n: note for n, note in notes_of(source.schema).items() if "columns" in note}
        kept = [name for name in source.schema if name != key]
        self._names = {name: "label" if source.schema[name].classes else name for name in kept}
        taken = ["name", "image", *self._names.values()]
        if twice := next((name for name in taken if taken.count(name) > 1), None):
            raise OptionError(
                f"The field {twice!r} is taken. Use --rename or --drop on that column."
            )
        self._row_of = self._match(index, key, faults)
        unlabelled = {e.split for e in entries if is_test(e.split)} - {
            e.split for e in self._row_of
        }
        faults["no row"] += [
            f"{entry.path} has no row in {some(source._traits.inputs, 2)}."
            for entry in entries
            if entry not in self._row_of and entry.split not in unlabelled
        ]
        self.entries = [e for e in entries if e in self._row_of or e.split in unlabelled]
        if source._traits.splits and not any(entry.split for entry in entries):
            self._take_splits()

    def _match(self, index: _Index, key: str, faults: Faults) -> dict[Entry, int]:
        source, found = self._source, dict[Entry, int]()
        for split, rows in (source._traits.splits or {"": range(len(source))}).items():
            where = source._traits.origins.get(split, some(source._traits.inputs, 2))
            cells = source._values(key, np.arange(rows.start, rows.stop))[key].tolist()
            for row, cell in zip(rows, cells, strict=True):
                place = f"{where}, row {row - rows.start + 1:,}: {cell!r}"
                if len(images := index.find(cell, split)) != 1:
                    several = (
                        f"fits {some([e.name for e in images], 3)}" if images else "has no file"
                    )
                    faults["no file"].append(f"{place} {several}.")
                elif found.setdefault(images[0], row) != row:
                    faults["twice"].append(f"{place} has an earlier row too.")
        return found

    def _take_splits(self) -> None:
        splits = self._source._traits.splits
        placed = (
            (e, s, row)
            for s in in_usual_order(splits)
            for e, row in self._row_of.items()
            if row in splits[s]
        )
        self._row_of = {replace(entry, split=split): row for entry, split, row in placed}
        self.entries = list(self._row_of)

    def keep(self, entries: Sequence[Entry]) -> Traits:
        """Settle the records and the `fields`. Return what the table has to say."""
        rows = np.array([self._row_of.get(entry, -1) for entry in entries])
        self._rows, self._row_of, self.entries = MemoryTable(rows), {}, []
        self.fields, layout = {}, layout_of(self._source)
        for old, new in self._names.items():
            field, gaps = layout.schema[old], bool((rows < 0).any())
            optional = field.optional or gaps
            self.fields[new] = Field(
                field.dtype, field.shape, classes=field.classes, optional=optional
            )
        rooms = string_rooms([layout])
        longest = {self._names[name]: size for name, size in rooms.items() if name in self._names}
        traits: Traits = self._source._traits
        return replace(traits, longest=longest)

    def take(self, rows: Ints) -> Batch:
        own = self._rows.take(rows)
        batch = renamed(self._source.take(np.maximum(own, 0)), self._names)
        marks = [presence(name) for name, field in self.fields.items() if field.optional]
        return batch | {mark: batch.get(mark, True) & (own >= 0) for mark in marks}

    def fingerprint(self) -> object:
        return self._source.fingerprint(), self._rows.fingerprint()


def _read_as(source: Csv, target: Schema, key: str, label: str | None) -> Csv:
    """Return the table with the types and features that the dataset's had."""
    names = {name: name for name in target if name not in ("name", "image", "label", key)}
    names |= {"label": label} if label and "label" in target else {}
    columns = {name: {"columns": each} for name, each in recorded(target, "columns").items()}
    fields = {new: target[old] for old, new in names.items()}
    return source._expecting(with_notes(fields, columns)) if fields else source


def _key_column(source: Csv, index: _Index) -> str:
    """Return the column that names the most images."""
    sample = source.take(np.arange(min(len(source), _SAMPLE)))
    scores: dict[str, Any] = {}
    for name in (
        name for name, f in source.schema.items() if f.dtype in ("string", "int64", "uint64")
    ):
        images = {found[0] for cell in sample[name].tolist() if (found := index.find(cell))}
        scores[name] = (
            len(images),
            source.schema[name].dtype == "string",
            bool(_NAMES_FILES.search(name)),
        )
    best = [name for name, score in scores.items() if score == max(scores.values()) and score[0]]
    if len(best) != 1:
        which = f"{some(best)} all name" if best else f"none of {some([*source.schema])} names"
        raise InputError(
            f"{some(source._traits.inputs, 2)}: of the columns, {which} the images. "
            "Check the folder and the table, or leave a column out with --drop."
        )
    return best[0]


def _likely_label(source: Csv, key: str) -> str | None:
    """Return the column that is named for classes, or else the only other one, if its values repeat."""
    others = [name for name in source.schema if name != key and not re.fullmatch(r"column_1", name)]
    named = [name for name in others if _NAMES_CLASSES.fullmatch(name)]
    if len(found := named or others) != 1 or "float" in source.schema[found[0]].dtype:
        return None
    values = source._values(found[0], np.arange(len(source)))[found[0]]
    return found[0] if named or 2 * len(set(values.tolist())) <= len(values) + 1 else None
