"""`agree` decides whether records fit a schema. Appends, given splits and views all ask it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ragged, blank, cast_exactly, presence
from recordkit.dataset.agreement.classes import (
    Renumber,
    RenumberLists,
    class_names,
    is_single,
    named_values,
)
from recordkit.dataset.agreement.members import (
    has_struct,
    is_without_objects,
    list_of,
    needed_mark,
    same_lengths,
)
from recordkit.dataset.agreement.side import Disagreement, Side
from recordkit.dataset.agreement.structs import Struct, Structs
from recordkit.errors import BadRecordError
from recordkit.kinds import kind_of
from recordkit.schema import (
    Field,
    Schema,
    array_dtype,
    fixed_shape,
    is_list,
    label_classes,
    notes_of,
    role_of,
)
from recordkit.text import some

Step = Callable[[Any], Any]
Note = Mapping[str, Any]


@dataclass(frozen=True)
class FieldMap:
    """A field is the column `origin`, after the `steps`. With no origin, no record has it."""

    origin: str | None
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class SchemaMap:
    """Turns a side's batches into batches of `schema`. No value changes its meaning."""

    schema: Schema
    fields: Mapping[str, FieldMap]
    ours: Structs
    theirs: Structs
    structs: tuple[Struct, ...]  # Those whose nulls the two sides mark in different ways.
    changes_nothing: bool

    def apply(self, batch: Batch, count: int, names: Iterable[str] | None = None) -> Batch:
        """Return all the fields; or those in `names`, of which the batch has the origins."""
        mapped: Batch = {}
        for name in self.schema if names is None else names:
            field, how = self.schema[name], self.fields[name]
            if how.origin is None:
                column, has = blank_column(field, count), np.zeros(count, bool)
            else:
                column = batch[how.origin]
                has = batch.get(presence(how.origin), np.ones(count, bool))
                for step in how.steps:
                    column = step(column)
            mapped |= {name: column, presence(name): has} if field.optional else {name: column}
        if names is None:
            self._mark_structs(batch, mapped, count)
        return mapped

    def _mark_structs(self, batch: Batch, mapped: Batch, count: int) -> None:
        for struct in sorted(self.structs, key=len, reverse=True):
            has = self.theirs.presence(struct, batch, count)
            if isinstance(rule := self.ours.rules[struct], str):
                mapped[rule] = has
            elif (wrong := has != self.ours.presence(struct, mapped, count)).any():
                raise BadRecordError(
                    int(wrong.argmax()),
                    f"{'.'.join(struct)!r} is not null, and holds only nulls. The dataset would "
                    "take that for a null",
                )


def agree(schema: Schema, side: Side) -> SchemaMap:
    """Return how the side's records become records of `schema`, or raise `Disagreement`."""
    ours, theirs = Structs(schema), Structs(side.schema)
    lists = {note["nulls"]: name for name, note in notes_of(schema).items() if "nulls" in note}
    marked = {rule: struct for struct, rule in ours.rules.items() if isinstance(rule, str)}
    fields = {}
    for name in {**schema, **side.schema}:
        if name not in schema and is_without_objects(side.schema, name, [schema]):
            continue
        if (
            name not in side.schema
            and lists.get(name) in side.schema
            and side.schema[lists[name]].shape
        ):
            fields[name] = FieldMap(lists[name], (_all_true, partial(_shaped, schema[name])))
        elif name not in side.schema and (
            how := _absent_member(schema, side, name, lists.get(name))
        ):
            fields[name] = how
        elif name not in side.schema and name in marked:
            fields[name] = FieldMap(None)
        else:
            fields[name] = _field_map(schema, side, name)
    structs = tuple(s for s, rule in ours.rules.items() if theirs.rules.get(s, rule) != rule)
    for struct in (struct for struct in structs if not ours.rules[struct]):
        raise Disagreement(".".join(struct), "a struct that was never null cannot become so")
    for name in (name for name, s in marked.items() if s not in theirs.rules):
        if name not in side.schema and any(map(side.schema.__contains__, _inside(schema, name))):
            raise Disagreement(name)
    same = not structs and all(
        how == FieldMap(name) and schema[name].optional == side.schema[name].optional
        for name, how in fields.items()
    )
    return SchemaMap(schema, fields, ours, theirs, structs, same)


def _absent_member(schema: Schema, side: Side, name: str, nulls_of: str | None) -> FieldMap | None:
    """Return the map for a member that the side's objects lack, or for a mark that they do not need."""
    origin = same_lengths(side.schema, objects := list_of(schema, nulls_of or name))
    if not origin:
        return None
    if side.schema[origin].optional > schema[name].optional:
        raise Disagreement(name, "a list that was never null cannot become so")
    note = notes_of(schema).get(name, {})
    if "marks" in note:
        if has_struct(side.schema, objects, note["marks"]):
            return FieldMap(origin, (_items_present,))
    elif "nulls" not in note and not nulls_of and not side.has_no_items(origin):
        raise Disagreement(name, "a member that was never null cannot be left out")
    elif "member" in note and (mark := needed_mark(note, side.schema)) and mark[0] not in schema:
        raise Disagreement(name, "a struct that was never null cannot be left out")
    return FieldMap(origin, (partial(_blank_lists, schema[name]),))


def _items_present(column: Ragged) -> Ragged:
    return Ragged(np.ones(len(column.values), bool), column.offsets)


