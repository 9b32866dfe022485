"""Publishers hide a split's labels as -1. Those are missing values, and move no class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, presence
from recordkit.dataset.agreement.classes import HIDDEN, are_numbers, is_single
from recordkit.errors import InputError
from recordkit.format.layout import Layout
from recordkit.schema import MAX_CLASSES, Field, Schema, label_classes, notes_of, with_notes
from recordkit.sources.source import Source, digest, side_of
from recordkit.sources.wrapper import Wrapper

_NOTE = "unlabelled"


@dataclass(frozen=True)
class _Hidden:
    value: object  # What stands for -1 in the source's column.
    rows: Sequence[range]  # Where it is a missing value.
    field: Field
    numbers: Ints | None  # For each of the source's classes, its number in `field`.


def with_hidden_labels(source: Source, target: Schema | None) -> Source:
    """Return the source, with each -1 that is no class as a missing value.

    That is so where a whole split has no other label. An append follows its dataset, the `target`.
    """
    hidden, notes, warnings = {}, list[str](), list[str]()
    for name in () if source._traits.is_settled else source.schema:
        if (value := _minus_one(source, name, target)) is None:
            continue
        found = _by_split(source, name, value)
        missing = _missing_in(found, name, target)
        is_class = any(count for split, (count, _) in found.items() if split not in missing)
        if missing:
            rows = [source._traits.splits.get(split, range(len(source))) for split in missing]
            hidden[name] = _Hidden(value, rows, *_without_class(source.schema[name], is_class))
            where = f" in {' and '.join(missing)}" if all(missing) else ""
            told = f"{name!r} is -1{where}, which is stored as a missing label."
            if is_class:
                warnings.append(
                    f"{told} Elsewhere -1 is a class. If it is one here too, give it another name."
                )
            else:
                notes.append(told)
        elif is_class and not (target and HIDDEN in (target[name].classes or ())):
            notes.append(
                f"-1 is a class of {name!r}, so a class's number is not its name. If -1 means no "
                "label, leave those cells empty, or for CSV pass --missing=-1."
            )
    if hidden:
        return _WithGaps(source, hidden, notes, warnings)
    return _Told(source, notes) if notes else source


def _minus_one(source: Source, name: str, target: Schema | None) -> object:
    """Return what stands for -1 in a column of labels, if anything does."""
    field = source.schema[name]
    if not is_single(source.schema, name) or (field.shape and field.classes):
        return None
    if field.classes:
        return field.classes.index(HIDDEN) if HIDDEN in field.classes else None
    if not (target and name in target and label_classes(target[name])):
        return None
    return next((value for value in side_of(source).distinct(name) if value in (-1, HIDDEN)), None)


def _by_split(source: Source, name: str, value: object) -> dict[str, tuple[int, int]]:
    """Count each split's labels that are `value`, and its others."""
    found, step = {}, 1 << 16
    for split, rows in (source._traits.splits or {"": range(len(source))}).items():
        same = labelled = 0
        for start in range(rows.start, rows.stop, step):
            batch = source._values(name, np.arange(start, min(start + step, rows.stop)))
            labels = batch[name].reshape(-1)[batch.get(presence(name), slice(None))]
            same, labelled = same + int((labels == value).sum()), labelled + len(labels)
        found[split] = same, labelled - same
    return found


def _missing_in(
    found: Mapping[str, tuple[int, int]], name: str, target: Schema | None
) -> list[str]:
    """Return the splits in which -1 is a missing value."""
    whole = [split for split, (count, others) in found.items() if count and not others]
    if not target or name not in target:
        return whole
    field, was_missing = target[name], notes_of(target).get(name, {}).get(_NOTE)
    if HIDDEN in (field.classes or ()):
        return whole if was_missing else []
    if was_missing or (field.optional and not are_numbers(field.classes or ())):
        return [split for split, (count, _) in found.items() if count]
    if whole and not field.optional:
        raise InputError(
            f"{name!r} is -1 in all the new records{f' of {whole[0]}' * bool(whole[0])}, which means "
            "that they have no labels. In the dataset every record has one, so nothing was added. "
            "Convert everything anew, with these records as a split."
        )
    return whole


def _without_class(field: Field, is_class: bool) -> tuple[Field, Ints | None]:
    if is_class or not field.classes:
        return Field(field.dtype, field.shape, classes=field.classes, optional=True), None
    kept = [text for text in field.classes if text != HIDDEN]
    is_sorted = all(map(str.isdecimal, kept)) and [*map(str, sorted(map(int, kept)))] == kept
    if kept and is_sorted and int(kept[-1]) < MAX_CLASSES:  # Whole numbers keep their values.
        kept = [*map(str, range(int(kept[-1]) + 1))]
    places = {text: number for number, text in enumerate(kept)}
    numbers = np.array([places.get(text, 0) for text in field.classes], np.int64)
    return Field("int64", classes=kept or None, optional=True), numbers


class _Told(Wrapper):
    """The source as it is, with more to say."""

    def __init__(self, source: Source, notes: Sequence[str]) -> None:
        self._wrap([source], notes=[*source._traits.notes, *notes], layout=source._traits.layout)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        return self._parts[0]._frames(layout, rows)


class _WithGaps(Wrapper):
    def __init__(
        self, source: Source, hidden: Mapping[str, _Hidden], notes: list[str], warnings: list[str]
    ) -> None:
        traits, self._hidden = source._traits, hidden
        self._wrap([source], notes=[*traits.notes, *notes], warnings=[*traits.warnings, *warnings])
        known = notes_of(source.schema)
        self.schema = with_notes(
            {**source.schema, **{name: each.field for name, each in hidden.items()}},
            {**known, **{name: {**known.get(name, {}), _NOTE: -1} for name in hidden}},
        )

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.schema)

    def take(self, rows: Ints) -> Batch:
        return self._with_gaps(super().take(rows), rows)

    def _values(self, name: str, rows: Ints) -> Batch:
        return self._with_gaps(super()._values(name, rows), rows)

    def _with_gaps(self, batch: Batch, rows: Ints) -> Batch:
        batch = dict(batch)
        for name, how in ((name, how) for name, how in self._hidden.items() if name in batch):
            inside = np.any([(rows >= part.start) & (rows < part.stop) for part in how.rows], 0)
            gaps = inside & (batch[name].reshape(-1) == how.value)
            batch[presence(name)] = batch.get(presence(name), True) & ~gaps
            if how.numbers is not None:
                batch[name] = how.numbers.take(batch[name], mode="clip")
        return batch
