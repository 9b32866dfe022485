"""Text from a CSV file, and a careful tokenizer for the parts that are not tidy.

Arrow lets an unclosed quote swallow the rest of the file, and gives no line numbers. Neither it nor
Python's `csv` says whether a cell was quoted, which decides whether its spaces stay. The tests of
CSV show each of these.
"""

import io
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, NamedTuple

from recordkit.errors import InputError, OptionError
from recordkit.sources.text_encoding import find_encoding
from recordkit.storage.compressed import open_content
from recordkit.storage.input_file import InputFile

SPACES = " \t\xa0\ufeff"
LONGEST_ROW = 64_000_000

_PIECE = 1 << 20
_NOT_TEXT = dict.fromkeys([b"PK\x03\x04", b"\xd0\xcf\x11\xe0"], "a workbook. Save it as CSV")
_NOT_TEXT[b"PAR1"] = "Parquet, not text. Convert it as Parquet"


def encoding_of(file: InputFile, given: str | None, warnings: list[str]) -> str:
    with open_content(file) as stream:
        magic = stream.read(4)
        if magic in _NOT_TEXT:
            raise InputError(f"{file.path} is {_NOT_TEXT[magic]}.")
        if not given:
            return find_encoding(stream, file.path, "pass --encoding", warnings, magic)
    try:
        return io.TextIOWrapper(io.BytesIO(), given).encoding
    except LookupError:
        raise OptionError(f"{given!r} is not an encoding. Try utf-8 or cp1252.") from None


class _LongLineError(Exception):
    """A line is past the limit. `open_text` says where."""


class Text:
    """A stream of text that ends after `length` characters, if that is given."""

    def __init__(self, stream: IO[str], length: int | None) -> None:
        self._stream, self._left = stream, sys.maxsize if length is None else length

    def read(self, size: int) -> str:
        """Return `size` characters, and the rest of the line in which they end."""
        text = self._counted(self._stream.read(min(size, self._left)))
        begun = len(text) - 1 - text.rfind("\n")
        return text + self._line(LONGEST_ROW - begun) if begun else text

    def lines(self) -> Iterator[str]:
        while line := self._line(LONGEST_ROW):
            yield line

    def _line(self, room: int) -> str:
        line = self._counted(self._stream.readline(min(room + 1, self._left)))
        if len(line) > room and not line.endswith("\n"):
            raise _LongLineError
        return line

    def _counted(self, text: str) -> str:
        self._left -= len(text)
        return text


def find_footer(file: InputFile, encoding: str, rows: int) -> tuple[int, range]:
    """Return how many characters precede the last lines that hold something, and the lines from there."""
    starts, at, number = deque([(0, 1)], rows), 0, 0
    with open_text(file, encoding) as text:
        for number, line in enumerate(text.lines(), 1):
            if line.strip(SPACES + ",;|\n"):
                starts.append((at, number))
            at += len(line)
    return starts[0][0], range(starts[0][1], number + 1)


@contextmanager
def open_text(file: InputFile, encoding: str, length: int | None = None) -> Iterator[Text]:
    """Yield the text, with every kind of line ending as a line feed.

    A line of over `LONGEST_ROW` characters is refused as soon as that many have been read.
    """
    try:
        with open_content(file) as stream, io.TextIOWrapper(stream, encoding) as text:
            yield Text(text, length)
    except _LongLineError:
        line = _first_line(file, encoding, lambda _, length: length > LONGEST_ROW)
        raise InputError(
            f"{file.path}, line {line:,} has over {LONGEST_ROW:,} characters, the limit. "
            "Each row must have a line of its own: check the file's line breaks."
        ) from None
    except UnicodeError as error:
        line = _first_line(file, encoding, lambda piece, _: "\ufffd" in piece)
        raise InputError(
            f"{file.path}, line {line}: the text is not {encoding.removesuffix('-sig')}"
            f"{_way_out(error, encoding)}"
        ) from None


