"""Which of a table's first rows are headers, judged by how they differ from the rows below."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from recordkit.errors import InputError
from recordkit.sources.csv.cells import BOOLEAN, MISSING, looks_numeric
from recordkit.sources.csv.lines import Row
from recordkit.storage.input_file import InputFile

_MARK = re.compile(r"[*.#?!_~\u2013\u2014\u2020\u2026-]*|[xX]")  # As for a value that is withheld.
_DASHES = re.compile(r"[-=\u2013\u2014]*")
_YEAR = re.compile(r"1[89]\d\d|20\d\d|2100")
_DATE_OR_BOOL = re.compile(rf"\d{{1,4}}[-/.]\d\d?[-/.]\d|\d\d?:\d\d|{BOOLEAN}")
_SURVEY_WORD = re.compile(r'(Open-Ended )?Response$|\{"ImportId"')  # SurveyMonkey and Qualtrics.
_USUAL_NAME = re.compile(
    r"(?i)^(\w*[ _])?"
    r"(id|name|text|label|class|category|type|title|target|file|path|word|date|sentence)s?\d?$"
)
_MOST_HEADERS = 4


def has_usual_name(row: Row) -> bool:
    return any(map(_USUAL_NAME.search, row.cells))


def recurs(first: Row, rest: list[Row]) -> bool:
    """Say whether the words of the first row are values of their columns further down."""
    others = [row.cells for row in rest if row.cells != first.cells]  # A header may be repeated.
    counts = [
        sum(cells[i : i + 1] == [c] for cells in others) for i, c in enumerate(first.cells) if c
    ]
    return all(counts) or max(counts) > 1


def has_header(
    file: InputFile, first: Row, rest: list[Row], names: Sequence[str] | None
) -> bool | None:
    """Say whether the first row has words over columns of numbers. None if there are no numbers."""
    columns = _numeric_columns(rest or [first], len(first.cells))
    # pandas writes its index under an empty name, and that tells nothing either.
    if not columns or (columns == [0] and not first.cells[0] and all(first.cells[1:])):
        return first.cells == list(names) if names else None
    if not any(_are_words(first, columns)):
        numbers = [first.cells[i] for i in columns if first.cells[i]]
        if not names and (_count_up(numbers) or may_be_names(first, rest)):
            raise InputError(
                f"{file.path}, line {first.line}: {', '.join(first.cells[:4])} could name the "
                "columns or be the first row. Pass --header or --no-header"
                + ("; or --delimiter, if they are one value." if len(numbers) > 1 else ".")
            )
        return False
    if any(re.fullmatch(r"-?\d+[.,]\d+", first.cells[i]) for i in columns):
        raise InputError(
            f"{file.path}, line {first.line}: it has both words and decimals over columns of "
            "numbers. Pass --header if it names them, or --no-header."
        )
    return True


def may_be_names(row: Row, below: list[Row]) -> bool:
    """Say whether a row with no words over numbers still differs from the rest as a header does."""
    cells = _cells_of(row, below)
    words = [cell for cell in cells if not looks_numeric(cell.text)]
    if not below or any(cell.text in cell.below for cell in words):
        return False
    numbers = [cell for cell in cells if looks_numeric(cell.text)]
    return (
        any(cell.is_lone_name for cell in words)
        or sum(cell.is_foreign for cell in words) > 1
        or (bool(numbers) and all(cell.is_lone_year for cell in numbers))
        or _rise_over_decimals(numbers)
    )


def check_second_header(
    file: InputFile, first: Row, rest: list[Row], may_refuse: bool
) -> list[str]:
    """Refuse more names or units under the header. Return a warning where they are only likely."""
    rest = [row for row in rest if row.cells != first.cells]
    if len(rest) < 2:
        return []
    sure = len(rest) > 2 and _is_header(rest[0], rest[1:])
    whole = len(rest[0].cells) >= first.filled  # A short row is reported as a bad one.
    if not (sure or (whole and _may_be_header(first, rest[0], rest[1:]))):
        return []
    last = 0
    while last < min(_MOST_HEADERS, len(rest) - 3) and _is_header(rest[last + 1], rest[last + 2 :]):
        last += 1
    names = ",".join(first.cells)
    spelled = len(names) < 120 and all(cell and "," not in cell for cell in first.cells)
    ways = (
        f"Pass --skip-rows {rest[last].next_line - 1} --no-header --names "
        f"{shlex.quote(names) if spelled else 'A,B,...'} to keep the first names, "
        f"--skip-rows {rest[last].line - 1} --header to use those of line {rest[last].line}, "
        f"or --header if line {rest[0].line} is data."
    )
    if (sure or last) and may_refuse:
        raise InputError(
            f"{file.path}: lines {first.line} and {rest[0].line} both look like headers. {ways}"
        )
    return [f"{file.path}, line {rest[0].line} is read as data, but looks like a header. {ways}"]


@dataclass(frozen=True)
class _Cell:
    """A cell that has a value, and the values below it."""

    text: str
    below: list[str]

    @property
    def over_numbers(self) -> bool:
        return self._mostly(sum(map(looks_numeric, self.below)))

    @property
    def breaks_type(self) -> bool:
        """Whether it is a word over numbers, dates, times or booleans."""
        if looks_numeric(self.text) or _DATE_OR_BOOL.match(self.text) or _MARK.fullmatch(self.text):
            return False
        return self.over_numbers or self._mostly(
            sum(bool(_DATE_OR_BOOL.match(c)) for c in self.below)
        )

    @property
    def is_foreign(self) -> bool:
        """Whether it breaks its column's type, or is none of the few words that the column repeats."""
        few = 0 < 3 * len(set(self.below)) <= len(self.below)
        return self.breaks_type or (few and not self.is_native and not _MARK.fullmatch(self.text))

    @property
    def is_native(self) -> bool:
        typed = looks_numeric(self.text) or _DATE_OR_BOOL.match(self.text)
        return bool(typed) or self.text in self.below

    @property
    def is_lone_name(self) -> bool:
        """Whether it is a usual name for a column, and not one of a series such as file1, file2."""
        return bool(_USUAL_NAME.search(self.text)) and not any(map(_USUAL_NAME.search, self.below))

    @property
    def is_lone_year(self) -> bool:
        years = sum(bool(_YEAR.fullmatch(cell)) for cell in self.below)
        return bool(_YEAR.fullmatch(self.text)) and not self._mostly(years)

    def _mostly(self, count: int) -> bool:
        return 2 * count > len(self.below)


