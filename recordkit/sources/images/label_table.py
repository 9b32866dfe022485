"""A table beside a folder of images, with a row for each: as competitions publish their labels."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recordkit.account import Account, left_out
from recordkit.columns import Array, Batch, Ints, presence
from recordkit.dataset.split_names import in_usual_order, is_test, words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import string_rooms
from recordkit.schema import Field, Schema, label_classes, notes_of, with_notes
from recordkit.sources.csv import Csv
from recordkit.sources.images.entries import Entry, Faults
from recordkit.sources.images.folders import name_as_text, plain_path, without_ending
from recordkit.sources.images.keys import (
    NAMES_CLASSES,
    NAMES_TEXT,
    check_column,
    key_column,
    repeats,
)
from recordkit.sources.images.lists import clean_path, tails
from recordkit.sources.images.table_kinds import FILE_NAME, METADATA
from recordkit.sources.labels import find_labels
from recordkit.sources.path_source import recorded
from recordkit.sources.selection import renamed
from recordkit.sources.source import Request, Source, layout_of
from recordkit.sources.traits import Traits
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class TableChoices:
    key: str | None
    label: str | None
    target: Schema | None  # That of the dataset to which the images are to be added.
    is_given: bool  # If not, it was found among the images, and it keeps none of them out.


@dataclass(frozen=True)
class _Part:
    """The rows of one file, or of one split."""

    rows: range
    split: str
    where: str
    folder: str = ""  # Where its paths start from.
    is_metadata: bool = False  # It is about no images outside that folder.


class _Index:
    """Finds the images that a cell may mean: with or without their ending, and their folders."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._paths = {entry: name_as_text(plain_path(entry.path)) for entry in entries}
        self._at = {path: entry for entry, path in self._paths.items()}
        for entry in entries:
            for key in {k for t in tails(f"/{entry.name}") for k in (t, without_ending(t))}:
                self._entries[key].append(entry)

    def folders(self) -> set[str]:
        """Return every folder that has images below it."""
        folders = last = {*self._at}
        while last := {*map(posixpath.dirname, last)} - folders:
            folders = folders | last
        return folders

    def find(self, cell: str, part: _Part) -> list[Entry]:
        path = clean_path(cell)
        if part.folder and (entry := self._at.get(f"{part.folder}/{posixpath.normpath(path)}")):
            return [entry]
        found = next((self._entries[key] for key in tails(f"/{path}") if key in self._entries), [])
        if part.is_metadata:
            return [e for e in found if self._paths[e].startswith(f"{part.folder}/")]
        if len(found) < 2:
            return found
        # Splits often number their images alike, and then the table is not about test.
        if not part.split:
            return [e for e in found if not is_test(e.split)] or found
        alike = (e for e in found if words_in(e.split) == (words_in(part.split) or None))
        return [e for e in found if e.split == part.split] or [*alike] or found


