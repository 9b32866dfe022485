"""Rows that are valid CSV, but were probably not meant as they read."""

import re

import pyarrow.compute as pc

from recordkit.errors import InputError
from recordkit.sources.csv.chunks import Chunk
from recordkit.sources.csv.dialect import Dialect


def refuse_total(dialect: Dialect, last: Chunk) -> None:
    cells = (column[-1].as_py() for column in last.columns.values())
    first = next(filter(None, cells), "")
    column = next(iter(last.columns.values()))
    is_total = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", first)
    if is_total and pc.index(column, first).as_py() in (-1, len(column) - 1):
        raise InputError(
            f"{dialect.file.path}, line {last.lines()[-1]}: the last row is called {first!r}. "
            "Pass --footer-rows 1 to leave it out, or --footer-rows 0 if it is a record."
        )


def swallowed_rows(dialect: Dialect, chunk: Chunk) -> str | None:
    """Two stray quotes make valid CSV. Warn of a value whose inner lines look like whole rows."""
    stop, others = f"\\x{{{ord(dialect.delimiter):x}}}", len(dialect.names) - 1
    row = f"\\n(?:[^{stop}\\n]{{0,40}}{stop}){{{others}}}[^{stop}\\n]*(?:\\n|$)"
    for name, cells in chunk.columns.items():
        if b"\n" not in bytes(cells.buffers()[2] or b""):
            continue
        if dialect.delimiter == "\t" and others:  # Many such files are written with no quoting.
            breaks, tabs = (pc.count_substring(cells, c).to_numpy() for c in "\n\t")
            if (even := (breaks > 0) & (tabs == breaks * others)).any():
                raise InputError(
                    f"{dialect.file.path}, line {chunk.lines()[even.argmax()]}: a quote in {name!r} "
                    "runs over lines that look like rows. Pass --quoting none if quotes are just "
                    "text, or --quoting standard if that is one value."
                )
        elif 1 < others < 24:
            found = pc.index(pc.match_substring_regex(cells, row), True).as_py()
            if found >= 0:
                return (
                    f"{dialect.file.path}, line {chunk.lines()[found]}: the quoted value of {name!r} "
                    "runs over lines that look like rows. Check for a stray quote. If it is one value, "
                    "pass --quoting standard."
                )
    return None
