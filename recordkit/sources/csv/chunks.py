"""The rows of a CSV file, as columns of text, two megabytes at a time.

Arrow parses a chunk if it is tidy. It would misread or merely reject any other, so those go
through our own tokenizer, which knows the line of each row.
"""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recordkit.errors import InputError
from recordkit.sources.csv.dialect import Dialect
from recordkit.sources.csv.lines import SPACES, Row, open_text, tokenize
from recordkit.text import plural

BLANK, REPEATED = "with no values", "repeating the header"  # Why rows are left out.

_CHUNK_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Chunk:
    columns: dict[str, Any]
    lines: Callable[[], list[int]]  # The line on which each row starts.
    bytes_read: int


def read_chunks(
    dialect: Dialect, passed: Counter[str], bad_row: Callable[[str], None] = lambda _: None
) -> Iterator[Chunk]:
    """Yield the rows. Blank ones and repeats of the header are counted in `passed`."""
    with open_text(dialect.file, dialect.encoding, dialect.length) as stream:
        line, following = dialect.first_line, stream.lines()
        for _ in range(line - 1):
            next(following, "")
        while text := stream.read(_CHUNK_CHARACTERS):
            if dialect.quotes and text.count('"') % 2:  # It may have stopped inside a quoted value.
                for _, more in zip(range(100), following, strict=False):
                    text += more
                    if more.count('"') % 2 or len(text) > 2 * _CHUNK_CHARACTERS:
                        break
            data = text.encode(errors="replace")
            count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10)) + (text[-1] != "\n")
            if (columns := _tidy_columns(text, data, count, dialect, passed)) is not None:
                if columns:
                    yield Chunk(columns, partial(_row_lines, text, line, dialect), len(text))
                line += count
                continue
            lines = chain(io.StringIO(text), following)
            found = list(tokenize(lines, dialect.delimiter, dialect.quotes, line, line + count - 1))
            line = found[-1].next_line
            if rows := list(_data_rows(found, dialect, passed, bad_row)):
                cells = zip(*(row.cells for row in rows), strict=False)
                columns = {
                    n: pa.array(c, pa.string()) for n, c in zip(dialect.names, cells, strict=False)
                }
                yield Chunk(columns, [row.line for row in rows].copy, len(text))


def _row_lines(text: str, line: int, dialect: Dialect) -> list[int]:
    """Lines are needed only for messages, so they are worked out only then."""
    rows = tokenize(io.StringIO(text), dialect.delimiter, dialect.quotes, line)
    return [row.line for row in _data_rows(rows, dialect, Counter(), lambda _: None)]


def _data_rows(
    rows: Iterable[Row], dialect: Dialect, passed: Counter[str], bad_row: Callable[[str], None]
) -> Iterator[Row]:
    width = len(dialect.names)
    needed = max(
        (n for n, name in enumerate(dialect.names, 1) if name not in dialect.unnamed), default=1
    )
    for row in rows:
        where = f"{dialect.file.path}, line {row.line}"
        if row.problem and (
            row.problem.endswith("closed") or any("\n" in cell for cell in row.cells)
        ):
            # Skipping is no answer: the quote has swallowed other rows.
            raise InputError(
                f"{where}: {row.problem}. Close the quote, and double any inside a value. "
                "If quotes are just text in this file, pass --quoting none."
            )
        if row.problem:
            bad_row(f"{where}: {row.problem}. If quotes are just text, pass --quoting none.")
        elif not row.filled:
            passed[BLANK] += 1
        elif row.cells == dialect.header:
            passed[REPEATED] += 1
        elif row.filled > width or len(row.cells) < needed:
            bad_row(
                f"{where} has {plural(len(row.cells), 'cell')}, and the table has {width} columns."
            )
        else:
            row.cells.extend([""] * (width - len(row.cells)))
            yield row


def _tidy_columns(
    text: str, data: bytes, lines: int, dialect: Dialect, passed: Counter[str]
) -> dict[str, Any] | None:
    """Return what `_data_rows` would give, or None if the chunk needs the tokenizer."""
    stop, spaces = dialect.delimiter, SPACES.replace(dialect.delimiter, "")
    if stop == " " or not stop.isascii():
        return None
    quotes = dialect.quotes and '"' in text
    if quotes:
        inner, edge = f'[^\\x{ord(stop):02x}\\n"]', f'[^\\x{ord(stop):02x}\\n"{spaces}]'
        cell = f'(?:"(?:[^"]|"")*"|{edge}(?:{inner}*{edge})?)?'
        grammar = f"^{cell}(?:[\\x{ord(stop):02x}\\n]{cell})*$"
        if not pc.match_substring_regex(pa.array([text]), grammar)[0].as_py():
            return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data if data.endswith(b"\n") else data + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=dialect.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=stop, quote_char=quotes and '"', newlines_in_values=quotes
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(dialect.names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if not quotes and any(space in text for space in spaces):
        columns = [pc.utf8_trim(column, spaces) for column in columns]
    for cells in filter(None, [[""] * len(columns), dialect.header]):
        if pc.any(pc.equal(columns[0], cells[0])).as_py():
            matches = map(pc.equal, columns, cells)
            if pc.any(reduce(pc.and_, matches)).as_py():
                return None
    inside = sum(pc.sum(pc.count_substring(c, "\n")).as_py() or 0 for c in columns) if quotes else 0
    passed[BLANK] += lines - inside - len(table)
    return dict(zip(dialect.names, columns, strict=True)) if len(table) else {}
