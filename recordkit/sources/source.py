"""What a conversion needs from a source."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from recordkit.columns import Batch, Ints, Ragged
from recordkit.format.encode import encode
from recordkit.format.layout import Layout, choose_layout
from recordkit.schema import Schema


@dataclass(frozen=True)
class Traits:
    """What our own sources can tell a conversion beyond their records."""

    inputs: Sequence[str] = ()  # The files read, which the output must not replace.
    shares_inputs: bool = False  # Another source may take other records from the same files.
    splits: Mapping[str, range] = field(default_factory=dict)  # The source's own.
    origins: Mapping[str, str] = field(default_factory=dict)  # Where each of those is, in words.
    doubt: str = ""  # Why it may have splits that were not found: an error, unless they are given.
    named_for: str = ""  # The one split that all its files are named for.
    default_split: Mapping[str, float] | None = None  # To use although it has its own.
    default_stratify: str | None = None
    longest: Mapping[str, int] = field(default_factory=dict)  # Of string fields, in UTF-8 bytes.
    slow_to_seek: bool = False  # Shuffling should go through the scatter stage.
    record_bytes: int | None = None  # The mean size of a frame, where it is known.
    rows_at_once: int = 1 << 16  # The most to take in one call.
    faults: Sequence[str] = ()  # Input that was left out: an error, unless skipping is allowed.
    remedy: str = ""  # What to do about the faults.
    notes: Sequence[str] = ()  # For the summary.
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Arguments:
    """How a source was made. Its class also takes, for each of `paths`, a mapping by split."""

    paths: Sequence[Any]
    options: Mapping[str, Any]

    @classmethod
    def of(cls, arguments: Mapping[str, Any], *paths: str) -> "Arguments | None":
        if any(isinstance(arguments[name], Mapping) for name in paths):
            return None
        options = {n: v for n, v in arguments.items() if n not in (*paths, "self", "__class__")}
        return cls([arguments[name] for name in paths], options)


class Source(ABC):
    """Records that can be fetched in any order. Subclass it to convert a format of your own.

    Set `schema`, and define `__len__`, `take` and `fingerprint`. `take` is called from several
    threads at once; to run in other processes, the source must pickle.
    """

    schema: Schema
    _traits = Traits()
    _arguments: Arguments | None = None
    _infers_types = False  # From the values, so that a few rows may give narrower ones.
    _names_files = False  # The field `name` says which file each record came from.
    _is_spooled = False  # Workers may get its records through temporary files.

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of records."""

    @abstractmethod
    def take(self, rows: Ints) -> Batch:
        """Return a column for each field, as `Loader(unpack=False)` would give those rows.

        An encoded image is its bytes. Raise `InputError` for a record that cannot be read.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """Return text that changes when the records do, so that resuming can be refused."""

    def _prepare(self, skip: bool, limit: int | None) -> None:  # noqa: B027
        """Hear, before all else, whether bad records may be skipped, and how many are wanted."""

    def _expecting(self, schema: Schema) -> "Source":
        """Return a source that reads its text as these types, where it would otherwise guess."""
        return self

    def _changed_at(self, rows: Ints) -> Ints:
        """Return when the input of each row last changed, or a far later time if that is not known."""
        return np.full(len(rows), np.iinfo(np.int64).max)

    def _doubt(self) -> str:
        """Return the doubt about its splits, if that is known before anything is read."""
        return ""

    def _layout(self) -> Layout:
        return choose_layout(self.schema, dict(self._traits.longest))

    def _values(self, name: str, rows: Ints) -> Batch:
        """Return a batch with at least one field, where that is cheaper than all of them."""
        return self.take(rows)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        """Return the framed records, and numeric columns of observations for `_review`."""
        return encode(layout, self.take(rows)), {}

    def _review(self, observed: Mapping[str, Batch]) -> tuple[list[str], list[str]]:
        """Return notes and warnings, given the observations of each split."""
        return [], []


def split_ranges(counts: Mapping[str, int]) -> dict[str, range]:
    """Return the rows of splits that lie end to end. A split called "" means there are none."""
    ends = zip(counts.items(), accumulate(counts.values()), strict=True)
    return {} if "" in counts else {name: range(end - count, end) for (name, count), end in ends}


def digest(*parts: object) -> str:
    """Return a short hash of values that have a stable `repr`."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()
