"""Which files of a folder a dataset has already, and which of those have changed or gone."""

import logging
import os
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split import Split, view_of
from recordkit.errors import InputError, OptionError
from recordkit.format.batches import records_of
from recordkit.images.decode_images import decode_image
from recordkit.schema import Field
from recordkit.sources.source import Source
from recordkit.text import plural, some

log = logging.getLogger("recordkit")

_SLACK_NS = 3600 * 10**9  # A file is read some time before its shard is finished.
_AT_ONCE = 64


def new_rows(source: Source, conformed: Source, dataset: Dataset) -> Ints:
    """Return the source's rows that the dataset lacks, and report what has become of the others."""
    if "name" not in dataset.schema:
        raise OptionError(f"{dataset.path} has no field `name`, by which --update knows its files.")
    names = source._values("name", np.arange(len(source)))["name"].tolist()
    rows, gone, changed = {name: row for row, name in enumerate(names)}, list[str](), list[str]()
    is_new = np.ones(len(names), bool)
    for split in dataset.values():
        stored = split["name"].tolist()
        found = np.array([rows.get(name, -1) for name in stored])
        gone += compress(stored, found < 0)
        is_new[found[found >= 0]] = False
        records = np.flatnonzero(found >= 0)
        records = records[
            source._changed_at(found[records]) > _written_at(split, records) - _SLACK_NS
        ]
        for start in range(0, len(records), _AT_ONCE):
            part = records[start : start + _AT_ONCE]
            changed += compress(
                (stored[n] for n in part), _differ(conformed, found[part], split, part)
            )
    unless = " If they are the same, give the first conversion's options, such as --shorter-side."
    for what, listed, more in ("changed", changed, unless), ("gone", gone, ""):
        if listed:
            log.warning(
                f"{plural(len(listed), 'file')} {what} since the conversion: {some(sorted(listed), 10)}. "
                f"The dataset keeps the records that it has.{more}"
            )
    lost = {*map(os.path.basename, gone)}
    if moved := [name for name in compress(names, is_new) if os.path.basename(name) in lost]:
        log.warning(
            f"{plural(len(moved), 'new file')} may only have moved: {some(sorted(moved), 10)}. If so, "
            "the dataset now has two records of each, perhaps in two splits. To change a file's "
            "class, convert everything anew."
        )
    return np.flatnonzero(is_new)


def check_new(source: Source, conformed: Source, dataset: Dataset) -> None:
    """Refuse to append files that the dataset has. A copy could land in another split."""
    if not source._names_files or "name" not in dataset.schema:
        return
    names = source._values("name", np.arange(len(source)))["name"].tolist()
    rows = {name: row for row, name in enumerate(names)}
    for split in dataset.values():
        found = np.array([rows.get(name, -1) for name in split["name"].tolist()])
        records = np.flatnonzero(found >= 0)[:_AT_ONCE]
        differing = _differ(conformed, found[records], split, records) if len(records) else ()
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
    ours = view_of(split).columns(records, [*schema], decode=False)

    def same(field: Field, a: Any, b: Any) -> bool:
        if field.encoding == "image" and a and b and a != b:
            a, b = decode_image(field, a), decode_image(field, b)
        if not isinstance(a, np.ndarray | np.generic) or b is None:
            return a is b or (b is not None and bool(np.all(a == b)))
        return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")

    for old, new in zip(records_of(schema, ours), records_of(schema, theirs), strict=True):
        yield not all(same(field, old[name], new[name]) for name, field in schema.items())
