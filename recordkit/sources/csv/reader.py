"""Two passes over CSV files: count the kinds of cell, then convert."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from recordkit.account import Account, left_out, of_columns, total
from recordkit.columns import Array, Batch, count_rows, presence
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout, choose_layout
from recordkit.parallel.progress import Bar
from recordkit.schema import Field, with_notes
from recordkit.sources.csv.align import matched_names, shared_names
from recordkit.sources.csv.cells import MISSING, looks_numeric
from recordkit.sources.csv.choices import FEATURES, Choices, field_notes, resolved
from recordkit.sources.csv.choose_types import Table, decimal_mark, infer_dtype, nearly_numeric
from recordkit.sources.csv.chunks import BLANK, REPEATED, Chunk, read_chunks
from recordkit.sources.csv.convert_cells import Column
from recordkit.sources.csv.dialect import Dialect, Reading, find_dialect
from recordkit.sources.csv.infer_types import CellCounts
from recordkit.sources.csv.suspicions import refuse_total, swallowed_rows
from recordkit.sources.files import SplitFiles
from recordkit.sources.selection import Selection, renamed
from recordkit.sources.stream import Faults
from recordkit.storage.compressed import codec_of
from recordkit.text import some
from recordkit.threads import parallel_map, read_ahead

_PACKED = "__features__"


class Reader:
    def __init__(
        self, found: SplitFiles, reading: Reading, choices: Choices, faults: Faults
    ) -> None:
        self._faults, self._reading, files = faults, reading, found.files
        dialects = [find_dialect(file, reading) for file in files]
        every = matched_names(dialects)
        choices, of_folders = _without_folders(
            choices, [n for n in found.partitions if n not in every]
        )
        choices, self._new_names = resolved(choices, every)
        self._choices, self._packed = choices, set(choices.features)
        names = shared_names(dialects, found.splits, [*self._new_names])
        self.counts = [0] * len(files)  # Of the records in each file, once they are read.
        self.notes: list[str] = []
        self._accounts = [of_folders, *(dialect.account for dialect in dialects)]
        self.warnings = [warning for dialect in dialects for warning in dialect.warnings]
        self.warnings += [
            f"{dialect.file.path}: the first row is taken as the header, but has only text, as the "
            "others do. Pass --no-header if it is data, or --header if it is not."
            for dialect in dialects
            if not (dialect.sure_of_header or choices.label or choices.selection or choices.types)
        ]
        self._tables = [self._count_cells(dialect, names) for dialect in dialects]
        if not any(s.filled or s.empty for t in self._tables for s in t.cell_counts.values()):
            raise InputError(
                f"There are no rows in {some([f.path for f in files], 3)}.\n{some(faults, 3)}".strip()
            )
        self._check_unnamed(set(names))
        self._columns = [self._column(name) for name in names if self._is_used(name)]
        self.account = total([*self._accounts, self._account_of_columns(every)])
        fields = {c.name: c.field for c in self._columns if c.name not in self._packed}
        self._new_names = {name: self._new_names[name] for name in fields}
        if choices.features:
            if FEATURES in self._new_names.values():
                raise OptionError(
                    f"--features needs the name {FEATURES!r}, and a column has it. Use --drop."
                )
            fields = {_PACKED: Field("float32", [len(choices.features)])} | fields
            self._new_names[_PACKED] = FEATURES
        longest = {
            self._new_names[name]: max(
                len(choices.defaults.get(name, "").encode()),
                *(s.longest for s in self._cell_counts(name)),
            )
            for name, field in fields.items()
            if field.dtype == "string"
        }
        named = {self._new_names[name]: field for name, field in fields.items()}
        self.layout: Layout = choose_layout(with_notes(named, field_notes(choices)), longest)

    def _account_of_columns(self, every: list[str]) -> Account:
        kept = {column.name for column in self._columns}
        empty = dict.fromkeys(name for name in self._new_names if name not in kept)
        others = of_columns((name for name in every if name not in empty), kept)
        return others + left_out("column", "with no name and no values", [*empty])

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

    def _count_cells(self, dialect: Dialect, shared: Sequence[str]) -> Table:
        choices, passed = self._choices, Counter[str]()
        cell_counts = {}
        own = [name for name in dialect.names if name in self._new_names]
        lacking = [name for name in shared if name not in dialect.names]
        for name in own + lacking:
            forced = self._forced(name)
            counts = CellCounts(
                name, choices.missing, forced is not None, choices.has_classes(name)
            )
            if forced == "string":
                counts.readings.clear()
            cell_counts[name] = counts
        for name in lacking:
            cell_counts[name].empty = 1
            self.notes.append(f"{dialect.file.path} has no {name!r}, which is stored as missing.")
        remedy = "Fix the file, check --delimiter, --skip-rows and --footer-rows"
        chunks = read_chunks(dialect, passed, partial(self._faults.add, remedy=remedy))
        swallowed = chunk = None
        for number, chunk in enumerate(_with_progress("finding types", dialect, chunks)):
            parallel_map(
                partial(CellCounts.add, chunk=chunk, number=number), [cell_counts[n] for n in own]
            )
            if self._reading.quoting is None:
                swallowed = swallowed or swallowed_rows(dialect, chunk)
        if chunk and self._reading.footer_rows is None:
            refuse_total(dialect, chunk)
        self.warnings += [swallowed] if swallowed else []
        remedy = ""
        if len(dialect.names) == 1 and not choices.missing:
            remedy = (
                f"{dialect.file.path} has one column, so they may be missing values. "
                "To keep them, write NA in them. Either way, --missing NA settles it."
            )
        self._accounts.append(left_out("row", BLANK, passed[BLANK], remedy))
        self._accounts.append(left_out("row", REPEATED, passed[REPEATED]))
        return Table(dialect, cell_counts)

    def _column(self, name: str) -> Column:
        choices, cell_counts = self._choices, self._cell_counts(name)
        forced, default = self._forced(name), choices.defaults.get(name)
        if _holds_codes(cell_counts):
            forced = "string"
            self.warnings.append(
                f"{name!r} looks like codes, not grouped numbers, and is stored as text. "
                f"If it holds numbers, pass --column {name}:int64."
            )
        numeric = forced != "string" and (forced or all(s.readings - {"bool"} for s in cell_counts))
        marks = [decimal_mark(t, name, choices.decimal) if numeric else None for t in self._tables]
        dtype = forced or self._inferred_dtype(name, marks)
        is_label = choices.has_classes(name)
        if is_label and choices.target and not default and not any(c.filled for c in cell_counts):
            dtype, is_label = "int64", False  # The new records have no labels yet.
        missing, gaps = self._missing_cells(name, dtype)
        column = Column(name, dtype, marks, not forced, missing, default, gaps)
        if is_label:
            column.make_label(
                [counts.distinct for counts in cell_counts], name in choices.categories
            )
        return column

    def _inferred_dtype(self, name: str, marks: list[str | None]) -> str:
        """Return the type that holds the column's cells, and its default if that is a number."""
        cell_counts, default = self._cell_counts(name), self._choices.defaults.get(name)
        dtype = infer_dtype(self._tables, name, marks)
        if default and looks_numeric(default):
            whole = default.strip().lstrip("+-").isdigit()
            if not any(counts.values for counts in cell_counts):
                return "int64" if whole else "float64"
            if dtype == "int64" and not whole and all("." in s.readings for s in cell_counts):
                return "float64"
        if dtype == "string" and (warning := nearly_numeric(self._tables, name)):
            self.warnings.append(warning)
        return dtype

    def _missing_cells(self, name: str, dtype: str) -> tuple[list[str], bool]:
        """Return the cells that stand for no value in this column, and whether it has any."""
        cell_counts, missing = self._cell_counts(name), ["", *self._choices.missing]
        if dtype != "string":
            return [*missing, *MISSING], any(s.empty or s.marked for s in cell_counts)
        gaps = any(counts.empty for counts in cell_counts)
        if not self._choices.has_classes(name):
            return missing, gaps
        marked = {cell for s in cell_counts for cell in s.distinct.intersection(MISSING)}
        # NA may be a class, such as a country. It is a gap if the numbers beside it use it so.
        if "NA" in marked and self._numbers_have_marked_gaps():
            missing, gaps = [*missing, "NA"], True
        self.warnings += [
            f"{cell!r} is a class of {name!r}. If it means none, pass --missing."
            for cell in sorted(marked - set(missing))
        ]
        return missing, gaps

    def _numbers_have_marked_gaps(self) -> bool:
        columns = (counts for table in self._tables for counts in table.cell_counts.values())
        return any(counts.readings and counts.values and counts.marked for counts in columns)

    def batches(self) -> Iterator[Batch]:
        """Yield the records, and at the end add the count of missing cells to the notes."""
        gaps = Counter[str]()
        for file, table in enumerate(self._tables):
            chunks = read_chunks(table.dialect, Counter())
            for chunk in _with_progress("converting", table.dialect, chunks):
                batch = renamed(self._batch(file, chunk, gaps), self._new_names)
                self.counts[file] += count_rows(batch)
                yield batch
        if counts := [f"{name} {count:,}" for name, count in gaps.items() if count]:
            self.notes.append(f"Missing cells: {some(counts, 30)}.")

    def _batch(self, file: int, chunk: Chunk, gaps: Counter[str]) -> Batch:
        empty = pa.repeat("", count_rows(chunk.columns))
        results = parallel_map(
            lambda c: c.read(chunk.columns.get(c.name, empty), file), self._columns
        )
        batch: Batch = {}
        for column, (values, absent, _) in zip(self._columns, results, strict=True):
            batch |= {column.name: values, presence(column.name): ~absent}
            gaps[column.name] += int(np.count_nonzero(absent))
        if self._choices.features:
            batch[_PACKED] = np.column_stack([batch[name] for name in self._choices.features])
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


