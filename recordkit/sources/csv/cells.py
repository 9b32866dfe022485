"""How numbers are written in cells. The patterns serve both Python's re and Arrow's RE2."""

import re

# In a column of numbers, these mean that there is no value. In one of text, they are text.
MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "None",
    "?",
    "-",
    "\\N",
)

GROUPING = " '\xa0\u202f\u2019"
_SIGN = "[-+\u2212]?"


def number_pattern(point: str, strict: bool) -> str:
    """Match a number with this decimal mark, and perhaps with its thousands grouped.

    A `strict` pattern leaves out what is more likely a code: leading zeros, whole numbers that a
    float would round, and long ones after a plus sign.
    """
    marks = GROUPING + ("," if point == "." else ".")
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}}){{1,4}}" for mark in marks)
    digits, power = "(?:0|[1-9][0-9]*)" if strict else "[0-9]+", "[eE][-+]?[0-9]{1,4}"
    whole = (
        "[-\u2212]?(?:0|[1-9][0-9]{0,14})|[+](?:0|[1-9][0-9]{0,6})" if strict else _SIGN + digits
    )
    fraction = f"(?:{digits}[{point}][0-9]*|[{point}][0-9]+)(?:{power})?|{digits}{power}"
    return (
        f"^(?:{whole}|{_SIGN}(?:{fraction}|(?:{grouped})(?:[{point}][0-9]+)?|(?i:inf|infinity)))$"
    )


INTEGER = "^(?:[-\u2212]?(?:0|[1-9][0-9]{0,19})|[+](?:0|[1-9][0-9]{0,6}))$"
BOOLEAN = "^(?i:true|false)$"

_ANY_NUMBER = re.compile(f"{number_pattern('.', False)}|{number_pattern(',', False)}")


def looks_numeric(cell: str) -> bool:
    return bool(_ANY_NUMBER.match(cell.strip()))
