"""Fields from text that comes with each image: the further columns of a list, and captions."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from recordkit.columns import Batch, Ints, object_array, presence
from recordkit.schema import Field, Schema
from recordkit.sources.csv.cells import MISSING
from recordkit.sources.images.list_columns import NUMBER
from recordkit.storage.tables import MemoryTable

_WHOLE = re.compile(r"[-+]?[0-9]+")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,([0-9]{1,2}|[0-9]{4,})")
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
_CODE = re.compile(r"[-+]?(0[0-9]+|[0-9]{19,})")  # As a number, it would lose digits.


class TextColumns:
    """A column of nothing but numbers is stored as numbers, unless `target` has it as text."""

    def __init__(
        self, columns: Mapping[str, Sequence[str | None]], target: Schema | None, text: str = ""
    ) -> None:
        """The column called `text` is always text."""
        self.fields, self.longest = dict[str, Field](), dict[str, int]()
        self._tables: dict[str, MemoryTable] = {}
        for name, cells in columns.items():
            is_text = name == text or (target and name in target and target[name].dtype == "string")
            numbers = cells if is_text else _with_decimal_points(cells)
            dtype = "string" if is_text else _dtype(numbers)
            has = [c is not None and (dtype == "string" or c not in MISSING) for c in cells]
            self.fields[name] = Field(dtype, optional=not all(has))
            if dtype == "string":
                values = object_array([cell or "" for cell in cells])
                self.longest[name] = max(len(value.encode()) for value in values)
            else:
                values = np.array(
                    [c if h else "0" for c, h in zip(numbers, has, strict=True)], dtype
                )
            self._tables[name] = MemoryTable(values)
            self._tables |= {} if all(has) else {presence(name): MemoryTable(np.array(has))}

    def take(self, rows: Ints) -> Batch:
        return {name: table.take(rows) for name, table in self._tables.items()}

    def fingerprint(self) -> object:
        return [table.fingerprint() for table in self._tables.values()]


def _with_decimal_points(cells: Sequence[str | None]) -> Sequence[str | None]:
    """A comma before three digits may part thousands. Before any other number of them it cannot."""
    is_decimal = any(_DECIMAL_COMMA.fullmatch(cell or "") for cell in cells)
    return [cell and cell.replace(",", ".") for cell in cells] if is_decimal else cells


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or _INFINITY.fullmatch(cell)) and not _CODE.fullmatch(cell)


def _dtype(cells: Sequence[str | None]) -> str:
    filled = [cell for cell in cells if cell is not None and cell not in MISSING]
    if not filled or not all(map(_is_number, filled)):
        return "string"
    return "int64" if all(map(_WHOLE.fullmatch, filled)) else "float64"