class LabelTable:
    """`entries` are the images that have a row, and those that need none, as in a test split.

    Where the entries have classes already, those stay, unless `choices` names a column.
    """

    def __init__(
        self, source: Source, choices: TableChoices, entries: list[Entry], faults: Faults
    ) -> None:
        index, self._choices = _Index(entries), choices
        self._account, self._warnings = Account(), list[str]()
        self._has_classes = any(entry.label is not None for entry in entries)
        key = self._read(source, index)
        self._names = self._field_names(key)
        self._row_of = self._match(index, key, faults)
        self.entries = self._with_rows(entries, faults)
        if self._source._traits.splits and not any(entry.split for entry in entries):
            self._take_splits()

    def _read(self, source: Source, index: _Index) -> str:
        """Settle the source and its `label`. Return its key. Only CSV may be read again."""
        asked, target = self._choices.label, self._choices.target
        if (
            isinstance(source, Csv)
            and asked not in (None, "folder")
            and "column_" not in str(asked)
        ):
            source = source._with(label=asked)
        source = source._prepared(Request(has_split=True))
        key = self._key(source, index)
        if isinstance(source, Csv) and index.find(key, _Part(range(0), "", "")):
            # What was taken for a header is the first row.
            key = self._key(source := source._with(header=False), index)
        self.label = label = self._label(source, key)
        if isinstance(source, Csv):
            if label and not (label in source.schema and source.schema[label].classes):
                source = source._with(label=label)
            self.label = label and source._choices.selection.rename.get(label, label)
            source = _read_as(source, target, key, self.label) if target else source
        self._source = source
        return key

    def _key(self, source: Source, index: _Index) -> str:
        names = [name for name, field in source.schema.items() if _may_be_names(field)]
        if key := self._choices.key:
            return check_column("--key", _new_name(source, key), names, _where(source))
        parts = _parts(source, index)
        if FILE_NAME in names and all(part.is_metadata for part in parts):
            return FILE_NAME
        part_of = [part for part in parts for _ in part.rows]
        return key_column(
            {name: _cells(source, name) for name in names},
            lambda row, cell: next(iter(index.find(cell, part_of[row])), None),
            self._choices.label,
            _where(source),
        )

    def _label(self, source: Source, key: str) -> str | None:
        schema, asked, target = source.schema, self._choices.label, self._choices.target
        if asked and (asked != "folder" or asked in schema):
            return check_column("--label", _new_name(source, asked), schema, _where(source))
        known = recorded(target, "label").get("label")
        own = next((name for name in recorded(schema, "label") if name != key), None)
        if asked or (known == "folder" and known not in schema):
            return None
        if own or known in schema:
            return own or known
        if self._has_classes or (target and "label" not in target and not self._choices.is_given):
            return None
        return _likely_label(source, key, self._choices.is_given)

    def _field_names(self, key: str) -> dict[str, str]:
        """Return the field of each column that is kept."""
        taken = {"name", "image", *["label"] * bool(self.label or self._has_classes)}
        names = {n: "label" if n == self.label else n for n in self._source.schema if n != key}
        for name in (name for name in names if name in taken and name != self.label):
            if self._choices.is_given:
                raise OptionError(
                    f"The field {name!r} is taken. Use --rename or --drop on that column."
                )
            names[name] = f"metadata_{name}"
        if (target := self._choices.target) and not self._choices.is_given:
            new = [name for name, field in names.items() if field not in target]
            self._account += left_out("column", "that the dataset does not have", new)
            return {name: field for name, field in names.items() if field in target}
        return names

    def _match(self, index: _Index, key: str, faults: Faults) -> dict[Entry, int]:
        cells, found = _cells(self._source, key), dict[Entry, int]()
        own: Faults = faults if self._choices.is_given else defaultdict(list)
        for part in _parts(self._source, index):
            for row in part.rows:
                place = f"{part.where}, row {row - part.rows.start + 1:,}: {cells[row]!r}"
                if len(images := index.find(cells[row], part)) != 1:
                    several = (
                        f"fits {some([e.name for e in images], 3)}" if images else "has no file"
                    )
                    own["no file"].append(f"{place} {several}.")
                elif found.setdefault(images[0], row) != row:
                    own["twice"].append(f"{place} has an earlier row too.")
        if own is not faults:
            unmatched = [fault.rstrip(".") for kind in own.values() for fault in kind]
            remedy = "Put them right, or name the table with --labels and pass --on-error skip."
            self._account += left_out("row", "with no image of its own", unmatched, remedy)
        return found

    def _with_rows(self, entries: list[Entry], faults: Faults) -> list[Entry]:
        described = {entry.split for entry in self._row_of}
        lacking = [
            e
            for e in entries
            if e not in self._row_of and (e.split in described or not is_test(e.split))
        ]
        where = _where(self._source)
        if self._choices.is_given:
            faults["no row"] += [f"{entry.path} has no row in {where}." for entry in lacking]
            gone = {*lacking}
            return [entry for entry in entries if entry not in gone]
        if lacking and self._names:
            self._warnings.append(
                f"There is no row in {where} for {plural(len(lacking), 'image')}, whose fields are "
                f"stored as missing: {some([e.name for e in lacking], 3)}. To leave them out, name "
                "the table with --labels and pass --on-error skip."
            )
        return entries

    def _take_splits(self) -> None:
        splits = self._source._traits.splits
        if len(self._row_of) < len(self.entries):
            return
        placed = (
            (e, s, row)
            for s in in_usual_order(splits)
            for e, row in self._row_of.items()
            if row in splits[s]
        )
        self._row_of = {replace(entry, split=split): row for entry, split, row in placed}
        self.entries = list(self._row_of)

    def keep(self, entries: Sequence[Entry]) -> Traits:
        """Settle the records, the `fields` and their `notes`. Return what the table has to say."""
        rows = np.array([self._row_of.get(entry, -1) for entry in entries])
        self._rows, self._row_of, self.entries = MemoryTable(rows), {}, []
        self.fields, layout, self._codes = {}, layout_of(self._source), None
        for old, new in self._names.items():
            field = layout.schema[old]
            optional = field.optional or bool((rows < 0).any())
            if old == self.label and not field.classes and not isinstance(self._source, Csv):
                field, self._codes = _as_classes(self._source, old)
            self.fields[new] = replace(field, optional=optional)
        notes = notes_of(self._source.schema)
        self.notes = {
            name: {key: value for key, value in notes.get(name, {}).items() if key != "label"}
            for name, new in self._names.items()
            if name == new and name != self.label
        }
        rooms = string_rooms([layout])
        longest = {
            new: rooms[old]
            for old, new in self._names.items()
            if old in rooms and old != self.label
        }
        traits: Traits = self._source._traits
        warnings = [*traits.warnings, *self._warnings, *self._other_classes(entries, rows)]
        self._choices = replace(self._choices, target=None)
        return replace(
            traits, longest=longest, account=traits.account + self._account, warnings=warnings
        )

    def _other_classes(self, entries: Sequence[Entry], rows: Ints) -> list[str]:
        """Warn where the folders give the classes, and a column that is named for them disagrees."""
        if self.label or self._choices.label or self._choices.target or not self._has_classes:
            return []
        schema, warnings = self._source.schema, []
        for name in (n for n in schema if NAMES_CLASSES.fullmatch(n) and _may_be_names(schema[n])):
            cells = _cells(self._source, name)
            pairs = {
                (e.label, cells[row]) for e, row in zip(entries, rows, strict=True) if row >= 0
            }
            if any(len({*side}) < len(pairs) for side in zip(*pairs, strict=True)):
                warnings.append(
                    f"The classes are the folders, and the column {name!r} of {_where(self._source)} "
                    f"has others. Say which to take with --label folder or --label {name}."
                )
        return warnings

    def take(self, rows: Ints) -> Batch:
        own = self._rows.take(rows)
        batch = renamed(self._source.take(np.maximum(own, 0)), self._names)
        batch |= {"label": self._codes.take(np.maximum(own, 0))} if self._codes else {}
        marks = [presence(name) for name, field in self.fields.items() if field.optional]
        return batch | {mark: batch.get(mark, True) & (own >= 0) for mark in marks}

    def fingerprint(self) -> object:
        return self._source.fingerprint(), self._rows.fingerprint()


