"""Columns that are kept in the names of folders, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from recordkit.storage.paths import Location

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 stays text.


def partition_columns(files: Sequence[Location], given: Sequence[Location]) -> dict[str, list[Any]]:
    """Return each column's value for each file: all whole numbers or all text, or else None."""
    folders = [str(file).split("/")[:-1] for file in files]
    # A folder that the user named, and that holds everything, may be called anything: `lr=0.1`.
    around = {name for path in given for name in str(path).split("/")}.intersection(*folders)
    columns: dict[str, list[Any]] = {}
    for number, names in enumerate(folders):
        for name in names:
            key, equals, value = map(unquote, name.partition("="))
            if key and equals and name not in around:
                column = columns.get(key) or columns.setdefault(key, [None] * len(files))
                column[number] = None if value == _MISSING else value
    for column in columns.values():
        if all(value is None or _WHOLE_NUMBER.fullmatch(value) for value in column):
            column[:] = [value and int(value) for value in column]
    return columns
