"""The `x` and `y` options: from a dict of columns to what a training loop takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from recordkit.columns import MASK, Array, Batch, Ragged, presence
from recordkit.dataset.split import Split, view_of
from recordkit.errors import OptionError
from recordkit.loader.padding import length_columns, length_of
from recordkit.transforms.check_steps import Transform, has_function, listed_steps
from recordkit.transforms.pairs import tables_of

Names: TypeAlias = str | Sequence[str] | None


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


@dataclass(frozen=True)
class Targets:
    """One name gives a column, and several give a dict. With `y` alone, `x` is all the rest."""

    x: Names
    y: Names
    is_padded: bool = False

    def fields(self, split: Split, fields: Names, transform: Transform) -> list[str] | None:
        """Return the fields that have to be read."""
        schema, named = view_of(split).store.layout.schema, listed(self.x) + listed(self.y)
        is_free = has_function(listed_steps(transform))  # It may need any field, and add any.
        images = {tables_of(name): name for name in schema if tables_of(name) not in schema}
        origins = images | length_columns(schema) if self.is_padded else images
        named = [origins.get(name, name) for name in named if name in schema or not is_free]
        for name in (self.x, self.y):
            if isinstance(name, str) and name in named and name in schema and schema[name].optional:
                raise OptionError(
                    f"{name!r} is optional, and a missing value would pass for zero. Name it in a "
                    f"list, [{name!r}], to get it in a dict beside {presence(name)}."
                )
        if self.x is None or is_free:
            return None if fields is None else listed(fields) + named
        return named

    def __call__(self, batch: Batch) -> Any:
        """Return the batch, x, or (x, y). Where rows are padded, the mask ends the tuple."""
        if self.x is None and self.y is None:
            return batch
        taken = {MASK, *listed(self.y), *map(presence, listed(self.y))}
        taken |= {*map(length_of, listed(self.y))} if self.is_padded else set()
        rest = {name: column for name, column in batch.items() if name not in taken}
        parts = [rest if self.x is None else _picked(batch, self.x)]
        parts += [] if self.y is None else [_picked(batch, self.y)]
        parts += [batch[MASK]] if MASK in batch else []
        return parts[0] if len(parts) == 1 else tuple(parts)


def _picked(batch: Batch, names: str | Sequence[str]) -> Any:
    if missing := [name for name in listed(names) if name not in batch]:
        raise OptionError(f"The transform gives no {missing[0]!r}. It gives: {', '.join(batch)}.")
    if isinstance(names, str):
        return batch[names]
    return {key: batch[key] for name in names for key in (name, presence(name)) if key in batch}


def as_tensors(batch: Batch, to_tensor: Callable[[Array], Any]) -> Batch:
    """Return a batch with its numbers as a framework's tensors, and its text in lists."""

    def converted(column: Any) -> Any:
        if not isinstance(column, Ragged):
            return column.tolist() if column.dtype.hasobject else to_tensor(column)
        if column.values.dtype.hasobject:
            return column
        return Ragged(to_tensor(column.values), to_tensor(column.offsets))

    return {name: converted(column) for name, column in batch.items()}
