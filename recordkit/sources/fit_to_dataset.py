"""A source in the schema of the dataset that it is to be added to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.agreement.agree import SchemaMap, agree
from recordkit.dataset.agreement.side import Disagreement
from recordkit.dataset.agreement.widen import grown_by
from recordkit.dataset.split_names import spelled_as_in
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout, string_rooms
from recordkit.schema import IMAGE_OPTIONS, Field, Schema, described
from recordkit.sources.path_source import INHERITED, as_typed, recorded
from recordkit.sources.source import Source, digest, layout_of, side_of
from recordkit.sources.traits import split_ranges
from recordkit.sources.wrapper import Wrapper
from recordkit.text import some


class Fitted(Wrapper):
    """Values keep their meaning, or the source is refused. A new class takes the next number.

    Only `rows` are taken, if they are given. `splits` are the dataset's, whose spelling counts.
    A source with no splits of its own is all in the split `home`, if that is given.
    """

    def __init__(
        self, source: Source, target: Layout, splits: Sequence[str], rows: Ints | None, home: str
    ) -> None:
        _check_options(target.schema, source.schema)
        how, traits = _schema_map(target.schema, source), source._traits
        if home and not traits.splits:
            origins = {home: some(traits.inputs, 3) or "the source"}
            traits = replace(traits, splits={home: range(len(source))}, origins=origins)
        rooms, longest = string_rooms([target]), {**traits.longest}
        longest |= string_rooms([layout_of(source)])
        counts = {spelled_as_in(splits, n): _count(own, rows) for n, own in traits.splits.items()}
        if len(counts) < len(traits.splits):
            raise OptionError(
                f"Two of the splits {', '.join(traits.splits)} mean the same. Rename one."
            )
        origins = {spelled_as_in(splits, name): text for name, text in traits.origins.items()}
        self._wrap(
            [source],
            [how],
            rows,
            longest={
                name: max(size, rooms.get(name, 0))
                for name, size in longest.items()
                if how.schema[name] == Field("string")
            },
            splits=split_ranges(counts),
            origins={name: text for name, text in origins.items() if counts.get(name)},
            warnings=[*traits.warnings, *_warnings(how, source.schema)],
        )

    def fingerprint(self) -> str:
        chosen = None if self._rows is None else self._rows.tobytes()
        return digest(super().fingerprint(), self.schema, chosen)


def _count(split: range, rows: Ints | None) -> int:
    if rows is None:
        return len(split)
    return int(np.diff(rows.searchsorted([split.start, split.stop]))[0])


def _check_options(ours: Schema, theirs: Schema) -> None:
    """Refuse a source whose options contradict those with which the dataset was made."""
    for key in "label", *IMAGE_OPTIONS:
        known, given = ({*recorded(schema, key).values()} for schema in (ours, theirs))
        if known and given - known:
            rename = " If the column has a new name, pass --rename." * (key == "label")
            raise OptionError(
                f"The dataset was made with {as_typed(key, min(known))}, and the new records with "
                f"{as_typed(key, min(given - known))}, so nothing was added. Leave the option out: "
                f"an append takes the dataset's.{rename}"
            )


def _schema_map(schema: Schema, source: Source) -> SchemaMap:
    side = side_of(source)
    try:
        return agree(grown_by(schema, side), side)
    except Disagreement as error:
        name = error.name
        found = (
            f"The dataset and the source disagree on {name!r}: {error.reason}."
            if error.reason
            else f"{name!r} is {described(schema, name)} in the dataset, and "
            f"{described(source.schema, name)} in the source."
        )
        remedy = "Give the options of the first conversion, or convert everything anew"
        if not error.reason and name not in schema:
            remedy = "Leave it out with --drop, or use --rename"
        elif not error.reason and name not in source.schema:
            remedy = "Add it, or if a column has another name now, use --rename"
        raise InputError(
            f"{found} An append cannot change the schema, so nothing was added. {remedy}."
        ) from None


def _warnings(how: SchemaMap, theirs: Schema) -> Iterator[str]:
    for name, field in how.schema.items():
        if name not in theirs and field.optional and not how.fields[name].origin:
            yield f"The new records have no {name}."
    for key in INHERITED:
        for name, value in recorded(how.schema, key).items():
            if name in theirs and name not in recorded(theirs, key):
                yield (
                    f"The dataset was made with {as_typed(key, value)}. This source cannot do that "
                    f"to images, so its {name!r} is stored as it is."
                )
