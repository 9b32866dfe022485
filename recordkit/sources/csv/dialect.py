"""Where the table is in a file, what parts its cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from recordkit.account import Account, LeftOut
from recordkit.errors import InputError
from recordkit.sources.csv import headers
from recordkit.sources.csv.cells import looks_numeric
from recordkit.sources.csv.lines import (
    LONGEST_ROW,
    SPACES,
    Row,
    encoding_of,
    find_footer,
    open_text,
    tokenize,
)
from recordkit.storage.input_file import InputFile
from recordkit.text import plural

_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 400
_NAMED_LINES = 20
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
    account: Account = field(default_factory=Account)  # Of the lines above and below the table.
    warnings: list[str] = field(default_factory=list)


def find_dialect(file: InputFile, options: Reading) -> Dialect:
    warnings: list[str] = []
    encoding, skip = encoding_of(file, options.encoding, warnings), options.skip_rows or 0
    length, footer = (
        find_footer(file, encoding, options.footer_rows)
        if options.footer_rows
        else (None, range(0))
    )
    with open_text(file, encoding, length) as text:
        lines = _sample(islice(text.lines(), skip, skip + _SAMPLE_LINES))
    # One NUL in a value is only a stray character.
    if "\0" in "".join(lines[:1]) or "".join(lines[:2]).count("\0") > 1:
        raise InputError(
            f"{file.path} is not text: it starts with NUL characters. If it is, pass --encoding."
        )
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
    above = "above the table" if options.skip_rows is None else "by --skip-rows"
    dialect.account = _lines_left_out(file, above, range(1, first.line))
    dialect.account += _lines_left_out(file, "by --footer-rows", footer)
    if options.header is None:
        _find_header(dialect, rows[:titles], first, rest, options)
    elif options.header:
        dialect.header = first.cells
    if dialect.header:
        dialect.first_line = first.next_line
    _name_columns(dialect, first, options.names)
    return dialect


def _sample(lines: Iterator[str]) -> list[str]:
    """Return the lines, up to the one with which they are longer than a row may be."""
    found, size = [], 0
    while size <= LONGEST_ROW + 1 and (line := next(lines, None)) is not None:
        found.append(line)
        size += len(line)
    return found


def _lines_left_out(file: InputFile, reason: str, lines: range) -> Account:
    names = [f"{file.path}:{line}" for line in lines[:_NAMED_LINES]]
    return Account({}, [LeftOut("line", reason, len(lines), names)] if lines else [])


def _find_header(
    dialect: Dialect, titles: list[Row], first: Row, rest: list[Row], options: Reading
) -> None:
    file = dialect.file
    if (found := headers.has_header(file, first, rest, options.names)) is None:
        found = not headers.recurs(first, rest)
        dialect.sure_of_header = headers.has_usual_name(first) or not found
    if found:
        dialect.header = first.cells
        dialect.warnings += headers.check_second_header(
            file, first, rest, may_refuse=options.skip_rows is None
        )
    elif options.names:
        pairs = zip(first.cells, options.names, strict=False)
        if any(a.casefold() == b.casefold() for a, b in pairs) or headers.may_be_names(first, rest):
            dialect.warnings.append(
                f"{file.path}, line {first.line} is read as data, but looks like a header. "
                "Pass --header if it is one, or --no-header."
            )
    elif not all(row.cells[0].startswith("#") for row in titles):
        raise InputError(
            f"{file.path}, line {first.line}: the table seems to start here, with no header, under "
            "a narrower line. Say which with --no-header, --skip-rows or --delimiter."
        )
    else:
        dialect.warnings.append(
            f"{file.path}: the first row looks like the others, so it is read as data. "
            "Pass --names to name the columns, or --header if it does."
        )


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
