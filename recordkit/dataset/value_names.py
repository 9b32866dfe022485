"""A value as text, the same whichever type, width or class number holds it."""

import re
from typing import Any
from uuid import UUID

import numpy as np

from recordkit.columns import Array, Ints
from recordkit.schema import Schema, notes_of

_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_TICKS_IN_A_DAY = {"date32[day]": 1, "date64[ms]": 86_400_000}


def name_of(value: Any) -> str:
    """Return "" for NaN. Bytes that are not UTF-8 come back from `encode(errors="surrogateescape")`."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if value != value else str(int(value) if float(value).is_integer() else value)
    return str(value)


def without_zero_decimals(text: str) -> str:
    """Return `7` for `7.0`, as a table writes a whole number in a column of floats."""
    return match[1] if text.endswith("0") and (match := _WHOLE.fullmatch(text)) else text


def named(schema: Schema, name: str, values: Array) -> tuple[list[str], Ints]:
    """Return the names of the distinct values of a flat column, and each value's place among them.

    A class has its name, and a date is YYYY-MM-DD. Where a value is masked, NaN or empty, it is "".
    """
    has, codes = ~np.ma.getmaskarray(values), np.zeros(len(values), np.int64)
    present, kind = np.ma.getdata(values)[has], notes_of(schema).get(name, {}).get("type", "")
    distinct: Any
    if present.dtype.hasobject:
        distinct = {}
        codes[has] = [distinct.setdefault(value, len(distinct)) for value in present.tolist()]
    else:
        distinct, codes[has] = np.unique(present, return_inverse=True)
    if classes := schema[name].classes:
        names = [classes[n] if 0 <= n < len(classes) else str(n) for n in distinct.tolist()]
    elif kind in _TICKS_IN_A_DAY:
        names = (distinct // _TICKS_IN_A_DAY[kind]).astype("M8[D]").astype(str).tolist()
    elif "uuid" in kind and schema[name].dtype == "bytes":
        names = [str(UUID(bytes=value)) for value in distinct]
    else:
        names = (
            [*map(str, distinct.tolist())]
            if present.dtype.kind in "iu"
            else [*map(name_of, distinct)]
        )
    codes[~has] = len(names)
    return names + [""] * (not has.all()), codes


def class_numbers(names: list[str], classes: tuple[str, ...]) -> Ints:
    """Return the number of the class that each name stands for, or -1."""
    places = {text: number for number, text in enumerate(classes)}
    loose = {without_zero_decimals(text): number for text, number in places.items()}
    for truth, digit in ("false", "0"), ("true", "1"):
        spellings = [text for text in (truth.title(), truth.upper(), digit) if text in places]
        loose |= {truth: places[spellings[0]]} if spellings else {}
    return np.array(
        [places.get(n, loose.get(without_zero_decimals(n), -1)) for n in names], np.int64
    )