def _where(source: Source) -> str:
    return some(source._traits.inputs, 2) or "the table"


def _new_name(source: Source, name: str) -> str:
    """An option may give a column's name from before --rename."""
    options = getattr(getattr(source, "_arguments", None), "options", {})
    return str((options.get("rename") or {}).get(name, name))


def _parts(source: Source, index: _Index) -> list[_Part]:
    traits = source._traits
    splits = traits.splits or {"": range(len(source))}
    if sum(traits.rows_by_input) != len(source):
        return [_Part(rows, s, traits.origins.get(s, _where(source))) for s, rows in splits.items()]
    parts, start, folders = [], 0, index.folders()
    for file, count in zip(traits.inputs, traits.rows_by_input, strict=True):
        folder, name = posixpath.split(name_as_text(plain_path(file)))
        split = next((split for split, rows in splits.items() if start in rows), "")
        is_metadata = folder in folders and bool(METADATA.fullmatch(name))
        parts.append(_Part(range(start, start + count), split, file, folder, is_metadata))
        start += count
    return parts


def _may_be_names(field: Field) -> bool:
    return not field.shape and (field.dtype in ("string", "bytes") or "int" in field.dtype)


def _column(source: Source, name: str) -> tuple[Array, Array]:
    """Return a column of single values, and which rows have one."""
    values, has = [], []
    for start in range(0, len(source), _ROWS_AT_ONCE):
        batch = source._values(name, np.arange(start, min(start + _ROWS_AT_ONCE, len(source))))
        values.append(np.asarray(batch[name]))
        has.append(batch.get(presence(name), np.ones(len(values[-1]), bool)))
    return np.concatenate(values), np.concatenate(has)


def _cells(source: Source, name: str) -> list[str]:
    """Return a column as text. A missing value is empty."""
    (values, has), classes = _column(source, name), source.schema[name].classes
    cells = (classes[value] if classes else value for value in values.tolist())
    texts = (c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in cells)
    return [text * there for text, there in zip(texts, has.tolist(), strict=True)]


def _as_classes(source: Source, name: str) -> tuple[Field, MemoryTable]:
    if (field := source.schema[name]).shape:
        raise InputError(
            f"{_where(source)}: {name!r} is {field}, and a label is one value. Leave out --label."
        )
    values, has = _column(source, name)
    labels, codes = find_labels(name, [values[has]]), np.zeros(len(values), np.int64)
    codes[has] = labels.encode(values[has])
    return Field("int64", classes=labels.field.classes), MemoryTable(codes)


def _read_as(source: Csv, target: Schema, key: str, label: str | None) -> Csv:
    """Return the table with the types and features that the dataset's had."""
    names = {name: name for name in target if name not in ("name", "image", "label", key)}
    names |= {"label": label} if label and "label" in target else {}
    columns = {name: {"columns": each} for name, each in recorded(target, "columns").items()}
    columns |= {names[n]: {"category": True} for n in recorded(target, "category") if n in names}
    fields = {new: target[old] for old, new in names.items()}
    return source._expecting(with_notes(fields, columns)) if fields else source


def _likely_label(source: Source, key: str, may_guess: bool) -> str | None:
    """Return the column that is named for classes, or else the only other one, if its values repeat."""
    schema = source.schema
    others = [name for name in schema if name not in (key, "column_1")]
    inputs = recorded(schema, "category") if len(others) > 1 else {}
    named = [name for name in others if NAMES_CLASSES.fullmatch(name)]
    named = named or [name for name in others if label_classes(schema[name]) and name not in inputs]
    if len(found := named or others * may_guess) != 1:
        return None
    if (
        "float" in schema[found[0]].dtype
        or schema[found[0]].shape
        or NAMES_TEXT.fullmatch(found[0])
    ):
        return None
    return found[0] if named or repeats(_cells(source, found[0])) else None
