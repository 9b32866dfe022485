"""Two passes over CSV files: count the kinds of cell, then convert."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recordkit.columns import Array, Batch, presence
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout, choose_layout
from recordkit.parallel.progress import Bar
from recordkit.parallel.threads import parallel_map, read_ahead
from recordkit.schema import Field, Schema
from recordkit.sources.csv.cells import MISSING, looks_numeric
from recordkit.sources.csv.choose_types import Table, decimal_mark, infer_dtype, nearly_numeric
from recordkit.sources.csv.chunks import Chunk, read_chunks
from recordkit.sources.csv.convert_cells import Column
from recordkit.sources.csv.dialect import Dialect, Reading, find_dialect
from recordkit.sources.csv.infer_types import CellCounts
from recordkit.sources.stream import Faults
from recordkit.storage.compressed import codec_of
from recordkit.storage.input_file import InputFile
from recordkit.text import plural, some

FEATURES = "features"


@dataclass(frozen=True)
class Choices:
    """The options that say what becomes of the columns."""

    types: Mapping[str, str]
    defaults: Mapping[str, str]
    label: str | None
    features: Sequence[str]
    drop: Sequence[str]
    missing: Sequence[str]
    decimal: str | None


class Reader:
    def __init__(
        self, files: Sequence[InputFile], reading: Reading, choices: Choices, faults: Faults
    ) -> None:
        self._choices, self._faults, self._footer_rows = choices, faults, reading.footer_rows
        self._packed = set(choices.features)
        dialects = [find_dialect(file, reading) for file in files]
        names = _align(dialects, choices)
        self.notes = [note for dialect in dialects for note in dialect.notes]
        self.warnings = [warning for dialect in dialects for warning in dialect.warnings]
        self._tables = [self._count_cells(dialect) for dialect in dialects]
        if not any(s.filled or s.empty for t in self._tables for s in t.cell_counts.values()):
            raise InputError(
                f"There are no rows in {some([f.path for f in files], 3)}.\n{some(faults, 3)}".strip()
            )
        self._check_unnamed(set(names))
        self._columns = [self._column(name) for name in names if self._is_used(name)]
        fields = {c.name: c.field for c in self._columns if c.name not in self._packed}
        if choices.features:
            if FEATURES in fields:
                raise OptionError(
                    f"--features needs the name {FEATURES!r}, and a column has it. Use --drop."
                )
            fields = {FEATURES: Field("float32", [len(choices.features)])} | fields
        longest = {
            name: max(
                len(choices.defaults.get(name, "").encode()),
                *(s.longest for s in self._cell_counts(name)),
            )
            for name, field in fields.items()
            if field.dtype == "string"
        }
        self.layout: Layout = choose_layout(Schema(fields), longest)

    def _cell_counts(self, name: str) -> list[CellCounts]:
        return [table.cell_counts[name] for table in self._tables]

    def _is_used(self, name: str) -> bool:
        """A delimiter at the end of each line makes a column with no name and no values."""
        unnamed = name in self._tables[0].dialect.unnamed
        return not unnamed or any(counts.filled for counts in self._cell_counts(name))

    def _check_unnamed(self, names: set[str]) -> None:
        for table in self._tables:
            for name, counts in table.cell_counts.items():
                if name not in names and counts.filled:
                    raise InputError(
                        f"{table.dialect.file.path} has values in {name!r}, a column with no name that "
                        "other files lack. Leave it out with --drop."
                    )

    def _forced(self, name: str) -> str | None:
        return "float32" if name in self._packed else self._choices.types.get(name)

    def _count_cells(self, dialect: Dialect) -> Table:
        choices, passed = self._choices, Counter[str]()
        cell_counts = {}
        for name in (name for name in dialect.names if name not in choices.drop):
            forced = self._forced(name)
            counts = CellCounts(name, choices.missing, forced is not None, name == choices.label)
            if forced == "string":
                counts.readings.clear()
            cell_counts[name] = counts
        remedy = "Fix the file, check --delimiter, --skip-rows and --footer-rows"
        chunks = read_chunks(dialect, passed, partial(self._faults.add, remedy=remedy))
        swallowed = chunk = None
        for number, chunk in enumerate(_with_progress("finding types", dialect, chunks)):
            parallel_map(
                partial(CellCounts.add, chunk=chunk, number=number), list(cell_counts.values())
            )
            swallowed = swallowed or _swallowed_rows(dialect, chunk)
        if chunk and self._footer_rows is None:
            _refuse_total(dialect, chunk)
        self.warnings += [swallowed] if swallowed else []
        # In a file of one column, blank may mean missing.
        said = self.warnings if len(dialect.names) == 1 else self.notes
        said += [
            f"{dialect.file.path}: passed over {plural(n, what)}."
            for what, n in passed.items()
            if n
        ]
        return Table(dialect, cell_counts)

    def _column(self, name: str) -> Column:
        choices, cell_counts, forced = self._choices, self._cell_counts(name), self._forced(name)
        numeric = forced != "string" and (forced or all(s.readings - {"bool"} for s in cell_counts))
        marks = [decimal_mark(t, name, choices.decimal) if numeric else None for t in self._tables]
        dtype = forced or infer_dtype(self._tables, name, marks)
        default = choices.defaults.get(name)
        if default and not forced and looks_numeric(default):
            whole = default.strip().lstrip("+-").isdigit()
            if not any(counts.values for counts in cell_counts):
                dtype = "int64" if whole else "float64"
            elif dtype == "int64" and not whole and all("." in s.readings for s in cell_counts):
                dtype = "float64"
        if dtype == "string" and not forced and (warning := nearly_numeric(self._tables, name)):
            self.warnings.append(warning)
        missing = ["", *choices.missing, *(MISSING if dtype != "string" else ())]
        gaps = any(counts.empty or (counts.marked and dtype != "string") for counts in cell_counts)
        if name == choices.label and dtype == "string":
            # NA may be a class, such as a country. It is a gap if the numbers beside it use it so.
            marked = {cell for s in cell_counts for cell in s.distinct.intersection(MISSING)} - {""}
            others = [
                s for t in self._tables for s in t.cell_counts.values() if s.readings and s.values
            ]
            if "NA" in marked and any(counts.marked for counts in others):
                missing, gaps, marked = [*missing, "NA"], True, marked - {"NA"}
            for cell in sorted(marked - set(choices.missing)):
                self.warnings.append(
                    f"{cell!r} is a class of {name!r}. If it means none, pass --missing."
                )
        column = Column(name, dtype, marks, not forced, missing, default, gaps)
        if name == choices.label:
            column.make_label([counts.distinct for counts in cell_counts])
        return column

    def batches(self) -> Iterator[Batch]:
        """Yield the records, and at the end add the count of missing cells to the notes."""
        gaps = Counter[str]()
        for file, table in enumerate(self._tables):
            chunks = read_chunks(table.dialect, Counter())
            for chunk in _with_progress("converting", table.dialect, chunks):
                yield self._batch(file, chunk, gaps)
        if counts := [f"{name} {count:,}" for name, count in gaps.items() if count]:
            self.notes.append(f"Missing cells: {some(counts, 30)}.")

    def _batch(self, file: int, chunk: Chunk, gaps: Counter[str]) -> Batch:
        results = parallel_map(lambda c: c.read(chunk.columns[c.name], file), self._columns)
        batch: Batch = {}
        for column, (values, absent, _) in zip(self._columns, results, strict=True):
            batch |= {column.name: values, presence(column.name): ~absent}
            gaps[column.name] += int(np.count_nonzero(absent))
        if self._choices.features:
            batch[FEATURES] = np.column_stack([batch[name] for name in self._choices.features])
        if not any(result[2].any() for result in results):
            return batch
        bad: Array = np.column_stack([result[2] for result in results])
        lines = chunk.lines()
        for row in np.flatnonzero(bad.any(axis=1)).tolist():
            column = self._columns[bad[row].argmax()]
            self._faults.add(
                f"{self._tables[file].dialect.file.path}, line {lines[row]}, column {column.name!r}: "
                f"{chunk.columns[column.name][row].as_py()[:60]!r} does not fit {column.dtype}.",
                "Fix the cell, see --column and --missing",
            )
        good = ~bad.any(axis=1)
        return {
            n: c[good] if isinstance(c, np.ndarray) else c.filter(good) for n, c in batch.items()
        }


def _with_progress(what: str, dialect: Dialect, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    total = None if codec_of(dialect.file) else dialect.file.size
    with Bar(None, what, total, False, unit="B", unit_scale=True, disable=None, delay=0.5) as bar:
        for chunk in read_ahead(chunks):
            yield chunk
            bar.update(chunk.bytes_read)


def _refuse_total(dialect: Dialect, last: Chunk) -> None:
    cells = (column[-1].as_py() for column in last.columns.values())
    first = next(filter(None, cells), "")
    column = next(iter(last.columns.values()))
    is_total = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", first)
    if is_total and pc.index(column, first).as_py() in (-1, len(column) - 1):
        raise InputError(
            f"{dialect.file.path}, line {last.lines()[-1]}: the last row is called {first!r}. "
            "Pass --footer-rows 1 to leave it out, or --footer-rows 0 if it is a record."
        )


def _swallowed_rows(dialect: Dialect, chunk: Chunk) -> str | None:
    """Two stray quotes make valid CSV. Warn of a value whose inner lines look like whole rows."""
    stop, others = f"\\x{{{ord(dialect.delimiter):x}}}", len(dialect.names) - 1
    row = f"\\n(?:[^{stop}\\n]{{0,40}}{stop}){{{others}}}[^{stop}\\n]*(?:\\n|$)"
    for name, cells in chunk.columns.items() if 1 < others < 24 else ():
        if b"\n" in bytes(cells.buffers()[2] or b""):
            found = pc.index(pc.match_substring_regex(cells, row), True).as_py()
            if found >= 0:
                return (
                    f"{dialect.file.path}, line {chunk.lines()[found]}: the quoted value of {name!r} "
                    "runs over lines that look like rows. Check for a stray quote."
                )
    return None


def _align(dialects: Sequence[Dialect], choices: Choices) -> list[str]:
    """Return the columns to convert. Later files may order them otherwise, or change their case."""
    first, *others = dialects
    spelling = {name.casefold(): name for name in first.names}
    for dialect in others:
        if dialect.header is None and len(dialect.names) == len(first.names):
            # A later part of one table.
            dialect.names, dialect.unnamed = first.names, first.unnamed
        own = set(dialect.names)
        renamed = (spelling.get(name.casefold(), name) for name in dialect.names)
        dialect.names = [
            old if new in own else new for old, new in zip(dialect.names, renamed, strict=True)
        ]
    known: dict[Any, None] = dict.fromkeys(name for dialect in dialects for name in dialect.names)
    used = [*choices.types, *choices.defaults, *choices.features, *filter(None, [choices.label])]
    dropped = set(choices.drop)
    for name in (*used, *choices.drop):
        if name not in known:
            raise OptionError(f"There is no column {name!r}. The columns: {some([*known], 40)}.")
        if name in dropped and name in used:
            raise OptionError(f"{name!r} is dropped, so no other option can name it.")
    common = set(first.names).intersection(*(other.names for other in others)) - dropped
    shared = [name for name in first.names if name in common]
    for dialect in dialects:
        for name in sorted(set(dialect.names) - {*shared, *choices.drop, *dialect.unnamed}):
            lacking = next(other for other in dialects if name not in other.names)
            raise InputError(
                f"{dialect.file.path} has the column {name!r}, and {lacking.file.path} does not. "
                "Leave it out with --drop, or convert the files apart."
            )
    return shared
