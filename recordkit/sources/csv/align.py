"""Matching the columns of several files."""

from collections.abc import Sequence

from recordkit.dataset.split_names import is_test
from recordkit.errors import InputError
from recordkit.sources.csv.dialect import Dialect


def matched_names(dialects: Sequence[Dialect]) -> list[str]:
    """Return all the columns. Later files may order them otherwise, or change their case."""
    first, *others = dialects
    spelling = {name.casefold(): name for name in first.names}
    for dialect in others:
        if dialect.header is None and len(dialect.names) == len(first.names):
            # A later part of one table.
            dialect.names, dialect.unnamed = first.names, first.unnamed
        elif dialect.header is None and len(dialect.names) < len(first.names) - len(first.unnamed):
            raise InputError(
                f"{dialect.file.path} has no header, and fewer columns than {first.file.path}. "
                "Add a header to both, or convert the files apart."
            )
        own = set(dialect.names)
        renamed = (spelling.get(name.casefold(), name) for name in dialect.names)
        dialect.names = [
            old if new in own else new for old, new in zip(dialect.names, renamed, strict=True)
        ]
    return list(dict.fromkeys(name for dialect in dialects for name in dialect.names))


def shared_names(
    dialects: Sequence[Dialect], splits: Sequence[str], wanted: list[str]
) -> list[str]:
    """Return the wanted columns that every file has, or every file but those of a test split."""
    whole = [d for d, split in zip(dialects, splits, strict=True) if not is_test(split)] or dialects
    common = set(wanted).intersection(*(dialect.names for dialect in whole))
    for dialect in dialects:
        for name in sorted(set(dialect.names).intersection(wanted) - common - dialect.unnamed):
            lacking = next(other for other in whole if name not in other.names)
            raise InputError(
                f"{dialect.file.path} has the column {name!r}, and {lacking.file.path} does not. "
                "Leave it out with --drop, or convert the files apart."
            )
    return [name for name in wanted if name in common]
