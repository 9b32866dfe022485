"""What a dataset must hold, in plain lists and dicts, and the checks of a real one against that."""

import hashlib
import io
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from posixpath import basename

import numpy as np
import pyarrow as pa
from PIL import Image

import recordkit as rk
from tests.crossed.schema_entries import Picture


def same(got, right, what):
    assert got == right, f"{what}:\n  got   {got!r:.600}\n  right {right!r:.600}"


def plain(record):
    """Return a source's record as readers must give it: pixels for files, and classes as text."""
    values = {name: v.pixels if isinstance(v, Picture) else v for name, v in record.items()}
    return values | ({} if values.get("label") is None else {"label": str(values["label"])})


def hashed_split(key, seed, shares):
    """Return a key's split, as docs/splits.md says to find it."""
    point = int(hashlib.sha256(f"{seed}:{key}".encode()).hexdigest()[:16], 16) / 2**64
    ends = accumulate(shares[name] for name in sorted(shares))
    return sorted(shares)[sum(end <= point for end in ends)]


def class_names(split):
    return {name: field.classes for name, field in split.schema.items() if field.classes}


def _features(table):
    notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return notes.get("info", {}).get("features", {})


def listed(column):
    """Return any framework's column as nested lists."""
    if isinstance(column, rk.Ragged):
        values, offsets = listed(column.values), listed(column.offsets)
        return [values[start:stop] for start, stop in pairwise(offsets)]
    if hasattr(column, "to_list"):
        return listed(column.to_list())
    if hasattr(column, "numpy"):
        column = column.numpy()
    if isinstance(column, np.ndarray | np.generic):
        column = column.tolist() if column.dtype != object else list(column)
        if not (isinstance(column, list) and column and isinstance(column[0], bytes | np.ndarray)):
            return column
    if isinstance(column, list | tuple):
        return [*map(listed, column)]
    return column.decode() if isinstance(column, bytes) else column


def _named(value, names):
    if isinstance(value, list):
        return [names[code] for code in value]
    return None if value is None else names[value]


def _tidied(record):
    if record.get("label") is not None:
        record["label"] = str(record["label"])
    for name in {"image", "mask"} & {*record}:
        if np.shape(record[name][0][0]) == (1,):  # Grey, from a PNG.
            record[name] = np.squeeze(record[name], 2).tolist()
    if "name" in record:
        record["name"] = basename(record["name"])
    return record


def record_of(values, names):
    """Return `split[i]` in the source's terms: with class names, structs, and nulls in lists."""
    return _record({name: listed(value) for name, value in values.items()}, names)


def _record(values, names):
    record = {}
    marks = {n.removesuffix(".present"): values.pop(n) for n in [*values] if n.endswith(".present")}
    for name, value in values.items():
        if isinstance(marks.get(name), list):
            value = [v if real else None for v, real in zip(value, marks[name], strict=True)]
        *structs, own = name.split(".")
        place = record
        for struct in structs:
            place = place.setdefault(struct, {})
        place[own] = _named(value, names[name]) if name in names else value
    if chat := record.get("chat"):
        turns = zip(*chat.values(), strict=True)
        record["chat"] = [dict(zip(chat, turn, strict=True)) for turn in turns]
    return _tidied(record | {name: None for name, real in marks.items() if real is False})


def records_of(batch, names):
    """Return the records of a batch, without any padding."""
    columns = {name: listed(column) for name, column in batch.items()}
    fields = [name for name in columns if not name.startswith("__")]
    count = len(columns[fields[0]])
    same({len(column) for column in columns.values()}, {count}, "The lengths of a batch's columns")
    has = {name: columns.get(f"__has_{name}__", [True] * count) for name in fields}
    return [
        _record({name: columns[name][n] if has[name][n] else None for name in fields}, names)
        for n, real in enumerate(columns.get("__mask__", [True] * count))
        if real
    ]


