"""From the counted cells of a column to its type, and to the decimal mark that it has in each file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from recordkit.errors import InputError
from recordkit.sources.csv.chunks import read_chunks
from recordkit.sources.csv.dialect import Dialect
from recordkit.sources.csv.infer_types import CellCounts


@dataclass
class Table:
    """One file, and what the first pass found in it."""

    dialect: Dialect
    cell_counts: dict[str, CellCounts]

    def marks(self) -> set[str]:
        """Return the decimal marks that some column of the file can only be read with."""
        allowed = [c.readings & {".", ","} for c in self.cell_counts.values() if not c.is_code]
        return {mark for marks in allowed if len(marks) == 1 for mark in marks}


def decimal_mark(table: Table, name: str, given: str | None) -> str | None:
    """Return the mark with which a column reads as numbers in this file, or None if it does not."""
    counts, dialect = table.cell_counts[name], table.dialect
    allowed = counts.readings & {".", ","}
    if "int" in counts.readings:
        return "."
    if given:
        return given if given in allowed or counts.forced else None
    if counts.forced and not allowed:
        return max(".,", key=lambda mark: counts.misses[mark].share if mark in counts.misses else 0)
    evident = table.marks()
    if allowed == {","} and dialect.delimiter == "," and "." in evident and not counts.forced:
        return None  # Beside decimal points, "1,2" is a list.
    if len(allowed) < 2 or not counts.fractional:
        return max(allowed, default=None)
    if len(evident) == 1:
        return evident.pop()
    if "." in counts.fractional and dialect.delimiter != ";":
        return "."
    raise InputError(
        f"{dialect.file.path}, column {name!r}: in {counts.fractional!r}, the mark could part "
        "decimals or thousands. Name the decimal mark: --decimal . or --decimal ,"
    )


def infer_dtype(tables: Sequence[Table], name: str, marks: Sequence[str | None]) -> str:
    """Return the type that holds every value of the column as it was written."""
    columns = zip((table.cell_counts[name] for table in tables), marks, strict=True)
    filled = [(counts, mark) for counts, mark in columns if counts.values]
    cell_counts = [counts for counts, _ in filled]
    if not cell_counts:
        return "string"
    if all("bool" in counts.readings for counts in cell_counts):
        return "bool"
    if all("int" in counts.readings for counts in cell_counts):
        least, most = min(s.least for s in cell_counts), max(s.most for s in cell_counts)
        if least >= -(2**63) and most < 2**63:
            return "int64"
        return "uint64" if least >= 0 and most < 2**64 else "string"
    if not all(mark in counts.readings for counts, mark in filled):
        return "string"
    return "int64" if all(_only_grouped(counts, mark) for counts, mark in filled) else "float64"


def _only_grouped(counts: CellCounts, mark: str | None) -> bool:
    """Say whether the values are whole numbers, written perhaps with their thousands grouped."""
    return "int" in counts.readings or not counts.decimal_with[mark or "."]


def nearly_numeric(tables: Sequence[Table], name: str) -> str | None:
    """Return a warning if a column is text only because of a few cells."""
    for table in tables:
        counts = table.cell_counts[name]
        misses = [counts.misses[mark] for mark in ".," if mark in counts.misses]
        miss = max(misses, key=lambda m: m.share, default=None)
        if miss and miss.share > 0.5 and not counts.readings:
            (chunk,) = islice(read_chunks(table.dialect, Counter()), miss.chunk, miss.chunk + 1)
            return (
                f"{name!r} is mostly numbers, but is stored as text because of {miss.text[:40]!r} in "
                f"{table.dialect.file.path}, line {chunk.lines()[miss.row]}. See --missing and --column."
            )
    return None