def _first_line(file: InputFile, encoding: str, is_bad: Callable[[str, int], bool]) -> int:
    """Return the first bad line's number. `is_bad` gets a piece of one, and its length so far."""
    number, length = 1, 0
    with open_content(file) as stream, io.TextIOWrapper(stream, encoding, "replace") as text:
        while piece := text.readline(_PIECE):
            length += len(piece.removesuffix("\n"))
            if is_bad(piece, length):
                return number
            if piece.endswith("\n"):
                number, length = number + 1, 0
    return 1


def _way_out(error: UnicodeError, encoding: str) -> str:
    if not isinstance(error, UnicodeDecodeError) or re.search("16|32", encoding):
        return ". Save the whole file as UTF-8, or pass --encoding."
    return (
        f", because of the byte 0x{error.object[error.start]:02X}. Fix that line, or pass the file's "
        "own --encoding, such as cp1250, cp850 or mac-roman. --encoding latin-1 reads any byte, "
        "but may give wrong letters for those outside ASCII."
    )


class Row(NamedTuple):
    """The cells of a record that starts on `line`; or, if they cannot be told, the `problem`."""

    line: int
    next_line: int
    cells: list[str]
    problem: str | None = None

    @property
    def filled(self) -> int:
        """The number of cells up to the last that holds something."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    if delimiter == " ":
        return re.compile(r'[ \t]*+(?:"((?:[^"]++|"")*+)("?))?([^ \t\n]*+)(?:[ \t]*+$|([ \t]))')
    space, stop = re.escape(SPACES.replace(delimiter, "")), re.escape(delimiter)
    return re.compile(rf'[{space}]*+(?:"((?:[^"]++|"")*+)("?))?([^{stop}\n]*+)({stop})?')


def tokenize(
    lines: Iterator[str], delimiter: str, quotes: bool, line: int = 1, last: int | None = None
) -> Iterator[Row]:
    """Yield the records that start from `line` to `last`. Only unquoted cells lose their spaces."""
    pattern = _cell_pattern(delimiter)
    while (last is None or line <= last) and (text := next(lines, None)) is not None:
        start, line = line, line + 1
        if not (quotes and '"' in text):
            parts = text.split() if delimiter == " " else text.rstrip("\n").split(delimiter)
            yield Row(start, line, [part.strip(SPACES) for part in parts])
            continue
        cells: list[str] = []
        at, problem, room = 0, None, LONGEST_ROW + 1 - len(text)
        while match := pattern.match(text, at):
            quoted, closed, rest, more = match.groups()
            if quoted is not None and not closed:
                # Go on to a line that could close the quote, so that a long value is matched once.
                added, count = _up_to_a_quote(lines, room)
                if not added:
                    never = "is never closed"
                    late = f"goes on for over {LONGEST_ROW:,} characters, the limit, unclosed"
                    problem = f"the quote in column {len(cells) + 1} {late if count else never}"
                    yield Row(start, line + count, cells, problem)
                    return
                text, at, line, room = text[at:] + added, 0, line + count, room - len(added)
                continue
            if quoted is not None and rest.strip(SPACES):
                problem = problem or f"text follows the closing quote in column {len(cells) + 1}"
            cells.append(rest.strip(SPACES) if quoted is None else quoted.replace('""', '"'))
            at = match.end()
            if not more:
                break
        yield Row(start, line, cells, problem)


def _up_to_a_quote(lines: Iterator[str], room: int) -> tuple[str, int]:
    """Return the lines up to one that could close a quote, and their count.

    If they do not fit the room, there is no text.
    """
    added, count = io.StringIO(), 0  # A list of short lines would take many times their size.
    for count, line in enumerate(lines, 1):
        if (room := room - len(line)) < 0:
            return "", count
        added.write(line)
        if '"' in line and '"' in line.replace('""', ""):
            break
    return added.getvalue(), count
