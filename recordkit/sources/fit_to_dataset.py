"""A source in the schema of the dataset that it is to be added to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, blank, object_array, presence
from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout, choose_layout, string_rooms
from recordkit.images import png
from recordkit.images.resize import with_channels
from recordkit.kinds import kind_of
from recordkit.schema import (
    MAX_CLASSES,
    NUMBERS,
    Field,
    array_dtype,
    described,
    fixed_shape,
    is_image,
    is_list,
    notes_of,
    with_classes,
    with_notes,
)
from recordkit.sources.by_split import Joined
from recordkit.sources.frames import FrameSource
from recordkit.sources.source import Source, digest, split_ranges
from recordkit.threads import parallel_map

_NEW = "new"


class Conformed(Joined):
    """Values keep their meaning, or the source is refused. A new class takes the next number.

    Only `rows` are taken, if they are given. `splits` are the dataset's, whose spelling counts.
    """

    def __init__(
        self, source: Source, target: Layout, splits: Sequence[str], rows: Ints | None
    ) -> None:
        super().__init__({_NEW: source})
        self._source, self._rows, self._target = source, rows, target
        self._empty, self._marks = set[str](), dict[str, Any]()
        names = {**target.schema, **source.schema}
        schema = with_notes({name: self._fitting(name) for name in names}, notes_of(target.schema))
        traits, rooms = source._traits, string_rooms([target])
        longest = {**traits.longest, **string_rooms([source._layout()])}
        longest = {
            n: max(longest[n], rooms.get(n, 0)) for n in longest if schema[n] == Field("string")
        }
        counts = {
            _spelled(name, splits): len(own)
            if rows is None
            else int(np.diff(rows.searchsorted([own.start, own.stop]))[0])
            for name, own in traits.splits.items()
        }
        if len(counts) < len(traits.splits):
            raise OptionError(
                f"Two of the splits {', '.join(traits.splits)} mean the same. Rename one."
            )
        origins = {_spelled(name, splits): text for name, text in traits.origins.items()}
        absent = [
            f"The new records have no {name}."
            for name in schema
            if name in self._empty and name not in source.schema
        ]
        self._settled = (
            schema,
            replace(
                traits,
                longest=longest,
                splits=split_ranges(counts),
                origins={name: text for name, text in origins.items() if counts.get(name)},
                named_for="",
                warnings=[*traits.warnings, *absent],
            ),
        )

    def _fitting(self, name: str) -> Field:
        ours, theirs = self._target.schema, self._source.schema
        old, new = ours.get(name), theirs.get(name)
        known, given = (notes_of(schema).get(name, {}) for schema in (ours, theirs))
        if old and new and new.optional <= old.optional and _alike(known, given):
            if old.classes and not new.shape:
                return self._with_more_classes(name, old, new)
            is_null = given.get("type") == "null"
            untyped = (
                is_null and is_list(old) and is_list(new) and new.shape[1:] in ((), old.shape[1:])
            )
            if untyped or (
                _holds(old, new, self._source._infers_types) and not (is_null and new.shape)
            ):
                return old
        marked = next((n for n, note in notes_of(ours).items() if note.get("nulls") == name), None)
        if old and not new and marked in theirs:
            self._marks[name] = marked
            return old
        if old and old.optional and (not new or (new.optional and self._is_empty(name))):
            self._empty.add(name)
            return old
        raise InputError(
            f"{name!r} is {described(ours, name)} in the dataset, and {described(theirs, name)} in the "
            "source. An append cannot change the schema, so nothing was added. Give the options of the "
            "first conversion, or convert everything anew, with a type that holds both."
        )

    def _is_empty(self, name: str) -> bool:
        """Say whether no record has the field. Its type then says nothing."""
        rows = np.arange(len(self._source))
        parts = np.array_split(rows, len(rows) // 65_536 + 1)
        return not any(self._source._values(name, part)[presence(name)].any() for part in parts)

    def _with_more_classes(self, name: str, old: Field, new: Field) -> Field:
        seen = dict(enumerate(new.classes or ())) or self._seen(_NEW, name, old)
        classes = list(old.classes or ())
        counted = classes == [*map(str, range(len(classes)))]  # Then a number is its own class.
        if counted and not new.classes and all(text.isdecimal() for text in seen.values()):
            classes += map(
                str, range(len(classes), min(max(map(int, seen.values())) + 1, MAX_CLASSES))
            )
        places = {
            text: place for place, text in enumerate(dict.fromkeys([*classes, *seen.values()]))
        }
        values = sorted(seen)
        kind = object if new.dtype == "string" else None
        self._codes[_NEW, name] = (
            np.array(values, kind),
            np.array([places[seen[v]] for v in values]),
        )
        try:
            return with_classes(old, places)
        except OptionError as error:
            raise InputError(f"{name!r} has no room for the new classes. {error}") from None

    def __len__(self) -> int:
        return len(self._source if self._rows is None else self._rows)

    def fingerprint(self) -> str:
        chosen = None if self._rows is None else self._rows.tobytes()
        return digest(self._source.fingerprint(), self.schema, chosen)

    def _layout(self) -> Layout:
        return choose_layout(self.schema, dict(self._traits.longest))

    def _gathered(self, rows: Ints, only: str | None) -> Batch:
        return super()._gathered(rows if self._rows is None else self._rows[rows], only)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        source = self._source
        if isinstance(source, FrameSource) or source.schema != self.schema:
            return super()._frames(layout, rows)
        return source._frames(layout, rows if self._rows is None else self._rows[rows])

    def _review(self, observed: Mapping[str, Batch]) -> tuple[list[str], list[str]]:
        return self._source._review(observed) if any(observed.values()) else ([], [])

    def _fitted(self, split: str, batch: Batch, names: Sequence[str], count: int) -> Batch:
        batch = dict(batch)
        for name, marked in self._marks.items():  # No list of the source has a null in it.
            if isinstance(lists := batch.get(marked), Ragged):
                batch[name] = Ragged(np.ones(lists.values.shape, bool), lists.offsets)
            elif lists is not None:
                batch[name] = np.ones(lists.shape, bool)
            batch |= {presence(name): batch[presence(marked)]} if presence(marked) in batch else {}
        for name in (name for name in names if name in batch and name not in self._marks):
            old, new = self.schema[name], self._source.schema[name]
            if name in self._empty:
                del batch[name]
            elif notes_of(self._source.schema).get(name, {}).get("type") == "null" and is_list(old):
                shape = len(batch[name].values), *fixed_shape(old)
                nothing = blank(shape, array_dtype(old), old.dtype == "string")
                batch[name] = Ragged(nothing, batch[name].offsets)
            elif is_image(old) and is_image(new) and old != new:
                batch[name] = _as_images(old, new, batch[name], batch.get(presence(name)))
        return super()._fitted(split, batch, names, count)


def _alike(known: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Say whether two notes give values one meaning. A decimal with fewer digits fits too."""
    digits = [
        re.fullmatch(r"decimal\d+\((\d+), (\d+)\)", note.get("type", "")) for note in (known, given)
    ]
    if digits[0] and digits[1]:
        (a, a_after), (b, b_after) = (map(int, match.groups()) for match in digits if match)
        return b_after <= a_after and b - b_after <= a - a_after
    version = known.get("version") or given.get("version")
    return (
        given.get("type") in ("null", known.get("type"))
        and given.get("version", version) == version
    )


