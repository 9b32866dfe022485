"""Classes match by name, whether a field holds one of them or a list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recordkit.columns import Array, Ints, Ragged
from recordkit.dataset.agreement.side import Disagreement, Side
from recordkit.errors import InputError
from recordkit.schema import MAX_CLASSES, Schema, label_classes, notes_of

HIDDEN = "-1"  # The label of a record whose class is not published.
_NUMBER = re.compile(r"-?[0-9]{1,18}")


def class_names(schema: Schema, name: str) -> Sequence[str]:
    """Return the names of a field's numbers, if they have any."""
    return schema[name].classes or ()


def is_counted(classes: Sequence[str]) -> bool:
    """Say whether the classes are 0, 1, 2 and so on, so that each number is its own class."""
    return all(text == str(number) for number, text in enumerate(classes))


def are_numbers(classes: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, classes))


def named_values(side: Side, name: str, known: Sequence[str]) -> dict[Any, str]:
    """Return the class that each value of a field stands for, beside the `known` classes."""
    field, own = side.schema[name], class_names(side.schema, name)
    if own and (field.shape or not is_counted(own) or is_counted(known)):
        return dict(enumerate(own))
    # A column that holds only 401 has the classes 0 to 401. The others were never meant.
    found = {value: _as_name(name, value) for value in side.distinct(name)}
    is_declared = own and not notes_of(side.schema).get(name, {}).get("inherited")
    if is_declared or field.dtype in ("string", "bytes") or are_numbers(known):
        return found
    places = [value for value in found if 0 <= value < len(known)]
    if not any(map(str.isdecimal, known)):
        return found | {value: known[int(value)] for value in places}
    if not own and (unclear := {found[value] for value in places} - {*known}):
        raise Disagreement(
            name,
            f"{min(unclear)} may be the name of a new class, or the number of a known one. "
            "Give the classes as text",
        )
    return found


def _as_name(name: str, value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, str) and (isinstance(value, complex) or value % 1):
        raise Disagreement(name, f"{value} is no class, since it is not a whole number")
    return value if isinstance(value, str) else str(int(value))


def with_new_classes(side: Side, name: str, known: Sequence[str]) -> list[str]:
    """Return the known classes, and after them the side's others."""
    classes, seen = list(known), named_values(side, name, known).values()
    if is_counted(known) and not label_classes(side.schema[name]) and all(map(str.isdecimal, seen)):
        end = min(max(map(int, seen), default=0) + 1, MAX_CLASSES)
        classes += map(str, range(len(classes), end))
    return list(dict.fromkeys([*classes, *seen]))


def shared_classes(sides: Sequence[Side], name: str) -> Sequence[str]:
    """Return the classes of a side that has all the others', or else all of them, sorted."""
    single = (side for side in sides if is_single(side.schema, name))
    hiding = [s for s in single if {*named_values(s, name, [HIDDEN]).values()} == {HIDDEN}]
    others = [side for side in sides if side not in hiding]
    if hiding and any(class_names(side.schema, name) for side in others):
        return list(dict.fromkeys([*shared_classes(others, name), HIDDEN]))
    declared = [names for side in sides if (names := class_names(side.schema, name))]
    known = next((names for names in declared if not is_counted(names)), declared[0])
    naming = (s for s in sides if class_names(s.schema, name) or is_single(s.schema, name))
    every = {text for side in naming for text in named_values(side, name, known).values()}
    whole = next((names for names in declared if every <= {*names}), None)
    return whole or sorted(every, key=int if are_numbers([*every]) else None)


def is_single(schema: Schema, name: str) -> bool:
    return schema[name].shape in ((), (1,))


@dataclass(frozen=True)
class Renumber:
    """Gives each of the sorted `values` its class's number."""

    values: Array
    numbers: Ints

    @classmethod
    def of(cls, named: dict[Any, str], classes: Sequence[str]) -> "Renumber":
        places, values = {text: n for n, text in enumerate(classes)}, sorted(named)
        is_text = any(isinstance(value, str | bytes) for value in values[:1])
        numbers = np.array([places[named[value]] for value in values], np.int64)
        return cls(np.array(values, object if is_text else None), numbers)

    @property
    def changes_nothing(self) -> bool:
        return self.values.dtype != object and np.array_equal(self.values, self.numbers)

    def __call__(self, column: Array) -> Array:
        if not len(self.values):
            return np.zeros(len(column), np.int64)
        return self.numbers.take(self.values.searchsorted(column.reshape(-1)), mode="clip")


@dataclass(frozen=True)
class RenumberLists:
    """Numbers with no name, such as the -100 that a loss passes over, stay as they are."""

    name: str
    numbers: Ints
    count: int  # Of the classes that they are numbered among.

    def __call__(self, column: Any) -> Any:
        if isinstance(column, Ragged):
            return replace(column, values=self(column.values))
        if (nameless := (column >= len(self.numbers)) & (column < self.count)).any():
            raise InputError(
                f"{self.name!r} holds {column[nameless][0]}, and names only "
                f"{len(self.numbers):,} classes. Give it a name."
            )
        named = (column >= 0) & (column < len(self.numbers))
        return np.where(named, self.numbers.take(column.astype(np.int64), mode="clip"), column)