def _cells_of(row: Row, below: list[Row]) -> list[_Cell]:
    return [
        _Cell(text, _values(below, i)) for i, text in enumerate(row.cells) if text not in MISSING
    ]


def _values(rows: list[Row], column: int) -> list[str]:
    cells = (row.cells[column] for row in rows if len(row.cells) > column)
    return [cell for cell in cells if cell not in MISSING]


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    """Return the columns in which most of the cells with a value are numbers."""
    return [i for i in range(width) if _Cell("", _values(rows, i)).over_numbers]


def _are_words(row: Row, columns: list[int]) -> list[bool]:
    """Say, for each of these cells that has a value, whether it is other than a number."""
    cells = [row.cells[i] for i in columns if i < len(row.cells)]
    return [not looks_numeric(cell) for cell in cells if cell not in MISSING]


def _is_header(row: Row, below: list[Row]) -> bool:
    """Say whether a row under the header holds more names, or units."""
    if len(row.cells) > 1 and row.filled and all(map(_DASHES.fullmatch, row.cells)):
        return True
    columns = _numeric_columns(below, len(row.cells))
    words = _are_words(row, columns)
    if not all(words):
        return False
    withheld = all(_MARK.fullmatch(row.cells[i]) for i in columns)
    if not withheld and (len(words) > 1 or _holds_units(row, columns)):
        return True
    cells = _cells_of(row, below)
    if any(cell.is_native for cell in cells):
        return False
    return sum(cell.breaks_type for cell in cells) > 1 or any(
        _SURVEY_WORD.match(cell.text) for cell in cells
    )


def _may_be_header(first: Row, row: Row, below: list[Row]) -> bool:
    """Say whether a row under the header has nothing of the rows below, and something against it."""
    cells = _cells_of(row, below)
    natives = [cell for cell in cells if cell.is_native]
    if natives:
        # Years under a heading that spans their columns.
        spans = not all(first.cells[1 : row.filled]) or len({*first.cells}) < len(first.cells)
        return spans and len(natives) > 1 and all(cell.is_lone_year for cell in natives)
    return any(cell.breaks_type for cell in cells) or sum(cell.is_foreign for cell in cells) > 1


def _holds_units(row: Row, numeric: list[int]) -> bool:
    """Units stand only over numbers, and "-" is the unit of a count."""
    units = [(i, cell) for i, cell in enumerate(row.cells) if cell]
    return len(units) < len(row.cells) and all(
        i in numeric and not looks_numeric(cell) and (cell == "-" or cell not in MISSING)
        for i, cell in units
    )


def _count_up(numbers: list[str]) -> bool:
    """Small numbers that rise by one step, such as years, may be names or values."""
    if not all(re.fullmatch("[0-9]{1,4}", cell) for cell in numbers):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(numbers)}
    return len(steps) == 1 and steps.pop() > 0


def _rise_over_decimals(numbers: list[_Cell]) -> bool:
    """So may whole numbers that rise by any steps, such as percentiles, over nothing but decimals."""
    if len(numbers) < 2 or not all(re.fullmatch("[0-9]{1,9}", cell.text) for cell in numbers):
        return False
    return all(int(a.text) < int(b.text) for a, b in pairwise(numbers)) and all(
        len(cell.below) > 2 and not any(map(str.isdigit, cell.below)) for cell in numbers
    )
