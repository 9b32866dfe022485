"""Which files of a folder a dataset has already, and which of those have changed or gone."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.shard import REMEDY
from recordkit.dataset.split import Split, view_of
from recordkit.errors import DamagedDatasetError, InputError, OptionError
from recordkit.format.batches import records_of
from recordkit.kinds import kind_of
from recordkit.schema import Field
from recordkit.sources.source import CHANGED_AT, Source
from recordkit.text import plural, some

_SLACK_NS = 3600 * 10**9  # A file is read some time before its shard is finished.
_AT_ONCE = 64


def new_rows(source: Source, dataset: Dataset) -> tuple[Ints, list[str]]:
    """Return the source's rows that the dataset lacks, and warnings about the others."""
    if "name" not in dataset.schema:
        raise OptionError(f"{dataset.path} has no field `name`, by which --update knows its files.")
    try:
        return _new_rows(source, dataset)
    except DamagedDatasetError as error:
        raise DamagedDatasetError(
            f"{str(error).removesuffix(REMEDY)}Run `recordkit repair`. An --update of the copy "
            "then adds the lost files again."
        ) from None


def _matches(source: Source, dataset: Dataset) -> tuple[list[str], list[tuple[Split, Any, Ints]]]:
    """Return the source's names. For each split, add its names, and the row of each or -1.

    Given splits may each have a file of one name, so a row in the same split is preferred.
    """
    names = source._values("name", np.arange(len(source)))["name"].tolist()
    rows: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    stored = {key: split["name"].tolist() for key, split in dataset.items()}
    found = {key: np.full(len(own), -1) for key, own in stored.items()}
    taken = set[int]()
    for key, own in stored.items():
        inside = source._traits.splits.get(key, ())
        for record, name in enumerate(own):
            found[key][record] = next((row for row in rows.get(name, ()) if row in inside), -1)
        taken.update(found[key].tolist())
    for key, own in stored.items():
        for record in np.flatnonzero(found[key] < 0).tolist():
            if each := rows.get(own[record]):
                found[key][record] = row = min(each, key=taken.__contains__)
                taken.add(row)
    return names, [(dataset[key], stored[key], found[key]) for key in stored]


def unseen_rows(source: Source, dataset: Dataset) -> Ints:
    """Return the source's rows whose names the dataset lacks."""
    is_new = np.ones(len(source), bool)
    for _, _, found in _matches(source, dataset)[1]:
        is_new[found[found >= 0]] = False
    return np.flatnonzero(is_new)


def _new_rows(source: Source, dataset: Dataset) -> tuple[Ints, list[str]]:
    (names, matches), gone, changed = _matches(source, dataset), list[str](), list[str]()
    is_new = np.ones(len(names), bool)
    for split, stored, found in matches:
        gone += compress(stored, found < 0)
        is_new[found[found >= 0]] = False
        records = np.flatnonzero(found >= 0)
        changed_at = source._values(CHANGED_AT, found[records])[CHANGED_AT]
        records = records[changed_at > _written_at(split, records) - _SLACK_NS]
        for start in range(0, len(records), _AT_ONCE):
            part = records[start : start + _AT_ONCE]
            changed += compress(
                (stored[n] for n in part), _differ(source, found[part], split, part)
            )
    warnings: list[str] = []
    unless = " If they are the same, give the first conversion's options, such as --crop."
    for what, listed, more in ("changed", changed, unless), ("gone", gone, ""):
        if listed:
            warnings.append(
                f"{plural(len(listed), 'file')} {what} since the conversion: {some(sorted(listed), 10)}. "
                f"The dataset keeps the records that it has.{more}"
            )
    lost = {*map(os.path.basename, gone)}
    if moved := [name for name in compress(names, is_new) if os.path.basename(name) in lost]:
        warnings.append(
            f"{plural(len(moved), 'new file')} may only have moved: {some(sorted(moved), 10)}. If so, "
            "the dataset now has two records of each, perhaps in two splits. To change a file's "
            "class, convert everything anew."
        )
    return np.flatnonzero(is_new), warnings


def check_new(source: Source, dataset: Dataset) -> None:
    """Refuse to append files that the dataset has. A copy could land in another split."""
    names, matches = _matches(source, dataset) if "name" in dataset.schema else ([], [])
    for split, _, found in matches:
        records = np.flatnonzero(found >= 0)[:_AT_ONCE]
        differing = _differ(source, found[records], split, records) if len(records) else ()
        for record, differs in zip(records, differing, strict=True):
            if not differs:
                raise OptionError(
                    f"{dataset.path} has {names[found[record]]} already, so nothing was added. "
                    "To add only the new files, pass --update in place of --append."
                )


def _written_at(split: Split, records: Ints) -> Ints:
    """Return when each record's shard was written; in a store, long ago."""
    store = view_of(split).store
    times = np.array([0 if s.is_remote else os.stat(str(s.path)).st_mtime_ns for s in store.shards])
    found: Ints = times[store.starts.searchsorted(records, "right") - 1]
    return found


def _differ(source: Source, rows: Ints, split: Split, records: Ints) -> Iterator[bool]:
    """Compare values. Two image files may differ, and yet hold the same pixels."""
    schema = source.schema
    try:
        theirs = source.take(rows)
    except InputError:  # One of the files is no longer an image.
        for n in range(len(rows)):
            yield from _differ(source, rows[[n]], split, records[[n]]) if len(rows) > 1 else [True]
        return
    ours = view_of(split).columns(records, [*schema])

    def same(field: Field, a: Any, b: Any) -> bool:
        if (kind := kind_of(field)).holds_files and a and b and a != b:
            a, b = kind.decoded_value(a), kind.decoded_value(b)
        if not isinstance(a, np.ndarray | np.generic) or b is None:
            return a is b or (b is not None and bool(np.all(a == b)))
        return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")

    for old, new in zip(records_of(schema, ours), records_of(schema, theirs), strict=True):
        yield not all(same(field, old[name], new[name]) for name, field in schema.items())
