"""Several sources as the splits of one, with one schema and one class map."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, Ragged, blank, concatenate, offsets_of, presence
from recordkit.dataset.split_names import is_test
from recordkit.errors import BadRecordError, InputError, OptionError
from recordkit.format.layout import Layout
from recordkit.format.manifest import check_split_name
from recordkit.permutation import inverse
from recordkit.schema import (
    NUMBERS,
    Field,
    Schema,
    array_dtype,
    fixed_shape,
    is_list,
    notes_of,
    value_bytes,
    with_notes,
)
from recordkit.sources.labels import find_labels
from recordkit.sources.source import Source, Traits, digest, split_ranges

_ROWS_AT_ONCE = 1 << 16


def join(parts: Mapping[str, Source]) -> Source:
    """Return one source. Files of one kind are read together, so their types come from all of them."""
    first, calls = next(iter(parts.values())), [part._arguments for part in parts.values()]
    options = [{n: v for n, v in call.options.items() if n != "label"} for call in calls if call]
    labels = {call.options.get("label") for call in calls if call} - {None}
    alike = len(options) == len(parts) and all(each == options[0] for each in options)
    if not (alike and len(labels) < 2 and {*map(type, parts.values())} == {type(first)}):
        return Joined(parts)
    paths = zip(*(call.paths for call in calls if call), strict=True)
    label = {"label": labels.pop()} if labels else {}
    return type(first)(
        *(dict(zip(parts, each, strict=True)) for each in paths), **options[0], **label
    )


class Joined(Source):
    """A part called "" is all that there is, and keeps any splits of its own."""

    _settled: tuple[Schema, Traits] | None = None

    def __init__(
        self, parts: Mapping[str, Source], origins: Mapping[str, str] | None = None
    ) -> None:
        self._parts = {name and check_split_name(name): part for name, part in parts.items()}
        self._origins = origins or {}
        self._codes: dict[tuple[str, str], tuple[Array, Ints]] = {}
        self._is_spooled = any(part._is_spooled for part in parts.values())

    def _prepare(self, skip: bool, limit: int | None) -> None:
        for part in self._parts.values():
            part._prepare(skip, limit)
        self._settled = None

    def _settle(self) -> tuple[Schema, Traits]:
        if whole := self._parts.get(""):
            return whole.schema, whole._traits
        if not self._settled:
            names = dict.fromkeys(name for part in self._parts.values() for name in part.schema)
            schema = with_notes(
                {n: self._field(n) for n in names}, {n: self._note(n) for n in names}
            )
            self._settled = schema, self._merged_traits(schema)
        return self._settled

    schema = property(lambda self: self._settle()[0])
    _traits = property(lambda self: self._settle()[1])

    def __len__(self) -> int:
        return sum(map(len, self._parts.values()))

    def fingerprint(self) -> str:
        prints = {name: part.fingerprint() for name, part in self._parts.items()}
        return prints.get("") or digest(prints)

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    def _note(self, name: str) -> Mapping[str, Any]:
        notes = {
            s: notes_of(p.schema).get(name, {}) for s, p in self._parts.items() if name in p.schema
        }
        if len({note.get("type") for note in notes.values()}) > 1:
            kinds = (f"{note.get('type', 'plain')} in {split}" for split, note in notes.items())
            raise InputError(f"{name!r} is {' and '.join(kinds)}. Give it one type in all splits.")
        return next(iter(notes.values()))

    def _field(self, name: str) -> Field:
        fields = {s: part.schema[name] for s, part in self._parts.items() if name in part.schema}
        (owner, first), lacking = next(iter(fields.items())), self._parts.keys() - fields.keys()
        if lacking and (not all(map(is_test, lacking)) or all(map(is_test, fields))):
            raise InputError(
                f"{owner} has the field {name!r}, and {min(lacking, key=is_test)} does not. Only a "
                "test split may lack a field. Leave it out with --drop, or use --rename."
            )
        optional = bool(lacking) or any(field.optional for field in fields.values())
        if any(field.classes for field in fields.values()):
            return self._class_field(name, fields, optional)
        for split, field in fields.items():
            if not (wider := _holding_both(first, field)):
                raise InputError(
                    f"{name!r} is {first} in {owner}, and {field} in {split}. The splits share one "
                    "schema, so give it one type and shape in all of them."
                )
            first = wider
        return Field(first.dtype, first.shape, optional=optional, encoding=first.encoding)

    def _class_field(self, name: str, fields: Mapping[str, Field], optional: bool) -> Field:
        known = next(field for field in fields.values() if field.classes)
        names: dict[str, dict[Any, str]] = {}  # In each split, the class that a value stands for.
        for split, field in fields.items():
            names[split] = dict(enumerate(field.classes or ())) or self._seen(split, name, known)
        every = {text for each in names.values() for text in each.values()}
        classes = next((f.classes for f in fields.values() if every <= set(f.classes or ())), None)
        numbers = all(re.fullmatch(r"-?\d{1,18}", text) for text in every)
        classes = classes or tuple(sorted(every, key=int if numbers else None))
        places = {text: place for place, text in enumerate(classes)}
        for split, each in names.items():
            values = sorted(each)
            kind = object if fields[split].dtype == "string" else None
            self._codes[split, name] = (
                np.array(values, kind),
                np.array([places[each[v]] for v in values]),
            )
        dtypes = {field.dtype for field in fields.values()}
        narrow = len(dtypes) == 1 and classes == known.classes
        return Field(known.dtype if narrow else "int64", classes=classes, optional=optional)

    def _seen(self, split: str, name: str, known: Field) -> dict[Any, str]:
        """Return the classes of a column that only another split declares as its label."""
        part, found, classes = self._parts[split], [], known.classes or ()
        for start in range(0, len(part), _ROWS_AT_ONCE):
            batch = part._values(name, np.arange(start, min(start + _ROWS_AT_ONCE, len(part))))
            found.append(batch[name][batch.get(presence(name), slice(None))])
        find_labels(name, found)  # It refuses what cannot be classes.
        numbered = not all(re.fullmatch(r"-?\d+", text) for text in classes)
        return {
            value: value
            if isinstance(value, str)
            else classes[int(value)]
            if numbered and 0 <= value < len(classes)
            else str(int(value))
            for value in np.unique(np.concatenate(found)).tolist()
        }

    def _merged_traits(self, schema: Schema) -> Traits:
        each, owners = (
            {split: part._traits for split, part in self._parts.items()},
            dict[str, str](),
        )
        notes, warnings = [], []
        for split, traits in each.items():
            for file in traits.inputs:
                if owners.setdefault(file, split) != split and not (
                    self._origins or traits.shares_inputs
                ):
                    raise OptionError(
                        f"{file} is given for {owners[file]} and {split}. Choose one."
                    )
            if len(traits.splits) > 1:
                warnings.append(f"{split} gets all of its source: {', '.join(traits.splits)}.")
            if lacking := [name for name in schema if name not in self._parts[split].schema]:
                notes.append(f"{split} has no {', '.join(lacking)}, which is stored as missing.")
        sources = {
            p.fingerprint() if each[s].shares_inputs else id(p) for s, p in self._parts.items()
        }
        if len(sources) < len(each):
            raise OptionError("One source is given for two splits. Give each its own.")
        bounded = (n for n, f in schema.items() if all(n in t.longest for t in each.values()))
        every = each.values()
        return Traits(
            inputs=list(owners),
            splits=split_ranges({split: len(part) for split, part in self._parts.items()}),
            origins=self._origins or {s: f"the source given for {s}" for s in each},
            longest={n: max(t.longest[n] for t in every) for n in bounded if not schema[n].classes},
            slow_to_seek=any(traits.slow_to_seek for traits in every),
            rows_at_once=min(traits.rows_at_once for traits in every),
            faults=[fault for traits in every for fault in traits.faults],
            remedy=next((traits.remedy for traits in every if traits.faults), ""),
            notes=[note for traits in every for note in traits.notes] + notes,
            warnings=[warning for traits in every for warning in traits.warnings] + warnings,
        )

    def _layout(self) -> Layout:
        return whole._layout() if (whole := self._parts.get("")) else super()._layout()

    def take(self, rows: Ints) -> Batch:
        return self._gathered(rows, None)

    def _values(self, name: str, rows: Ints) -> Batch:
        return self._gathered(rows, name)

    def _gathered(self, rows: Ints, only: str | None) -> Batch:
        def read(part: Source, rows: Ints) -> Batch:
            if only is None:
                return part.take(rows)
            return part._values(only, rows) if only in part.schema else {}

        if whole := self._parts.get(""):
            return read(whole, rows)
        names, starts = [only] if only else [*self.schema], offsets_of(np.array(self._lengths))
        owners, batches, order = starts.searchsorted(rows, "right") - 1, [], []
        for number in np.unique(owners).tolist() or [0]:
            split, places = list(self._parts)[number], np.flatnonzero(owners == number)
            try:
                batch = read(self._parts[split], rows[places] - starts[number])
                batches.append(self._fitted(split, batch, names, len(places)))
            except BadRecordError as error:
                raise BadRecordError(int(places[error.index]), error.reason) from None
            order.append(places)
        if len(batches) == 1:
            return batches[0]
        back = inverse(np.concatenate(order))
        return {key: concatenate([batch[key] for batch in batches])[back] for key in batches[0]}

    _lengths = property(lambda self: [*map(len, self._parts.values())])

    def _fitted(self, split: str, batch: Batch, names: Sequence[str], count: int) -> Batch:
        fitted: Batch = {}
        for name in names:
            field, column = self.schema[name], batch.get(name)
            if field.optional:
                fitted[presence(name)] = batch.get(presence(name), np.full(count, name in batch))
            if column is None:
                column = blank_column(field, count)
            elif (split, name) in self._codes:
                values, codes = self._codes[split, name]
                column = codes.take(values.searchsorted(column.reshape(-1)), mode="clip")
            elif is_list(field) and not isinstance(column, Ragged):
                rows = np.arange(count + 1) * column.shape[1]
                column = Ragged(column.reshape(-1, *column.shape[2:]), rows)
            fitted[name] = _exactly(name, field, column)
        return fitted


def _holding_both(a: Field, b: Field) -> Field | None:
    if (a.dtype, a.shape, a.encoding) == (b.dtype, b.shape, b.encoding):
        return a
    if "image" in (a.encoding, b.encoding):
        channels = sorted({a.shape[-1] or 0, b.shape[-1] or 0}) if a.encoding == b.encoding else []
        fits = a.dtype == b.dtype and (len(channels) == 1 or channels == [1, 3])
        return Field(a.dtype, (None, None, channels[-1]), encoding="image") if fits else None
    numeric = a.dtype in NUMBERS and b.dtype in NUMBERS
    if not (numeric or a.dtype == b.dtype) or len(a.shape) != len(b.shape):
        return None
    if a.shape != b.shape and (a.shape[1:] != b.shape[1:] or not (is_list(a) or is_list(b))):
        return None
    dtype = np.result_type(a.dtype, b.dtype).name if numeric else a.dtype
    pixels = "pixels" if "pixels" in (a.encoding, b.encoding) else None
    return Field(dtype, b.shape if is_list(b) else a.shape, encoding=pixels)


def blank_column(field: Field, count: int) -> Any:
    shape = (value_bytes(field),) if field.dtype == "bits" else fixed_shape(field)
    if field.encoding == "image":
        return blank((count,), np.dtype(object), False)
    values = blank(
        (count * (not is_list(field)), *shape), array_dtype(field), field.dtype == "string"
    )
    return Ragged(values, np.zeros(count + 1, np.int64)) if is_list(field) else values


def _exactly(name: str, field: Field, column: Any) -> Any:
    values = column.values if isinstance(column, Ragged) else column
    if field.encoding == "image" or values.dtype == array_dtype(field):
        return column
    cast = values.astype(array_dtype(field))
    with np.errstate(invalid="ignore"):
        changed = (cast.astype(values.dtype) != values) & (values == values)
    if changed.any():
        raise InputError(
            f"{name!r} holds {values[changed][0]}, and another split makes it {field.dtype}, which "
            "would change that. Give it one type in all the splits."
        )
    return replace(column, values=cast) if isinstance(column, Ragged) else cast
