"""The errors that recordkit raises on purpose. Each message is meant to be shown as it is."""

import operator
from collections.abc import Collection
from typing import Any

HOW_TO_RESUME = "Run the same command with --resume, in place of any --overwrite, to go on."


class RecordkitError(Exception):
    """The base of every error that recordkit raises on purpose."""


class InputError(RecordkitError):
    """A source, a path or an option cannot be used as given."""


class DamagedDatasetError(RecordkitError):
    """Stored data is missing, cut short, altered or unfinished."""


class OptionError(InputError, ValueError):
    """The call is wrong, whatever the data holds. The command line exits with 2."""


class UnknownNameError(OptionError, KeyError):
    """No split or field has this name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the whole message in quotes.


class OutOfRangeError(OptionError, IndexError):
    """There is no record with this number."""


class SourceChangedError(InputError):
    """An input file changed during a conversion. Skipping records cannot make up for that."""

    def __init__(self, path: str) -> None:
        super().__init__(path)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} changed while it was being read. "
            "Wait until nothing writes to it, then convert again with --overwrite."
        )


class StoreError(RecordkitError):
    """A disk or an object store failed. The input is not at fault, so nothing may be skipped."""


class BadRecordError(InputError):
    """One record of a batch is at fault. Callers that know its file put that in the message."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Return an option as a Python int, or refuse it by name."""
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if isinstance(value, bool) or number < least:
        raise OptionError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return number


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse an option that is not among its choices."""
    if value not in tuple(choices):
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