def _inside(schema: Schema, mark: str) -> Iterable[str]:
    return (name for name, note in notes_of(schema).items() if mark in note.get("structs", ()))


def _field_map(schema: Schema, side: Side, name: str) -> FieldMap:
    ours, theirs = schema.get(name), side.schema.get(name)
    if ours and not theirs and ours.optional:
        return FieldMap(None)
    if not ours or not theirs or theirs.optional > ours.optional:
        raise Disagreement(name)
    if role_of(theirs) not in ("", role_of(ours)):  # Records with no role take the dataset's.
        raise Disagreement(name)
    known, given = (notes_of(each).get(name, {}) for each in (schema, side.schema))
    _check_columns(name, known, given)
    try:
        if not _types_fit(known, given):
            raise Disagreement(name)
        return FieldMap(name, _steps(schema, side, name, given.get("type") == "null"))
    except Disagreement:
        if side.is_empty(name):
            return FieldMap(None)
        raise


def _check_columns(name: str, known: Note, given: Note) -> None:
    """Refuse two fields that were made from different columns."""
    if "columns" in known and given.get("columns", known["columns"]) != known["columns"]:
        ours, theirs = known["columns"], given["columns"]
        pairs = enumerate(zip(ours, theirs, strict=False))
        at = next((n for n, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
        start = max(0, at - 4)
        a, b = (f"{'...,' * bool(start)}{some(each[start:], 8, ',')}" for each in (ours, theirs))
        raise Disagreement(name, f"one was made with --features {a}, and the other with {b}")


def _types_fit(known: Note, given: Note) -> bool:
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


def _steps(schema: Schema, side: Side, name: str, is_untyped: bool) -> tuple[Step, ...]:
    ours, theirs = schema[name], side.schema[name]
    if classes := label_classes(ours):
        if not is_single(side.schema, name):
            raise Disagreement(name)
        renumber = Renumber.of(_known_values(schema, side, name), classes)
        if renumber.changes_nothing and (theirs.dtype, theirs.shape) == (ours.dtype, ()):
            return ()
        return renumber, partial(_cast, name, ours)
    if is_untyped and theirs.shape and notes_of(schema).get(name, {}).get("type") != "null":
        if not (is_list(ours) and is_list(theirs) and theirs.shape[1:] in ((), ours.shape[1:])):
            raise Disagreement(name)
        return (partial(_blank_lists, ours),)
    kind, other = kind_of(ours), kind_of(theirs)
    if not kind.holds(other, side.infers_types):
        raise Disagreement(name)
    steps = _list_classes(schema, side, name)
    steps += (restore,) if (restore := kind.restorer(other)) else ()
    steps += (partial(_shaped, ours),) * (is_list(ours) != is_list(theirs))
    return steps + (partial(_cast, name, ours),) * (ours.dtype != theirs.dtype)


def _known_values(schema: Schema, side: Side, name: str) -> dict[Any, str]:
    classes = class_names(schema, name)
    named = named_values(side, name, classes)
    if unknown := {*named.values()} - {*classes}:
        raise Disagreement(name, f"only one has the class {min(unknown)!r}")
    return named


def _list_classes(schema: Schema, side: Side, name: str) -> tuple[Step, ...]:
    classes, own = class_names(schema, name), class_names(side.schema, name)
    if not own:
        return ()
    if not classes:
        raise Disagreement(name, "only one names the classes in its lists")
    renumber = Renumber.of(_known_values(schema, side, name), classes)
    return (
        () if renumber.changes_nothing else (RenumberLists(name, renumber.numbers, len(classes)),)
    )


def _cast(name: str, field: Field, column: Any) -> Any:
    values = column.values if isinstance(column, Ragged) else column
    cast, changed = cast_exactly(values, array_dtype(field))
    if changed.any():
        row = int(changed.reshape(len(changed), -1).any(1).argmax())
        if isinstance(column, Ragged):
            row = int(column.offsets.searchsorted(row, "right")) - 1
        raise BadRecordError(
            row,
            f"{name!r} holds {values[changed][0]}, and the field is {field.dtype}, which would "
            "change that. Give it one type in all the records",
        )
    return replace(column, values=cast) if isinstance(column, Ragged) else cast


def _shaped(field: Field, column: Any) -> Any:
    """Make arrays of one length into lists, if the field is a list."""
    if not is_list(field) or isinstance(column, Ragged):
        return column
    offsets = np.arange(len(column) + 1) * column.shape[1]
    return Ragged(column.reshape(-1, *column.shape[2:]), offsets)


def _all_true(column: Any) -> Any:
    if isinstance(column, Ragged):
        return replace(column, values=_all_true(column.values))
    return np.ones(column.shape, bool)


def _blank_lists(field: Field, column: Array | Ragged) -> Ragged:
    if not isinstance(column, Ragged):  # Nothing but nulls.
        column = Ragged(column[:0], np.zeros(len(column) + 1, np.int64))
    shape = len(column.values), *fixed_shape(field)
    return Ragged(blank(shape, array_dtype(field), field.dtype == "string"), column.offsets)


def blank_column(field: Field, count: int) -> Array | Ragged:
    """Return the column of a field that no record has."""
    dtype, shape = kind_of(field).stored_type()
    rows = 0 if is_list(field) else count
    values = blank((rows, *(n or 0 for n in shape)), dtype, field.dtype == "string")
    return Ragged(values, np.zeros(count + 1, np.int64)) if is_list(field) else values
