"""Where the table is in a file, what parts its cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from recordkit.errors import InputError
from recordkit.sources.csv.cells import MISSING, looks_numeric
from recordkit.sources.csv.lines import (
    SPACES,
    Row,
    encoding_of,
    length_before_footer,
    open_text,
    tokenize,
)
from recordkit.storage.input_file import InputFile
from recordkit.text import plural

_DELIMITERS = "\t;|,"
_MARK = re.compile(r"[*.#?!_~\u2013\u2014\u2020\u2026-]*|[xX]")  # As for a value that is withheld.
_USUAL_NAME = re.compile(
    r"(?i)^(\w*[ _])?"
    r"(id|name|text|label|class|category|type|title|target|file|path|word|date|sentence)s?\d?$"
)
_SAMPLE_LINES = 400
MAX_COLUMNS = 65_536  # Above a table with a column for each human gene.


@dataclass(frozen=True)
class Reading:
    """The options that say how to read the files. None means to find out."""

    header: bool | None
    names: Sequence[str] | None
    delimiter: str | None
    encoding: str | None
    skip_rows: int | None
    footer_rows: int | None
    quoting: str | None


@dataclass
class Dialect:
    file: InputFile
    encoding: str
    delimiter: str
    first_line: int  # Of the data.
    names: list[str]
    header: list[str] | None
    quotes: bool
    length: int | None = None  # The characters before the footer.
    unnamed: set[str] = field(default_factory=set)  # Columns whose header cell is empty.
    sure_of_header: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_dialect(file: InputFile, options: Reading) -> Dialect:
    warnings: list[str] = []
    encoding, skip = encoding_of(file, options.encoding, warnings), options.skip_rows or 0
    length = (
        length_before_footer(file, encoding, options.footer_rows) if options.footer_rows else None
    )
    with open_text(file, encoding, length) as text:
        lines = list(islice(text.lines(), skip, skip + _SAMPLE_LINES))
    if any("\0" in line for line in lines[:2]):
        raise InputError(f"{file.path} is not text. If it is, pass --encoding.")
    stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0].lstrip(SPACES)) if lines else None
    lines, skip = (lines[1:], skip + 1) if stated else (lines, skip)
    unquoted = re.sub(r'"[^"]*"?', "", lines[0]) if lines and options.delimiter != " " else ""
    _check_width(file, 1 + max(map(unquoted.count, options.delimiter or _DELIMITERS)))
    quotes = options.quoting != "none"
    delimiter = options.delimiter or (stated[1] if stated else _find_delimiter(file, lines, quotes))
    rows = [r for r in tokenize(iter(lines), delimiter, quotes, skip + 1) if r.filled or r.problem]
    if not rows:
        raise InputError(f"{file.path} has no rows.")
    titles = 0 if options.skip_rows is not None else _count_titles(rows, options)
    first, *rest = rows[titles:]
    _check_width(file, len(first.cells))
    if first.problem:
        raise InputError(
            f"{file.path}, line {first.line}: {first.problem}. "
            "Fix it, or pass --skip-rows or --quoting none."
        )
    dialect = Dialect(file, encoding, delimiter, first.line, [], None, quotes, length)
    dialect.warnings += warnings
    if titles:
        dialect.notes.append(f"{file.path}: passed over {plural(titles, 'line')} above the table.")
    has_header = options.header
    if has_header is None and (has_header := _has_header(file, first, rest, options)) is None:
        has_header = not _recurs(first, rest)
        dialect.sure_of_header = any(map(_USUAL_NAME.search, first.cells)) or not has_header
    if has_header:
        dialect.header, dialect.first_line = first.cells, first.next_line
    elif options.header is None and not options.names:
        if titles and not all(row.cells[0].startswith("#") for row in rows[:titles]):
            raise InputError(
                f"{file.path}, line {first.line}: the table seems to start here, with no header, under "
                "a narrower line. Say which with --no-header, --skip-rows or --delimiter."
            )
        dialect.warnings.append(
            f"{file.path}: the first row looks like the others, so it is read as data. "
            "Pass --names to name the columns, or --header if it does."
        )
    _name_columns(dialect, first, options.names)
    return dialect


def _check_width(file: InputFile, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{file.path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Check its line "
            "breaks and --delimiter. For a wide matrix, save it as .npy and use `convert arrays`."
        )


def _width(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if not row.problem and row.filled)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_delimiter(file: InputFile, lines: list[str], quotes: bool) -> str:
    lines = [line for line in lines if not line.startswith("#")] or lines
    tables = {each: list(tokenize(iter(lines), each, quotes)) for each in _DELIMITERS}
    widths = {delimiter: _width(rows) for delimiter, rows in tables.items()}
    scores = {delimiter: count for delimiter, (width, count) in widths.items() if width > 1}
    if not scores:
        # In a short or ragged file, the widest line is the best guide that is left.
        first = {
            d: len(rows[0].cells) for d, rows in tables.items() if rows and len(rows[0].cells) > 1
        }
        cells = [line.split() for line in lines if line.strip()]
        if not first and len(cells) > 1 and len(cells[-1]) > 1:
            spaced = all(len(row) == len(cells[-1]) for row in cells)
            if spaced and all(sum(map(looks_numeric, row)) > 1 for row in cells[1:]):
                raise InputError(
                    f"{file.path}: the cells seem to be parted by spaces. "
                    "Pass --delimiter space, or --delimiter , to read one column."
                )
        return max(first, key=first.__getitem__, default=",")
    best, *tied = (
        delimiter for delimiter, count in scores.items() if count == max(scores.values())
    )
    # A comma that stands only inside numbers is a decimal comma.
    inner = [cell for row in tables[best][1:] for cell in row.cells if "," in cell]
    if tied and best != "\t" and not (tied == [","] and all(map(looks_numeric, inner))):
        raise InputError(
            f"{file.path}: {best!r} and {tied[0]!r} both part every row evenly. Pass --delimiter."
        )
    return best


def _count_titles(rows: list[Row], options: Reading) -> int:
    """Return how many of the first rows are titles or comments."""
    width, usual = _width(rows)[0], Counter(row.filled for row in rows[-100:]).most_common(1)[0][0]
    usual = max(usual, rows[-1].filled) if len(rows) < 4 else usual
    count = 0
    for number, (row, following) in enumerate(pairwise(rows[:60]), 1):
        narrow = len(row.cells) < width or row.filled < usual
        comment = (
            row.cells[:1] and row.cells[0].startswith("#") and (narrow or len(row.cells) != width)
        )
        lone = row.filled == 1 and narrow and not looks_numeric(row.cells[0])
        if options.header is False or options.names:
            lone = lone and len(row.cells) < width  # At full width, it is a row with missing cells.
        set_apart = following.line > row.line + 1 and not usual <= row.filled <= width
        if comment or lone or (set_apart and options.header is not False):
            count = number
        elif row.filled >= usual:
            break
    return count


def _recurs(first: Row, rest: list[Row]) -> bool:
    """Say whether the words of the first row are values of their columns further down."""
    others = [row.cells for row in rest if row.cells != first.cells]  # A header may be repeated.
    counts = [
        sum(cells[i : i + 1] == [c] for cells in others) for i, c in enumerate(first.cells) if c
    ]
    return all(counts) or max(counts) > 1


def _has_header(file: InputFile, first: Row, rest: list[Row], options: Reading) -> bool | None:
    """Say whether the first row has words over columns of numbers. None if there are no numbers."""
    columns = _numeric_columns(rest or [first], len(first.cells))
    # pandas writes its index under an empty name, and that tells nothing either.
    if not columns or (columns == [0] and not first.cells[0] and all(first.cells[1:])):
        return first.cells == list(options.names) if options.names else None
    if not any(_are_words(first, columns)):
        if not options.names:
            _refuse_counting_row(file, first, columns)
        return False
    if options.skip_rows is None and _has_second_header(first, rest):
        raise InputError(
            f"{file.path}: lines {first.line} and {rest[0].line} both look like headers. Pass "
            f"--skip-rows {rest[0].line - 1} to use the second, with --names if it holds units; "
            "or --header if the second is data."
        )
    if any(re.fullmatch(r"-?\d+[.,]\d+", first.cells[i]) for i in columns):
        raise InputError(
            f"{file.path}, line {first.line}: it has both words and decimals over columns of "
            "numbers. Pass --header if it names them, or --no-header."
        )
    return True


def _numeric_columns(rows: list[Row], width: int) -> list[int]:
    """Return the columns in which most of the cells with a value are numbers."""
    columns = ([row.cells[i] for row in rows if len(row.cells) > i] for i in range(width))
    filled = ([cell for cell in cells if cell not in MISSING] for cells in columns)
    return [i for i, cells in enumerate(filled) if 2 * sum(map(looks_numeric, cells)) > len(cells)]


def _are_words(row: Row, columns: list[int]) -> list[bool]:
    """Say, for each of these cells that has a value, whether it is other than a number."""
    cells = [row.cells[i] for i in columns if i < len(row.cells)]
    return [not looks_numeric(cell) for cell in cells if cell not in MISSING]


def _has_second_header(first: Row, rest: list[Row]) -> bool:
    """Say whether the row under the header holds more names, or units."""
    if len(rest) <= 2:
        return False
    second, width = rest[0], len(first.cells)
    columns = _numeric_columns(rest[1:], width)
    if all(_MARK.fullmatch(second.cells[i]) for i in columns if i < len(second.cells)):
        return False
    words = _are_words(second, columns) if second.cells != first.cells else []
    return (len(words) > 1 and all(words)) or _holds_units(second, columns, width)


def _holds_units(row: Row, numeric: list[int], width: int) -> bool:
    """Units stand only over numbers, and "-" is the unit of a count."""
    units = [(i, cell) for i, cell in enumerate(row.cells) if cell]
    return len(units) < width and all(
        i in numeric and not looks_numeric(cell) and (cell == "-" or cell not in MISSING)
        for i, cell in units
    )


def _refuse_counting_row(file: InputFile, first: Row, columns: list[int]) -> None:
    """Small numbers that rise by one step, such as years, may be names or values."""
    numbers = [first.cells[i] for i in columns if first.cells[i]]
    if not all(re.fullmatch("[0-9]{1,4}", cell) for cell in numbers):
        return
    steps = {int(b) - int(a) for a, b in pairwise(numbers)}
    if len(steps) == 1 and steps.pop() > 0:
        raise InputError(
            f"{file.path}, line {first.line}: {', '.join(numbers[:3])} could name the columns or "
            "be the first row. Pass --header or --no-header; or --delimiter, if they are one value."
        )


def _name_columns(dialect: Dialect, first: Row, given: Sequence[str] | None) -> None:
    cells = [
        " ".join(cell.split()).strip(SPACES) for cell in dialect.header or [""] * len(first.cells)
    ]
    cells[0] = re.sub(r"^# (?=\S)", "", cells[0])  # As numpy.savetxt writes a header.
    if given:
        if not first.filled <= len(given) <= len(cells):
            raise InputError(
                f"{dialect.file.path} has {plural(len(cells), 'column')}, and --names has {len(given)}."
            )
        cells = [*given, *[""] * (len(cells) - len(given))]
    taken, named = set(cells), set[str]()
    for number, name in enumerate(cells, 1):
        if not name or name in named:
            new = f"{name or 'column'}_{number}"
            while new in taken:
                new += "_"
            if name:
                dialect.warnings.append(
                    f"{dialect.file.path}: the second {name!r} is called {new!r}."
                )
            elif dialect.header or given or number == len(cells):
                dialect.unnamed.add(new)
            name = new
        dialect.names.append(name)
        named.add(name)
