"""The records that are to be brought into another schema, and why they sometimes cannot be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, presence
from recordkit.schema import Schema

_ROWS_AT_ONCE = 1 << 16


class Disagreement(Exception):
    """A field cannot keep its meaning. Callers say whose the two schemas are."""

    def __init__(self, name: str, reason: str = "") -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason


@dataclass(frozen=True, eq=False)
class Side:
    """`read` gives a batch with one field, for the few questions that a schema cannot answer."""

    schema: Schema
    length: int
    read: Callable[[str, Ints], Batch]
    infers_types: bool = False  # From the values, so that a few rows may give narrower ones.
    _distinct: dict[str, list[Any]] = field(default_factory=dict)

    def distinct(self, name: str) -> list[Any]:
        """Return the values that a field of single values has."""
        if name not in self._distinct:
            parts = [
                np.unique(np.asarray(batch[name])[batch.get(presence(name), slice(None))])
                for batch in self._batches(name)
            ]
            self._distinct[name] = np.unique(np.concatenate(parts)).tolist() if parts else []
        return self._distinct[name]

    def is_empty(self, name: str) -> bool:
        """Say whether no record has the field. Its type then says nothing."""
        marks: Iterator[Array] = (batch[presence(name)] for batch in self._batches(name))
        return self.schema[name].optional and not any(has.any() for has in marks)

    def has_no_items(self, name: str) -> bool:
        """Say whether all of a field's lists are empty."""
        columns = (batch[name] for batch in self._batches(name))
        return not any(isinstance(column, Ragged) and len(column.values) for column in columns)

    def _batches(self, name: str) -> Iterator[Batch]:
        for start in range(0, self.length, _ROWS_AT_ONCE):
            yield self.read(name, np.arange(start, min(start + _ROWS_AT_ONCE, self.length)))
