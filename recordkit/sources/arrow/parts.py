"""What a reader of tables gives, and what it is told."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

from recordkit.errors import InputError
from recordkit.schema import is_reserved
from recordkit.sources.selection import Selection

ColumnPath: TypeAlias = tuple[str, ...]  # The structs around a column, and its own name.

BATCH_BYTES = 8_000_000
BATCH_CELLS = 2_000_000
MAX_DEPTH = 32
MAX_ROW_BYTES = 256_000_000


class BadFileError(InputError):
    """A whole file cannot be used. `--on-error skip` leaves it out."""

    def __init__(self, message: str, remedy: str = "Copy or save it again") -> None:
        super().__init__(message)
        self.remedy = remedy


@dataclass(frozen=True)
class Part:
    """A file, or a table in memory. Its record batches may differ in their columns and types."""

    name: str
    split: str
    batches: Callable[[], Iterator[Any]]
    once: bool = False  # Reading it again costs more than spooling it, or is not possible.
    sparse: bool = False  # A column that it lacks is just missing values.
    key: str | None = None  # The column that says more than a row's number does.
    # By column, as Hugging Face describes them. Reading may add to it.
    features: Mapping[str, Any] = field(default_factory=dict)
    shown: Sequence[str] | None = None  # The columns that a Hugging Face dataset is set to give.
    # By column, the type for floats that are whole numbers with gaps. Reading may add to it.
    whole: Mapping[ColumnPath, Any] = field(default_factory=dict)


def items_of(feature: Any) -> Any:
    """Return Hugging Face's description of a list's items, or None if it describes no list."""
    if isinstance(feature, list):
        return feature[0] if feature else None
    is_list = isinstance(feature, Mapping) and isinstance(feature.get("_type"), str)
    return feature.get("feature") if is_list else None


def feature_at(features: Any, path: ColumnPath) -> Mapping[str, Any]:
    """Return a column's description. A member of the objects in a list is described as a list."""
    in_list = False
    for name in path:
        if (items := items_of(features)) is not None:
            features, in_list = items, True
        features = features.get(name) if isinstance(features, Mapping) else None
    if not isinstance(features, Mapping) or not path:
        return {}
    return {"feature": features} if in_list else features


def with_columns(parts: Sequence[Part], columns: Mapping[str, Sequence[Any]]) -> list[Part]:
    """Add columns that have one value for each part, unless a part has its own of that name."""
    import pyarrow as pa

    arrays = {name: pa.array(values) for name, values in columns.items()}

    def batches(number: int) -> Iterator[Any]:
        for batch in parts[number].batches():
            for name in (name for name in arrays if name not in batch.schema.names):
                batch = batch.append_column(name, pa.repeat(arrays[name][number], len(batch)))
            yield batch

    return [replace(part, batches=partial(batches, n)) for n, part in enumerate(parts)]


def dotted(path: ColumnPath) -> str:
    """Return a column's name. Names such as `__index_level_0__` are kept for our own columns."""
    name = ".".join(path)
    return name.strip("_") or "_" if is_reserved(name) else name


def is_unnamed_index(path: ColumnPath) -> bool:
    """Say whether pandas has saved an index in this column. It does so unless that is a range."""
    return len(path) == 1 and bool(re.fullmatch(r"__index_level_\d+__", path[0]))


class Wanted:
    """Says of each column, before all of them are known, whether it may be kept."""

    def __init__(
        self,
        selection: Selection,
        label: str | None,
        also: str | None = None,
        masks: Mapping[str, bool] | None = None,
    ) -> None:
        """The label is kept whatever `selection` picks. So is `also`, if there is such a column.

        `masks` says of each column of masks whether the user has named it, so that it must exist.
        """
        self.masks = {selection.original(name): named for name, named in (masks or {}).items()}
        self.selection, self.label = selection, label and selection.original(label)
        self.needed = self.label or (also and selection.original(also))
        self.names: dict[str, None] = {}  # Of all the columns that have been met.
        self._fields = [*map(selection.original, selection.fields)]
        self._known: dict[ColumnPath, bool] = {}

    def column(self, path: ColumnPath) -> bool:
        self.names[dotted(path)] = None
        return self.inside(path)

    def inside(self, path: ColumnPath) -> bool:
        """Say whether this column, or anything in this struct, may be kept."""
        if path not in self._known:
            name, around = dotted(path), [dotted(path[:n]) for n in range(1, len(path) + 1)]
            dropped = any(
                pattern in around or ({*"*?"} & {*pattern} and fnmatchcase(name, pattern))
                for pattern in self.selection.drop
            )
            self._known[path] = not dropped and any(
                fnmatchcase(name, p) or f"{name}.".startswith(f"{p}.") or p.startswith(f"{name}.")
                for p in ([*self._fields, self.needed or ""] if self._fields else ["*"])
            )
        return self._known[path]
