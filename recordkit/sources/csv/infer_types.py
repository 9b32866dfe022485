"""The first pass: what every cell of a column in one file could be."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recordkit.sources.csv.cells import BOOLEAN, INTEGER, MISSING, number_pattern
from recordkit.sources.csv.chunks import Chunk
from recordkit.sources.csv.numbers import plain_digits, plainest_kind, trimmed
from recordkit.sources.labels import check_class_count


@dataclass(frozen=True)
class Miss:
    """The first cell that ruled a reading out."""

    share: float  # Of the cells up to the end of its chunk, those that did fit.
    text: str
    row: int
    chunk: int


@dataclass
class CellCounts:
    """`readings` are those that every value allows: "bool", "int", and the marks "." and ","."""

    name: str
    declared_missing: Sequence[str]
    forced: bool  # The user says that it is a number.
    is_label: bool
    readings: set[str] = field(default_factory=lambda: {"bool", "int", ".", ","})
    misses: dict[str, Miss] = field(default_factory=dict)
    values: int = 0
    empty: int = 0
    marked: int = 0  # Cells such as NA.
    least: int = 0
    most: int = 0
    longest: int = 0
    fractional: str | None = None  # A value with a point or a comma.
    decimal_with: dict[str, bool] = field(default_factory=lambda: {".": False, ",": False})
    groups: set[int] = field(default_factory=set)  # How many runs of digits the numbers have.
    distinct: set[str] = field(default_factory=set)

    @property
    def filled(self) -> int:
        return self.values + self.marked

    @property
    def _may_be_whole(self) -> bool:
        return any(not self.decimal_with[mark] for mark in self.readings & {".", ","})

    @property
    def is_code(self) -> bool:
        """Whether the cells only look like grouped numbers, as 192.168.100.200 does."""
        alike = len(self.groups) == 1 and min(self.groups) >= 3
        return self._may_be_whole and alike and not self.forced

    def add(self, chunk: Chunk, number: int) -> None:
        cells = chunk.columns[self.name]
        self.longest = max(self.longest, pc.max(pc.binary_length(cells)).as_py())
        if self.is_label:
            self.distinct.update(pc.unique(cells).to_pylist())
            check_class_count(self.name, len(self.distinct))
        # Once a column has shown that its mark is the point, plain numbers can add nothing.
        settled = self.readings == {"."} and self.decimal_with["."]
        if (settled or "int" in self.readings) and not self.declared_missing:
            kind = plainest_kind(cells)
            if kind == "int" or (kind and settled):
                self.values += len(cells)
                self.readings.discard("bool")
                self.groups.add(1)
                if not settled:
                    self._note_range(cells)
                return
        empty = pc.sum(pc.is_in(cells, pa.array(["", *self.declared_missing]))).as_py()
        self.empty += empty
        if not self.readings:
            self.values += len(cells) - empty
            return
        cells = trimmed(cells)
        filled = pc.invert(pc.is_in(cells, pa.array([*MISSING, *self.declared_missing])))
        values = cells if pc.all(filled).as_py() else cells.filter(filled)
        self.marked += len(cells) - len(values) - empty
        self.values += len(values)
        if not len(values):
            return
        if self._allows("int", INTEGER, values, filled, number):
            self.readings.discard("bool")
            self.groups.add(1)
            self._note_range(plain_digits(values, "."))
            if max(self.most, -self.least) >= 10**15:
                self.readings -= {".", ","}
            return
        self._allows("bool", BOOLEAN, values, filled, number)
        for point in ".,":
            fits = self._allows(
                point, number_pattern(point, not self.forced), values, filled, number
            )
            if fits and not self.decimal_with[point]:
                found = pc.match_substring_regex(values, f"[{point}a-zA-Z]")
                self.decimal_with[point] = pc.any(found).as_py()
        if self._may_be_whole and self.groups <= {max(3, *self.groups, 0)}:
            self.groups.update(pc.unique(pc.count_substring_regex(values, "[0-9]+")).to_pylist())
        if self.readings >= {".", ","}:
            marks = values.filter(pc.match_substring_regex(values, "[.,]"))
            self.fractional = self.fractional or (marks[0].as_py() if len(marks) else None)

    def _allows(self, reading: str, pattern: str, values: Any, filled: Any, number: int) -> bool:
        if reading not in self.readings:
            return False
        fits = pc.match_substring_regex(values, pattern)
        if pc.all(fits).as_py():
            return True
        self.readings.discard(reading)
        first, misfits = pc.index(fits, False).as_py(), len(values) - pc.sum(fits).as_py()
        row = pc.indices_nonzero(filled)[first].as_py()
        self.misses[reading] = Miss(1 - misfits / self.values, values[first].as_py(), row, number)
        return False

    def _note_range(self, digits: Any) -> None:
        try:
            extremes = pc.min_max(digits.cast(pa.int64()))
        except pa.ArrowInvalid:
            extremes = pc.min_max(digits.cast(pa.decimal128(21)))
        self.least = min(self.least, int(extremes["min"].as_py()))
        self.most = max(self.most, int(extremes["max"].as_py()))
