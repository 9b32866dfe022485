"""Warnings about a source that converts, but perhaps not as its user means it to."""

import re
from collections.abc import Iterator
from contextlib import suppress
from unicodedata import normalize

import numpy as np

from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError
from recordkit.sources.source import Source

_NAMES_SPLITS = re.compile(r"(?i)(data_?)?(split|set|subset|usage|partition)")


def advice_on(source: Source) -> Iterator[str]:
    for name, field in source.schema.items():
        yield from _about_classes(name, field.classes or ())
        is_text = field.dtype == "string" and not field.shape
        if (
            (is_text or field.classes)
            and _NAMES_SPLITS.fullmatch(name)
            and not source._traits.splits
        ):
            with suppress(InputError):
                rows = np.unique(np.linspace(0, len(source) - 1, 200).astype(np.int64))
                values = field.classes or source._values(name, rows)[name]
                if len({word for value in set(values) for word in words_in(value)}) > 1:
                    yield (
                        f"The column {name!r} seems to give each record's split, and is not used for "
                        "that. To divide by it, see 'Splits in a column' in docs/views.md."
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