def _without_folders(choices: Choices, names: list[str]) -> tuple[Choices, Account]:
    """Account for the columns that only folders give, as in `year=2024/`. --drop may name them."""
    given = choices.selection
    unwanted = [name for name in names if given.fields or name in given.drop]
    unread = [name for name in names if name not in unwanted]
    selection = Selection(given.fields, [n for n in given.drop if n not in names], given.rename)
    remedy = f"To keep such a column, save the table as Parquet. Or pass --drop {','.join(unread)}."
    account = left_out("column", "by --fields or --drop", unwanted)
    account += left_out("column", "found only in the names of folders", unread, remedy)
    return replace(choices, selection=selection), account


def _holds_codes(cell_counts: list[CellCounts]) -> bool:
    """Say whether the cells of every file are groups of digits in one pattern, like addresses."""
    filled = [counts for counts in cell_counts if counts.values]
    return bool(filled) and all(c.is_code and c.groups == filled[0].groups for c in filled)


def _with_progress(what: str, dialect: Dialect, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    size = None if codec_of(dialect.file) else dialect.file.size
    with Bar(None, what, size, False, unit="B", unit_scale=True, disable=None, delay=0.5) as bar:
        for chunk in read_ahead(chunks):
            yield chunk
            bar.update(chunk.bytes_read)