def exported_records(table, like):
    """Return an exported table's records, as pyarrow and Pillow read them."""
    columns = table.to_pydict()
    for name, feature in _features(table).items():
        inner = feature.get("feature", feature)
        if inner.get("_type") == "ClassLabel" and not pa.types.is_dictionary(table[name].type):
            columns[name] = [_named(value, inner["names"]) for value in columns[name]]
        if inner.get("_type") == "Image":
            columns[name] = [_pixels(v["bytes"], np.shape(like[name])) for v in columns[name]]
    rows = zip(*columns.values(), strict=True)
    return [_tidied(dict(zip(columns, row, strict=True))) for row in rows]


def _pixels(file, shape):
    image = Image.open(io.BytesIO(file))
    return np.asarray(image.convert("RGB") if len(shape) == 3 else image).tolist()


@dataclass
class Model:
    """`records` has each record by its key, and each of `versions` the keys of each split in order."""

    key_field: str
    group_by: str | None
    records: dict = field(default_factory=dict)
    versions: list = field(default_factory=list)
    classes: set = field(default_factory=set)  # All that any source has named.
    numbered: dict = field(default_factory=dict)  # The classes in the order that they were given.
    rule: dict = field(default_factory=dict)  # The first options, if they have `split_by`.

    @property
    def splits(self):
        return self.versions[-1] if self.versions else {}

    def key(self, record):
        return str(record[self.key_field])

    def keys_of(self, records):
        """Return the keys of records that were read. Each value must equal the source's."""
        for record in records:
            assert self.key(record) in self.records, f"No source had {record}."
            same(record, self.records[self.key(record)], "A record")
        return [*map(self.key, records)]

    def indexed(self, split):
        return self.keys_of(records_of(split[np.arange(len(split))], class_names(split)))

    def exported(self, table):
        return self.keys_of(exported_records(table, next(iter(self.records.values()))))

    def read(self, dataset):
        return {name: self.indexed(split) for name, split in dataset.items()}

    def check(self, dataset):
        """The dataset must be just as the model's last version."""
        same(self.read(dataset), self.splits, "The splits")

    def add(self, dataset, homes):
        """Take in a new version. `homes` has the key of each new record, and its allowed splits."""
        before, now, added = self.splits, self.read(dataset), []
        for name in {*before, *now}:
            old, keys = before.get(name, []), now.get(name, [])
            same(keys[: len(old)], old, f"The old records of {name}")
            added += keys[len(old) :]
            strays = [key for key in keys[len(old) :] if name not in homes.get(key, [name])]
            same(strays, [], f"Records that do not belong in {name}")
        same(Counter(added), Counter([*homes]), "The new records")
        self.versions.append(now)
        same(dataset.version, len(self.versions), "The version")
        self._check_groups()
        self._check_rule()
        self._check_classes(class_names(dataset["train"]))
        for name, split in dataset.items():
            same(self.exported(split.to_arrow()), now[name], f"The table of {name}")

    def _check_groups(self):
        homes = defaultdict(set)
        for name, keys in self.splits.items() if self.group_by else ():
            for key in keys:
                homes[self.records[key][self.group_by]].add(name)
        same({g: names for g, names in homes.items() if len(names) > 1}, {}, "Parted groups")

    def _check_rule(self):
        rule, _, name = self.rule.get("split_by", "").partition(":")
        held = {
            s: [self.records[key][name] for key in keys] for s, keys in self.splits.items() if rule
        }
        if rule == "time":
            for a, b in pairwise(self.rule["split"]):
                assert max(held[a]) < min(held[b]), f"{a} does not end before {b} begins: {held}"
            return
        for split, values in held.items():
            if rule == "hash":
                values = [hashed_split(v, self.rule["seed"], self.rule["split"]) for v in values]
            same({*values}, {split}, f"Where the records of {split} belong")

    def _check_classes(self, names):
        for name, old in self.numbered.items():
            same([*names.get(name, ())][: len(old)], [*old], f"The old classes of {name}")
        self.numbered = names
        if self.key_field != "image":  # MNIST always has ten.
            same({*names.get("label", ())} - self.classes, set(), "Classes that no source had")

    def lose(self, keys):
        self.versions = [
            {name: [key for key in own if key not in keys] for name, own in version.items()}
            for version in self.versions
        ]
