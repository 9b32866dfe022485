"""Which column of a table names the images, and which one gives their classes."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from recordkit.errors import InputError, OptionError
from recordkit.sources.images.folders import without_ending
from recordkit.text import some

# From a row's number and one of its cells, to the image that the cell means, if any.
Find: TypeAlias = Callable[[int, str], Hashable | None]

NAMES_FILES = re.compile(r"(?i)id|file|image|img|name|path|photo|pic|cover")
NAMES_CLASSES = re.compile(r"(?i)labels?|class|target|category")
NAMES_TEXT = re.compile(r"(?i)(.*[ _.])?(text|caption|prompt|description|sentence)s?")
_NAMES_IMAGES = re.compile(r"(?i)(file|image|img|photo|picture)[ _]?(name|id|no|number)?")
_NAMES_ROWS = re.compile(r"(?i)column_1|index|idx|row|#|unnamed: 0|__index_level_0__")
_ANY_ENDING = re.compile(r"\.[^\W\d]\w{1,4}$")
_SAMPLE = 1000


@dataclass(frozen=True)
class _Column:
    name: str
    images: int  # How many its first cells name, whatever their endings.
    is_distinct: bool
    is_counter: bool
    is_numbers: bool
    has_endings: bool

    @classmethod
    def of(cls, name: str, cells: Sequence[str], find: Find) -> "_Column":
        cells = cells[:_SAMPLE]
        found = [find(n, c) or find(n, _ANY_ENDING.sub("", c)) for n, c in enumerate(cells) if c]
        return cls(
            name,
            images := len({*found} - {None}),
            max(images, len({*cells})) >= 0.9 * len(found),
            is_counter(cells),
            2 * sum(cell.isdecimal() for cell in cells) > len(cells),
            2 * sum(without_ending(cell) != cell for cell in cells) > len(cells),
        )


def is_counter(cells: Sequence[str]) -> bool:
    """Say whether the cells count rows from 0 or 1, perhaps anew for each file."""
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,17}", cell) for cell in cells):
        return False
    numbers = [*map(int, cells)]
    steps = [b - a for a, b in pairwise(numbers) if b != numbers[0]]
    return numbers[:1] in ([0], [1]) and {*steps} <= {1} and 2 * len(steps) >= len(numbers) - 1


def check_column(option: str, name: str, columns: Collection[str], where: str) -> str:
    if name not in columns:
        raise OptionError(
            f"{where} has no column {name!r} for {option}. The columns: {some([*columns], 40)}."
        )
    return name


def key_column(
    columns: Mapping[str, Sequence[str]], find: Find, label: str | None, where: str
) -> str:
    """Return the one column that names the images. Columns that name the same images are one."""
    likely = _likely([_Column.of(name, cells, find) for name, cells in columns.items()], label)
    if not likely:
        raise InputError(
            f"{where}: of the columns, none of {some([*columns])} names the images. "
            "Check the folder and the table, or name the column with --key."
        )
    for row, cells in enumerate(zip(*(columns[c.name] for c in likely), strict=True)):
        if len(cells) > 1 and len({find(row, cell) for cell in cells}) > 1:
            raise InputError(
                f"{where}: the columns {some([c.name for c in likely])} could each name the images, "
                f"and they differ in row {row + 1:,}: {some([*map(repr, cells)])}. "
                "Say which one does with --key COLUMN."
            )
    return max(likely, key=lambda c: (not c.is_numbers, bool(NAMES_FILES.search(c.name)))).name


def _likely(columns: list[_Column], label: str | None) -> list[_Column]:
    plain = [c for c in columns if c.name != label and not NAMES_CLASSES.fullmatch(c.name)]
    columns = plain if any(c.images for c in plain) else columns
    if not (most := max((c.images for c in columns), default=0)):
        return []
    fits = [c for c in columns if c.images == most or (c.is_distinct and 2 * c.images > most)]
    if all(c.is_counter for c in fits):
        # A counter fits any numbered files, so names that fit badly are as likely.
        others = (c for c in columns if c not in fits and c.is_distinct)
        fits += [
            c
            for c in others
            if c.has_endings
            or (c.images and not c.is_numbers)
            or (_NAMES_IMAGES.fullmatch(c.name) and not c.is_counter)
        ]
    if names := [c for c in fits if not c.is_numbers and 2 * c.images > most]:
        return names
    return [c for c in fits if not (c.is_counter and _NAMES_ROWS.fullmatch(c.name))] or fits


def repeats(values: Sequence[Hashable]) -> bool:
    """Say whether values recur often enough to be classes."""
    return 2 * len({*values}) <= len(values) + 1
