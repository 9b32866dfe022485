"""`--classes`: a field's classes and their order, fixed by the user."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, presence
from recordkit.dataset.agreement.agree import agree
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.value_names import class_numbers, name_of, named
from recordkit.errors import BadRecordError, OptionError
from recordkit.kinds import kind_of
from recordkit.schema import Field, described, is_list, notes_of, with_notes
from recordkit.sources.source import Source, digest, side_of
from recordkit.sources.wrapper import Wrapper
from recordkit.text import some
from recordkit.write.options import Options

Classes = Mapping[str, tuple[str, ...]]


def with_fixed_classes(source: Source, options: Options, dataset: Dataset | None) -> Source:
    """Return the source with the classes of the options, or of the dataset that it is added to."""
    wanted = {name: tuple(classes) for name, classes in (options.classes or {}).items()}
    if dataset:
        wanted = _with_those_of(dataset, wanted, source)
    changed = {n: classes for n, classes in wanted.items() if source.schema[n].classes != classes}
    return _Classified(source, changed, bool(dataset)) if changed else source


def _with_those_of(dataset: Dataset, given: Classes, source: Source) -> dict[str, tuple[str, ...]]:
    for name, classes in given.items():
        known = dataset.schema[name].classes
        if not known or classes[: len(known)] != known:
            raise OptionError(
                f"--classes {name} contradicts {dataset.path}, where that is "
                f"{described(dataset.schema, name)}. An append can only add classes after those that "
                "a field has. Leave the option out, or convert everything anew."
            )
    versions = contents_of(dataset).manifest.options_by_version
    fixed = {name for options in versions for name in options.get("classes", ())}
    return {
        name: field.classes
        for name, field in dataset.schema.items()
        if name in fixed and field.classes and name in source.schema
    } | dict(given)


class _Classified(Wrapper):
    """A record with any other value is bad, so it stops the conversion or is skipped."""

    def __init__(self, source: Source, wanted: Classes, is_append: bool) -> None:
        self._wanted, self._is_append = wanted, is_append
        notes = {name: dict(note) for name, note in notes_of(source.schema).items()}
        for name in wanted.keys() & notes.keys():
            notes[name].pop("type", None)
        fields = {name: _class_field(source, name, classes) for name, classes in wanted.items()}
        schema = with_notes({**source.schema, **fields}, notes)
        how = replace(agree(source.schema, side_of(source)), schema=schema, changes_nothing=False)
        longest = {n: size for n, size in source._traits.longest.items() if n not in wanted}
        self._wrap([source], [how], longest=longest, record_bytes=None)

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), sorted(self._wanted.items()))

    def take(self, rows: Ints) -> Batch:
        batch = super().take(rows)
        for name in self._wanted:
            batch |= self._numbered(name, batch, is_checked=True)
        return batch

    def _values(self, name: str, rows: Ints) -> Batch:
        """A bad value passes for the first class here. Its record is reported when it is taken."""
        batch = super()._values(name, rows)
        return batch | self._numbered(name, batch, False) if name in self._wanted else batch

    def _numbered(self, name: str, batch: Batch, is_checked: bool) -> Batch:
        theirs, field, column = self._parts[0].schema, self.schema[name], batch[name]
        values = np.asarray(column.values if isinstance(column, Ragged) else column)
        flat, classes = values.reshape(-1), self._wanted[name]
        sizes = column.lengths if isinstance(column, Ragged) else np.ones(len(column), np.int64)
        rows = np.repeat(np.arange(len(column)), sizes * (len(flat) // max(1, len(values))))
        has = np.asarray(batch.get(presence(name), np.ones(len(column), bool)))[rows]
        if (marks := batch.get(notes_of(theirs).get(name, {}).get("nulls", ""))) is not None:
            has &= (marks.values if isinstance(marks, Ragged) else marks).reshape(-1)
        names, codes = named(theirs, name, np.ma.MaskedArray(flat, ~has))
        numbers = class_numbers(names, classes)[codes]
        if not field.shape:
            has &= (numbers >= 0) | np.array([*map(bool, names)], bool)[codes]
        bad, numbers = has & (numbers < 0), np.maximum(numbers, 0)
        if field.shape and (own := theirs[name].classes):
            # Numbers with no name, such as the -100 that a loss passes over, stay as they are.
            stays = (flat < 0) | (flat >= max(len(own), len(classes)))
            bad, numbers = bad & ~stays, np.where(stays, flat, numbers)
        if is_checked and bad.any():
            remedy = ". To add a class, give --classes again, with it last" * self._is_append
            raise BadRecordError(
                int(rows[bad.argmax()]),
                f"{name!r} is {names[codes[bad.argmax()]][:80]!r}, which is not among its --classes "
                f"({some(classes, 10)}){remedy}",
            )
        if not field.shape:
            return {name: numbers} | ({presence(name): has} if field.optional else {})
        numbers = numbers.reshape(values.shape)
        return {name: replace(column, values=numbers) if isinstance(column, Ragged) else numbers}


def _class_field(source: Source, name: str, classes: tuple[str, ...]) -> Field:
    field = source.schema[name]
    is_odd = field.dtype == "bits" or "complex" in field.dtype or field.encoding == "record"
    if is_odd or kind_of(field).is_image:
        raise OptionError(
            f"--classes takes text, numbers or lists of them, and {name!r} is "
            f"{described(source.schema, name)}."
        )
    if field.shape and (is_list(field) or field.shape != (1,) or field.classes):
        return Field(
            "int64", field.shape, classes=classes, optional=field.optional, follows=field.follows
        )
    # A table has no other way than NaN or empty text to leave out a value of these types.
    may_hide_gaps = "float" in field.dtype or (
        field.dtype in ("string", "bytes") and "" not in classes
    )
    has_gaps = field.optional or (
        may_hide_gaps and "" in map(name_of, side_of(source).distinct(name))
    )
    return Field("int64", classes=classes, optional=has_gaps)
