"""Cells to numbers, exactly or not at all."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.columns import Array
from recordkit.format import spans
from recordkit.sources.csv.cells import BOOLEAN, GROUPING, number_pattern
from recordkit.sources.csv.lines import SPACES


def _holds(cells: Any, characters: str) -> bool:
    """Say, in one quick look at all the bytes, whether any cell may hold one of the characters."""
    data = bytes(cells.buffers()[2] or b"")
    possible = filter(str.isascii, characters) if data.isascii() else characters
    return any(character.encode() in data for character in possible)


def trimmed(cells: Any) -> Any:
    """Return the cells without the spaces that quotes kept around them."""
    return pc.utf8_trim(cells, SPACES) if _holds(cells, SPACES) else cells


def plain_digits(cells: Any, point: str) -> Any:
    """Return numbers as Arrow reads them: no grouping, no plus sign, and a decimal point."""
    changes = dict.fromkeys(GROUPING + ("," if point == "." else "."), "") | {"\u2212": "-"}
    if not _holds(cells, "".join(changes) + ",+"):
        return cells
    for old, new in (changes | {",": "." if point == "," else ""}).items():
        if _holds(cells, old):
            cells = pc.replace_substring(cells, old, new)
    return pc.utf8_ltrim(cells, "+")


def plainest_kind(cells: Any) -> str | None:
    """Return "int" or "." if a look at the bytes shows only short numbers such as -12 or 3.25.

    That is several times quicker than a pattern. None says nothing about the cells.
    """
    strings = spans.from_arrow(cells)
    data, starts, lengths = strings.values, strings.offsets[:-1], strings.lengths
    if lengths.min() < 1 or lengths.max() > 15 or data.min() < ord("-") or data.max() > ord("9"):
        return None
    first = starts + (data[starts] == ord("-"))
    second = data.take(first + 1, mode="clip")
    leading_zero = (data.take(first, mode="clip") == ord("0")) & (first + 1 < starts + lengths)
    if (leading_zero & (second != ord("."))).any():
        return None
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return "." if (data == ord(".")).any() else "int"


def to_numbers(cells: Any, point: str, dtype: str, checked: bool) -> tuple[Array, Array]:
    """Return the values, and which cells do not hold one of this dtype. None of them is missing.

    `checked` says that the cells are already known to be written as such numbers.
    """
    pattern = BOOLEAN[:-1] + "$|^[01]$" if dtype == "bool" else number_pattern(point, False)
    bad = np.zeros(len(cells), bool)
    if not checked:
        fits = pc.match_substring_regex(cells, pattern)
        cells, bad = pc.if_else(fits, cells, "0"), ~fits.to_numpy(zero_copy_only=False)
    if dtype == "bool":
        return pc.match_substring_regex(cells, "^[tT1]").to_numpy(zero_copy_only=False), bad
    cells = plain_digits(cells, point)
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            values = cells.cast(pa.float64()).to_numpy().astype(dtype)
        if np.isinf(values).any():
            written = pc.match_substring_regex(cells, "[iI]").to_numpy(zero_copy_only=False)
            bad |= np.isinf(values) & ~written
        return values, bad
    try:
        return cells.cast(pa.from_numpy_dtype(dtype)).to_numpy(), bad
    except pa.ArrowInvalid:  # Out of range, or written like 5.0 or 1e3.
        limits, exact = np.iinfo(dtype), [Decimal(cell) for cell in cells.to_pylist()]
        whole = [limits.min <= number <= limits.max and number == int(number) for number in exact]
        values = np.array(
            [int(n) if fits else 0 for n, fits in zip(exact, whole, strict=True)], dtype
        )
        return values, bad | ~np.array(whole, bool)
