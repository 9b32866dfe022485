"""Lists of images that are tables: with a header, with more columns, or in another order."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from recordkit.account import Account, left_out
from recordkit.sources.images.folders import without_ending
from recordkit.sources.images.keys import (
    NAMES_CLASSES,
    NAMES_FILES,
    NAMES_TEXT,
    check_column,
    is_counter,
    key_column,
    repeats,
)
from recordkit.sources.images.lists import Line, Row, clean_path
from recordkit.text import some

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*")
_FILE_AND_REST = re.compile(r"""(.*?\.\w{2,5}["']?)\s+(.+)""")
_PATH_FIRST = "path first"  # As a delimiter: spaces, but for those in the path.
_SAMPLE = 50
_MOST_TITLES = 10


@dataclass
class ListReader:
    """Finds the columns of lists, and gathers what there is to say about them.

    `key` and `label` are the columns that the user names. `inherited` is a dataset's label.
    """

    key: str | None = None
    label: str | None = None
    inherited: str | None = None
    names_pairs: bool = False  # Then there are no classes, and a second path is the other half.
    labels: list[str] = field(default_factory=list)  # The columns chosen, where there was a choice.
    columns: dict[str, None] = field(default_factory=dict)  # Of all the lists that are tables.
    warnings: list[str] = field(default_factory=list)
    account: Account = field(default_factory=Account)

    @property
    def _names_a_column(self) -> bool:
        return bool(self.key) or self.label not in (None, "folder")

    def arranged(self, lines: list[Line], find: Callable[[str], Hashable | None]) -> list[Line]:
        """Return the lines below any header. Those of a table know their `row`."""
        found = cache(lambda cell: find(clean_path(cell)) if cell else None)
        lines = [line for line in lines if not line.text.startswith("#") or _names_one(line, found)]
        if not (delimiter := _delimiter(lines[:_SAMPLE], found)):
            return lines
        rows = [_cells(line, delimiter) for line in lines]
        start = _below_header(rows, found)
        header = rows[start - 1] if start else []
        titles = [str(line) for line in lines[: max(start - 1, 0)]]
        self.account += left_out("line", "above the header", titles)
        above, lines, rows = lines[:start], lines[start:], rows[start:]
        if delimiter in (" ", _PATH_FIRST):
            rows = self._words_as_cells(lines[0], rows, header, found)
            if header and len(header) != (len(rows[0]) if rows else 2):
                self.account += left_out("line", "above the list", [str(above[-1])])
                header = []
        elif not header and len({*map(len, rows)} - {1}) > 1:
            return self._uneven(lines, rows, found)
        return self._as_table(lines, rows, header, found) if rows else lines

    def _uneven(
        self, lines: list[Line], rows: list[list[str]], found: Callable[[str], Hashable | None]
    ) -> list[Line]:
        if sum(len(row) > 2 and bool(found(row[0])) for row in rows[:_SAMPLE]):
            self.warnings.append(
                f"{lines[0].file}: the lines have different numbers of cells, so all that follows "
                "a path is taken as its class. If they are columns, add a header. If not, put the "
                "classes in quotes."
            )
        return lines

    def _words_as_cells(
        self,
        first: Line,
        rows: list[list[str]],
        header: list[str],
        found: Callable[[str], Hashable | None],
    ) -> list[list[str]]:
        """Return the rows, or none where the words after each path are one name."""
        if not any(found(row[0]) for row in rows[:_SAMPLE]):
            return rows if len({*map(len, rows)}) == 1 else []
        rows = _with_names_joined(rows)
        if len({*map(len, rows)}) > 1 or len(rows[0]) < 3:
            return rows if self._names_a_column else []
        _, heads, *others = columns = [*zip(*rows, strict=True)]
        rests = [tuple(row[1:]) for row in rows]
        if (
            len(header) == len(columns)
            or self._names_a_column
            or self.inherited
            or all(map(_are_numbers, columns[1:]))
            or any(_FRACTION.fullmatch(cell) for column in others for cell in column[:_SAMPLE])
            or (
                len({*heads}) > 1
                and len(rows) > 3
                and repeats(heads)
                and len({*rests}) == len(rows)
            )
        ):
            return rows
        shares_words = any(len({*column}) < len({*rests}) for column in columns[1:])
        has_codes = any(all(re.search(r"\d", cell) for cell in column) for column in columns[1:])
        if len({*heads}) > 1 and (shares_words or has_codes):
            self.warnings.append(
                f"{first}: {' '.join(rests[0])!r} is taken as the name of one class. If it is "
                "several columns, pass --label column_2. If not, put the names in quotes."
            )
        return []

    def _as_table(
        self,
        lines: list[Line],
        rows: list[list[str]],
        header: list[str],
        found: Callable[[str], Hashable | None],
    ) -> list[Line]:
        where, width = str(lines[0].file), len(header) or max(map(len, rows))
        names = _column_names(header or [""] * width)
        cells = {n: [row[i] if i < len(row) else "" for row in rows] for i, n in enumerate(names)}
        cells = {n: c for n, c in cells.items() if any(c) or n in header}
        key = self._key(cells, bool(header), found, where)
        others = {name: column for name, column in cells.items() if name != key}
        self.columns |= dict.fromkeys(cells)
        label = self._label(others, bool(header), where)
        if key == names[0] and [*others] == [label] == names[1:2] and not self.label:
            return lines  # A path and a label, in which a delimiter may stand unquoted.
        self.labels += [label] if label and (len(others) > 1 or self.label) else []
        fields = [name for name in others if name != label]
        return [
            replace(
                line,
                row=Row(
                    clean_path(cells[key][n]),
                    others[label][n] or None if label else None,
                    {name: others[name][n] for name in fields},
                    is_too_long=any(rows[n][width:]),
                ),
            )
            for n, line in enumerate(lines)
        ]

    def _key(
        self,
        cells: dict[str, list[str]],
        has_header: bool,
        found: Callable[[str], Hashable | None],
        where: str,
    ) -> str:
        if self.key:
            return check_column("--key", self.key, cells, where)
        first, *others = cells
        if self.names_pairs:
            fit = {n: len({*map(found, c[:_SAMPLE])} - {None}) for n, c in cells.items()}
            return max(
                cells,
                key=lambda n: (
                    fit[n] and _has_ending(cells[n][0]),
                    fit[n],
                    n == first and not has_header,
                    not is_counter(cells[n]),
                ),
            )
        if len(others) == 1 and any(map(found, cells[first][:_SAMPLE])):
            names_files = _has_ending(cells[first][0]) or not _has_ending(cells[others[0]][0])
            if names_files and not has_header:
                return first
        return key_column(cells, lambda _, cell: found(cell), self.label, where)

    def _label(self, others: dict[str, list[str]], has_header: bool, where: str) -> str | None:
        if self.names_pairs:
            return next(
                (n for n, c in others.items() if len(others) == 1 or _has_ending(c[0])), None
            )
        if self.label == "folder" and "folder" not in others:
            return next(iter(others)) if len(others) == 1 else None
        if given := self.label or self.inherited:
            return given if given in others else None  # A list of test images may lack it.
        named = [name for name in others if NAMES_CLASSES.fullmatch(name)]
        likely = named or [name for name in others if not NAMES_TEXT.fullmatch(name)]
        if len(others) > 1 and not named:
            whole = [n for n in likely if not any(map(_FRACTION.fullmatch, others[n]))]
            whole = [n for n in whole if not is_counter(others[n]) or len({*others[n]}) < 3]
            # By custom, a number straight after the path is the class, however seldom it recurs.
            usual = [
                n
                for n in whole
                if n == "column_2" == next(iter(others)) and _are_numbers(others[n])
            ]
            likely = [n for n in whole if n in usual or repeats(others[n])]
            likely = likely or whole * (not has_header)
        if len(likely) > 1:
            taken = "none is taken" if has_header and not named else f"{likely[0]} is taken"
            self.warnings.append(
                f"{where}: the columns {some(likely)} could each be the class, and {taken}. "
                "Say which with --label COLUMN."
            )
            return None if has_header and not named else likely[0]
        return next(iter(likely), None)


def _names_one(line: Line, found: Callable[[str], Hashable | None]) -> bool:
    return any(found(path) for path, _ in line.readings())


def _has_ending(cell: str) -> bool:
    return without_ending(cell) != cell


def _are_numbers(cells: Sequence[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells))


def _cells(line: Line, delimiter: str) -> list[str]:
    if delimiter not in (" ", _PATH_FIRST):
        text = line.untrimmed or line.text
        rows = csv.reader(
            text.splitlines(True) if "\n" in text else [text],
            delimiter=delimiter,
            skipinitialspace=True,
        )
        return [cell.strip() for cell in next(rows)]
    match = _FILE_AND_REST.fullmatch(line.text) if delimiter == _PATH_FIRST else None
    path, rest = (
        ([match[1]], match[2]) if match and _has_ending(clean_path(match[1])) else ([], line.text)
    )
    return path + [word.strip('"') for word in re.findall(r""""[^"]*"|'[^']*'$|\S+""", rest)]


def _delimiter(lines: Sequence[Line], found: Callable[[str], Hashable | None]) -> str | None:
    """Return what sets the images' names apart as cells in the most lines."""

    def score(delimiter: str) -> int:
        rows = (_cells(line, delimiter) for line in lines)
        return sum(len(row) > 1 and any(map(found, row)) for row in rows)

    scores = {delimiter: score(delimiter) for delimiter in (*"\t;|,", _PATH_FIRST, " ")}
    best = max(scores, key=scores.__getitem__)
    whole = sum(bool(found(line.text)) and not _FILE_AND_REST.match(line.text) for line in lines)
    return best if scores[best] > whole else None


def _below_header(rows: list[list[str]], found: Callable[[str], Hashable | None]) -> int:
    """Return where the rows start. A line that may be for a missing image is never a header."""
    for number, row in enumerate(rows[: min(_MOST_TITLES, len(rows) - 1)]):
        if any(found(cell) or _has_ending(cell) for cell in row):
            break
        below = rows[number + 1]
        is_named = any(NAMES_FILES.search(c) and not re.search(r"\d|/", c) for c in row)
        is_wide = sum(map(bool, row)) > 1
        if is_wide and any(found(c) or _has_ending(c) for c in below):
            later = (zip(row, each, strict=False) for each in rows[number + 1 : _SAMPLE])
            is_data = any(
                a and (a == b or NUMBER.fullmatch(a)) for pairs in later for a, b in pairs
            )
            return number + 1 if is_named or (any(map(_has_ending, below)) and not is_data) else 0
    return 0


def _with_names_joined(rows: list[list[str]]) -> list[list[str]]:
    """Where rows of different lengths all end in numbers, join the words before those."""
    numbers, shortest = 0, min(map(len, rows))
    while numbers < shortest - 2 and _are_numbers([row[-1 - numbers] for row in rows]):
        numbers += 1
    if not numbers or len({*map(len, rows)}) == 1:
        return rows
    return [[row[0], " ".join(row[1:-numbers]), *row[-numbers:]] for row in rows]


def _column_names(header: list[str]) -> list[str]:
    counts = Counter(header)
    return [
        name if name and counts[name] == 1 else f"column_{n}" for n, name in enumerate(header, 1)
    ]
