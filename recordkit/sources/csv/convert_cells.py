"""The second pass: one column's cells to its field's values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.columns import Array, object_array
from recordkit.dataset.agreement.classes import are_numbers
from recordkit.errors import OptionError
from recordkit.schema import Field
from recordkit.sources.csv.numbers import to_numbers, trimmed
from recordkit.sources.labels import Labels, find_labels


@dataclass
class Column:
    name: str
    dtype: str  # What the cells are read as. A label's values then become class numbers.
    marks: Sequence[str | None]  # The decimal mark in each file.
    inferred: bool
    missing: Sequence[str]
    default: str | None
    has_gaps: bool
    labels: Labels | None = None
    filler: Any = None

    def __post_init__(self) -> None:
        self.filler = self.default
        if self.default is not None and self.dtype != "string":
            is_nan = "float" in self.dtype and self.default.lower() == "nan"
            text = "0" if is_nan else self.default
            values, bad = to_numbers(pa.array([text.strip()]), ".", self.dtype, False)
            if bad[0]:
                raise OptionError(
                    f"--default {self.name}={self.default} is not {self.dtype}, as the column is."
                )
            self.filler = np.nan if is_nan else values[0]

    @property
    def field(self) -> Field:
        """A gap is NaN among decimals and empty in text. Anything else has no value to stand in."""
        gaps = self.has_gaps and self.default is None
        if self.labels:
            return Field("int64", classes=self.labels.field.classes, optional=gaps)
        return Field(
            self.dtype, optional=gaps and self.dtype != "string" and "float" not in self.dtype
        )

    def make_label(self, distinct: Sequence[set[str]], is_category: bool) -> None:
        """Find the classes among the distinct cells of each file."""
        found = []
        for file, cells in enumerate(distinct):
            values, gaps, bad = self.read(pa.array(sorted(cells), pa.string()), file)
            values = object_array(values.to_pylist()) if self.dtype == "string" else values
            found.append(values[~bad & (~gaps | (self.default is not None))])
        values = np.concatenate(found)
        self.labels = find_labels(self.name, [values] if len(values) else [])
        if is_category and are_numbers(classes := self.labels.field.classes or ()):
            self.labels = Labels(Field("int64", classes=sorted(classes, key=int)), None)

    def read(self, cells: Any, file: int) -> tuple[Any, Array, Array]:
        """Return the values, which cells are gaps, and which hold something that does not fit."""
        cells = cells if self.dtype == "string" else trimmed(cells)
        absent, gaps = None, np.zeros(len(cells), bool)
        if self.has_gaps:
            absent = pc.is_in(cells, pa.array(self.missing))
            gaps = absent.to_numpy(zero_copy_only=False)
        if self.dtype == "string":
            cells = pc.if_else(absent, self.filler or "", cells) if gaps.any() else cells
            if self.labels:
                codes = pc.index_in(cells, pa.array(self.labels.field.classes)).fill_null(0)
                cells = codes.to_numpy().astype(np.int64)
            return cells, gaps, np.zeros_like(gaps)
        cells = pc.if_else(absent, "0", cells) if gaps.any() else cells
        values, bad = to_numbers(cells, self.marks[file] or ".", self.dtype, self.inferred)
        if gaps.any() and (self.filler is not None or values.dtype.kind == "f"):
            values = values.copy()
            values[gaps] = np.nan if self.filler is None else self.filler
        if self.labels:
            unknown = bad | (gaps & (self.filler is None))
            codes = self.labels.encode(np.where(unknown, values.dtype.type(0), values))
            values = np.where(unknown, 0, codes.astype(np.int64))
        return values, gaps, bad
