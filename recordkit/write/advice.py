"""Warnings about a source that converts, but perhaps not as its user means it to."""

import re
from collections.abc import Iterator
from contextlib import suppress
from shlex import quote
from typing import Any
from unicodedata import normalize

import numpy as np

from recordkit.columns import Ragged
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError
from recordkit.format import wire
from recordkit.schema import NUMBERS, is_list, label_classes
from recordkit.sources.path_source import recorded
from recordkit.sources.source import Source
from recordkit.text import some
from recordkit.write.plan import Plan

_SAMPLE = 200
_NARROW = "int8", "int16"  # In no other type can varints pass the factor below.
_COSTLY_FROM, _LEAST_BYTES = 2.5, 1000  # The factor, and the mean size of a list.
_LISTS, _VALUES = 16, 65_536  # In a sample, and of each list.
_NAMES_SPLITS = re.compile(r"(?i)(data_?)?(split|set|subset|usage|partition)")


def warnings_of(plan: Plan, earlier: Dataset | None, most: int = 3) -> list[str]:
    """Return all that can be said against the input before its records are written."""
    traits = plan.source._traits
    more = swapped_features(plan.source, earlier) if earlier else costly_varints(plan.source)
    found = *traits.account.warnings(most), *traits.warnings, *plan.division.warnings
    return [*found, *advice_on(plan.source, plan.options.rule[1]), *more]


def advice_on(source: Source, divided_by: str = "") -> Iterator[str]:
    for name, field in source.schema.items():
        yield from _about_classes(name, label_classes(field))
        is_text = field.dtype == "string" and not field.shape
        if (
            (is_text or label_classes(field))
            and _NAMES_SPLITS.fullmatch(name)
            and not source._traits.splits
            and name != divided_by
        ):
            with suppress(InputError):
                values = label_classes(field) or _sample(source, name)
                if len({word for value in set(values) for word in words_in(value)}) > 1:
                    yield (
                        f"The column {name!r} seems to give each record's split, and is not used for "
                        f"that. To divide by it, pass --split-by value:{name}."
                    )


def costly_varints(source: Source) -> Iterator[str]:
    """A negative number takes ten bytes as a varint, however narrow its type."""
    for name, field in source.schema.items():
        if not is_list(field) or field.encoding != "int64_list" or field.dtype not in _NARROW:
            continue
        stored = raw = 0
        rows = np.unique(np.linspace(0, len(source) - 1, _LISTS).astype(np.int64))
        for row in rows:
            with suppress(InputError):  # Writing reports a bad record, or skips it.
                column = source._values(name, np.array([row]))[name]
                values = np.ravel(column.values if isinstance(column, Ragged) else ())
                if len(values := values[:: 1 + len(values) // _VALUES]):
                    stored, raw = stored + len(wire.varints(values).values), raw + values.nbytes
        if stored > _COSTLY_FROM * raw and stored >= _LEAST_BYTES * len(rows):
            yield (
                f"As varints, the {field.dtype} lists of {name!r} take about {stored / raw:.0f} times "
                f"their size, and are slow to read. To store their bytes, pass --raw {quote(name)}, "
                'or give the Field encoding="raw".'
            )


def _sample(source: Source, name: str) -> Any:
    rows = np.unique(np.linspace(0, len(source) - 1, _SAMPLE).astype(np.int64))
    return source._values(name, rows)[name]


def swapped_features(source: Source, dataset: Dataset) -> Iterator[str]:
    """Where a dataset does not say which columns made its `features`, only values can tell."""
    field = source.schema.get("features")
    if not field or field.dtype not in NUMBERS or len(field.shape) != 1 or is_list(field):
        return
    if "features" in recorded(dataset.schema, "columns"):
        return
    with suppress(InputError):
        old = next(iter(dataset.values()))[:_SAMPLE]["features"]
        new = np.median(_sample(source, "features"), axis=0)
        least, most = np.asarray(old.min(0)), np.asarray(old.max(0))
        odd = np.flatnonzero((new < least) | (new > most))[:_SAMPLE]
        fits = (new[odd, None] >= least[odd]) & (new[odd, None] <= most[odd])
        if len(places := odd[fits.any(1)]) > 1:
            yield (
                f"At the places {some(places.tolist())} of 'features', the new values look like each "
                "other's. If the columns are not in the first conversion's order, this version is "
                f"wrong, and recordkit.open(path, version={dataset.version}) is not."
            )


def _about_classes(name: str, classes: tuple[str, ...]) -> Iterator[str]:
    plain: dict[str, str] = {}
    for each in classes:
        if (
            other := plain.setdefault(normalize("NFKC", each).strip(" .").lower(), each)
        ) != each and len(each) > 2:
            yield f"{name!r} has the classes {other!r} and {each!r}. If they are one, spell it one way."
            return
    numbers = all(re.fullmatch(r"[0-9]{1,9}", each) for each in classes)
    if numbers and sorted(classes) == [*classes] != sorted(classes, key=int):
        yield (
            f"The classes of {name!r} are sorted as text ({', '.join(classes[:4])} and so on), so "
            "a class's number is not its name. Look names up in the field's `classes`."
        )
