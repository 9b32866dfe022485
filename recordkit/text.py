"""Sizes, counts and tables as people read and type them."""

import re
from collections.abc import Sequence

from recordkit.errors import OptionError, whole_number

_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")


def format_size(size: float) -> str:
    """Return a byte count in decimal units: `44.8 MB`."""
    for unit in _UNITS:
        if size < 999.95 or unit == _UNITS[-1]:
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def parse_size(size: str | int) -> int:
    """Return the bytes in `128MB`, `1.5 GiB` or a plain number."""
    if not isinstance(size, str):
        return whole_number("A size", size, 1)
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if match:
        power = " kmgt".index(match[2] or " ")
        count = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if count > 0:
            return count
    raise OptionError(f"{size!r} is not a size. Write it like 128MB, 1.5GB or 64KiB.")


def plural(count: int, noun: str) -> str:
    """Return `1 record` or `1,000 records`."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "ch", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def some(items: Sequence[object], most: int = 8, separator: str = ", ") -> str:
    """Return the first few items, and how many more there are."""
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most:,} more"


def is_unicode(text: str) -> bool:
    """Say whether the text can be stored. Half of a surrogate pair cannot."""
    return text.isascii() or text.encode(errors="ignore").decode() == text


def printable(text: str) -> str:
    """Escape control characters, so that text from the data cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay rows out in columns. The first `left` columns align left and the others right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[i]) if i < left else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )
