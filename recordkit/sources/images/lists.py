"""Text files that list images: one on each line, perhaps followed by a label."""

import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from recordkit.errors import InputError
from recordkit.sources.text_encoding import find_encoding
from recordkit.storage.compressed import open_content
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location

_HEADINGS = re.compile(
    r"(?i)\W*(file|image|img|cover)?[ _]?(name|path|id|file|image)s?\W*"
    r"((label|class|target|category)([ _]?(id|name))?\W*)?"
)
_LAST_SEPARATOR = re.compile(r"""(.*?\S)(?:\s*[\t,;|]\s*|\s+)("[^"]*"|[^\s,;|]+)""", re.DOTALL)
_AFTER_A_FILE = re.compile(r"""(.*?\.\w{2,5}["']?)(?:\s*[\t,;|]\s*|\s+)(.+)""")
_QUOTED = re.compile("'[^']+'|\"[^\"]+\"")
_OPEN_CELL = re.compile(r'[\t,;|]"([^"]|"")*$')
_CLOSED_CELL = re.compile(r'([^"]|"")*"([\t,;|]|$)')
_MOST_LINES_IN_A_CELL = 100
_INVISIBLE = "\ufeff\x1a\u200b"
_LONGEST_LINE = 8192
_PIECE = 1 << 18  # More bytes than the longest line has in any encoding.


@dataclass(frozen=True)
class Row:
    """A line of a list that is a table."""

    path: str
    label: str | None
    others: Mapping[str, str]
    is_too_long: bool  # It has more cells than the header, so they may be in the wrong columns.


@dataclass(frozen=True)
class Line:
    file: Location
    number: int
    text: str
    first: bool
    untrimmed: str = ""  # With the delimiters of any empty cells at its ends.
    row: Row | None = None

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"

    @property
    def is_heading(self) -> bool:
        """Whether the line, if it names no image, can be passed over."""
        return self.text.startswith("#") or (self.first and bool(_HEADINGS.fullmatch(self.text)))

    def readings(self) -> list[tuple[str, str | None]]:
        """Return the ways to read it as (path, label), the likeliest first."""
        if self.row:
            return [] if self.row.is_too_long else [(self.row.path, self.row.label)]
        matches = (pattern.fullmatch(self.text) for pattern in (_AFTER_A_FILE, _LAST_SEPARATOR))
        labelled = [(clean_path(match[1]), _unquoted(match[2])) for match in matches if match]
        return [(clean_path(self.text), None), *labelled]


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if _QUOTED.fullmatch(text) else text


def clean_path(text: str) -> str:
    """Return a path with forward slashes, and accents composed as they are outside macOS."""
    return unicodedata.normalize("NFC", _unquoted(text).replace("\\", "/"))


def tails(path: str) -> list[str]:
    """Return the ends of a path, the longest first. A relative path keeps its last folder."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    is_foreign = bool(re.match(r"[/~]|\.\./|\w+:/", path))
    return ["/".join(parts[start:]) for start in range(len(parts) - (not is_foreign))]


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines with their numbers. A line goes on while a quoted cell is open."""
    lines, number = re.split(r"\r*\n|\r", text), 0
    while number < len(lines):
        start, number = number, number + 1
        if lines[start].count('"') % 2 and _OPEN_CELL.search(lines[start]):
            later = range(number, min(number + _MOST_LINES_IN_A_CELL, len(lines)))
            end = next((n for n in later if lines[n].count('"') % 2), None)
            number = end + 1 if end and _CLOSED_CELL.match(lines[end]) else number
        if start or not re.fullmatch(r'\W*sep=."?\s*', lines[0]):  # Excel's word on the delimiter.
            yield start + 1, "\n".join(lines[start:number])


def _content(path: Location) -> bytes:
    """Return the file's bytes. A line far past the limit is refused before the rest is read."""
    pieces = []
    with open_content(InputFile.of(path)) as stream:
        while piece := stream.read(_PIECE):
            pieces.append(piece)
            if len(piece) == _PIECE and b"\n" not in piece and b"\r" not in piece:
                line = len(re.findall(rb"\r[\r\0]*\n|[\r\n]", b"".join(pieces))) + 1
                raise _too_long(path, line)
    return b"".join(pieces)


def _too_long(path: Location, line: int) -> InputError:
    return InputError(f"{path}, line {line} is too long for a name. Put one on each line.")


def read_list(path: Location, warnings: list[str]) -> list[Line]:
    """Return the lines that hold something."""
    data = _content(path)
    try:
        text = data.decode(find_encoding(io.BytesIO(data), path, "save it as UTF-8", warnings))
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not a text file in one encoding. Save the list as UTF-8.")
    lines: list[Line] = []
    for number, line in _numbered(text):
        if len(line) > _LONGEST_LINE:
            raise _too_long(path, number)
        if text := line.strip().strip(_INVISIBLE).rstrip(",;\t ").strip():
            first = not lines or lines[-1].text.startswith("#")
            lines.append(Line(path, number, text, first, line.strip(f" {_INVISIBLE}")))
    if not lines:
        raise InputError(f"{path} lists no images.")
    return lines
