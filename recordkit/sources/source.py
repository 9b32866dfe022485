"""What a conversion needs from a source."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass

from recordkit.columns import Batch, Ints, Ragged
from recordkit.dataset.agreement.side import Side
from recordkit.errors import InputError, OptionError
from recordkit.format.encode import encode
from recordkit.format.layout import Layout, choose_layout
from recordkit.schema import Schema, without_list_classes
from recordkit.sources.traits import Traits
from recordkit.sources.untiled import observe_untiled

# Columns that `_values` gives beside the fields, where the source's traits say so.
CHANGED_AT = "__changed_at__"  # With `names_files`: when a row's files last changed.
IDENTITY = "__identity__"  # With `repeats`: equal for the rows that are one record.


@dataclass(frozen=True)
class Request:
    """What a conversion asks of a source, before anything is read."""

    skip: bool = False  # Bad records may be left out.
    limit: int | None = None
    target: Schema | None = None  # That of the dataset to which the records are to be added.
    needs_file_names: bool = False
    has_split: bool = False  # The user has said which split the records are.

    def check(self, traits: Traits) -> None:
        """Refuse a source that cannot meet the request. One that is slow to read asks early."""
        if self.needs_file_names and not traits.names_files:
            raise OptionError(
                "--update is for folders of images, whose records are named for their files. "
                "For other sources, give just the new files, with --append."
            )
        if traits.doubt and not self.has_split:
            raise InputError(
                f"{traits.doubt} Say which split each belongs to, as in train=PATH test=PATH. "
                'In Python, pass {"train": source, "test": source}. If none of them is a split, '
                "give all as train=PATH, and divide that with --split."
            )


class Source(ABC):
    """Records that can be fetched in any order. Subclass it to convert a format of your own.

    Set `schema`, and define `__len__`, `take` and `fingerprint`. `take` is called from several
    threads at once; to run in other processes, the source must pickle.
    """

    schema: Schema
    _traits = Traits()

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

    def _prepared(self, request: Request) -> "Source":
        """Return the source to convert: this one, or one that reads as the request asks."""
        return self

    def _values(self, name: str, rows: Ints) -> Batch:
        """Return a batch with at least one field, where that is cheaper than all of them."""
        return self.take(rows)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        """Return the framed records, and numeric columns of observations for the review."""
        batch = self.take(rows)
        return encode(layout, batch), observe_untiled(self.schema, batch)


def layout_of(source: Source) -> Layout:
    return source._traits.layout or choose_layout(source.schema, dict(source._traits.longest))


def side_of(source: Source) -> Side:
    return Side(source.schema, len(source), source._values, source._traits.infers_types)


def digest(*parts: object) -> str:
    """Return a short hash of values that have a stable `repr`."""
    parts = tuple(without_list_classes(p) if isinstance(p, Schema) else p for p in parts)
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()
