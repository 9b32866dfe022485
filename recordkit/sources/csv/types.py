"""From the surveys of a column to its type, and to the decimal mark that it has in each file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from recordkit.errors import InputError
from recordkit.sources.csv.dialect import Dialect
from recordkit.sources.csv.survey import Miss, Survey


@dataclass
class Table:
    """One file, and what the first pass found in it."""

    dialect: Dialect
    surveys: dict[str, Survey]
    line_of: Callable[[Miss], int] = field(repr=False)

    def marks(self) -> set[str]:
        """Return the decimal marks that some column of the file can only be read with."""
        allowed = [survey.readings & {".", ","} for survey in self.surveys.values()]
        return {mark for marks in allowed if len(marks) == 1 for mark in marks}


def decimal_mark(table: Table, name: str, given: str | None) -> str | None:
    """Return the mark with which a column reads as numbers in this file, or None if it does not."""
    survey, dialect = table.surveys[name], table.dialect
    allowed = survey.readings & {".", ","}
    if "int" in survey.readings:
        return "."
    if given:
        return given if given in allowed or survey.forced else None
    if survey.forced and not allowed:
        return max(".,", key=lambda mark: survey.misses[mark].share if mark in survey.misses else 0)
    evident = table.marks()
    if allowed == {","} and dialect.delimiter == "," and "." in evident and not survey.forced:
        return None  # Beside decimal points, "1,2" is a list.
    if len(allowed) < 2 or not survey.fractional:
        return max(allowed, default=None)
    if len(evident) == 1:
        return evident.pop()
    if "." in survey.fractional and dialect.delimiter != ";":
        return "."
    raise InputError(
        f"{dialect.file.path}, column {name!r}: in {survey.fractional!r}, the mark could part "
        "decimals or thousands. Name the decimal mark: --decimal . or --decimal ,"
    )


def infer_dtype(tables: Sequence[Table], name: str, marks: Sequence[str | None]) -> str:
    """Return the type that holds every value of the column as it was written."""
    filled = [
        (t.surveys[name], mark)
        for t, mark in zip(tables, marks, strict=True)
        if t.surveys[name].values
    ]
    surveys = [survey for survey, _ in filled]
    if not surveys:
        return "string"
    if all("bool" in survey.readings for survey in surveys):
        return "bool"
    if all("int" in survey.readings for survey in surveys):
        least, most = min(s.least for s in surveys), max(s.most for s in surveys)
        if least >= -(2**63) and most < 2**63:
            return "int64"
        return "uint64" if least >= 0 and most < 2**64 else "string"
    if not all(mark in survey.readings for survey, mark in filled):
        return "string"
    return "int64" if all(_only_grouped(survey, mark) for survey, mark in filled) else "float64"


def _only_grouped(survey: Survey, mark: str | None) -> bool:
    """Say whether the values are whole numbers, written perhaps with their thousands grouped."""
    return "int" in survey.readings or not survey.decimal_with[mark or "."]


def nearly_numeric(tables: Sequence[Table], name: str) -> str | None:
    """Return a warning if a column is text only because of a few cells."""
    for table in tables:
        misses: Mapping[str, Miss] = table.surveys[name].misses
        miss = max(
            (misses[mark] for mark in ".," if mark in misses), key=lambda m: m.share, default=None
        )
        if miss and miss.share > 0.5 and not table.surveys[name].readings:
            return (
                f"{name!r} is mostly numbers, but is stored as text because of {miss.text[:40]!r} in "
                f"{table.dialect.file.path}, line {table.line_of(miss)}. See --missing and --column."
            )
    return None