def _spelled(name: str, known: Sequence[str]) -> str:
    """Return the dataset's own name for a split: `validation` for `val`, say."""
    alike = [each for each in known if words_in(each) == words_in(name) and each.isalpha()]
    return alike[0] if name not in known and name.isalpha() and words_in(name) and alike else name


def _holds(old: Field, new: Field, inferred: bool) -> bool:
    """Say whether one field holds all the values of another. A few values may look narrower."""
    if len(old.shape) != len(new.shape) or new.classes:
        return False
    if is_image(old) and is_image(new) and len(old.shape) == 3:
        sized = all(a in (None, b) for a, b in zip(old.shape[:2], new.shape, strict=False))
        channels = new.shape[2] in (1, old.shape[2]) or old.shape[2] == 4
        return sized and channels and old.dtype == new.dtype
    wider = (
        old.dtype in NUMBERS
        and new.dtype in NUMBERS
        and ("float" in old.dtype or "int" in new.dtype)
    )
    shaped = old.shape == new.shape or (is_list(old) and old.shape[1:] == new.shape[1:])
    return shaped and (old.dtype == new.dtype or (inferred and wider)) and new.encoding != "image"


def _as_images(old: Field, new: Field, column: Array, has: Array | None) -> Array:
    if old.encoding == new.encoding == "image":  # Readers add the channels.
        return column

    def one(row: int) -> Any:
        if has is not None and not has[row]:
            return b"" if old.encoding == "image" else np.zeros(fixed_shape(old), old.dtype)
        pixels = kind_of(new).decoded_value(column[row])
        return (
            png.encode(pixels)
            if old.encoding == "image"
            else with_channels(pixels, old.shape[2] or 0)
        )

    images = parallel_map(one, range(len(column)))
    return object_array(images) if old.encoding == "image" else np.stack(images)
