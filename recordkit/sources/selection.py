"""`--fields`, `--drop` and `--rename`: which of a source's columns are kept, and as what."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from recordkit.columns import Batch, presence
from recordkit.errors import OptionError
from recordkit.text import some

Names: TypeAlias = str | Sequence[str] | None


def listed_names(given: Names) -> list[str]:
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given or ())]


def matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the names that are meant, in the order given. A name that exists is never a pattern."""
    known, found = set(names), []
    for pattern in patterns:
        inside = (n for n in names if fnmatchcase(n, pattern) or n.startswith(f"{pattern}."))
        if not (matches := [pattern] if pattern in known else list(inside)):
            raise OptionError(f"There is no column {pattern!r}. The columns: {some(names, 40)}.")
        found += matches
    return found


class Selection:
    def __init__(self, fields: Names, drop: Names, rename: Mapping[str, str] | None) -> None:
        self.fields, self.drop = listed_names(fields), listed_names(drop)
        self.rename = dict(rename or {})

    def __bool__(self) -> bool:
        return bool(self.fields or self.drop or self.rename)

    def original(self, name: str) -> str:
        """Return the column that another option means: it may give the old name or the new."""
        return next((old for old, new in self.rename.items() if new == name), name)

    def apply(self, names: Sequence[str], needed: Iterable[str | None] = ()) -> dict[str, str]:
        """Return the new name of each column that is kept. Those `needed` are, unless dropped."""
        names = list(names)
        kept = matching(map(self.original, self.fields), names) if self.fields else names
        kept = [*kept, *(name for name in needed if name in names)]
        dropped = set(matching(self.drop, names))
        if unknown := self.rename.keys() - set(names):
            raise OptionError(
                f"There is no column {min(unknown)!r}. The columns: {some(names, 40)}."
            )
        found = {name: self.rename.get(name, name) for name in kept if name not in dropped}
        if not found:
            raise OptionError("--fields and --drop leave no column. Keep at least one.")
        if len(set(found.values())) < len(found):
            raise OptionError("--rename gives two columns one name. Rename or drop the other too.")
        return found


def renamed(batch: Batch, names: Mapping[str, str]) -> Batch:
    """Return the columns that have a new name, under it."""
    marks = {presence(old): presence(new) for old, new in names.items() if presence(old) in batch}
    return {new: batch[old] for old, new in {**names, **marks}.items()}
