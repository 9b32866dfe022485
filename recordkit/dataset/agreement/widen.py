"""Choosing a schema that several sides may agree with. `agree` then says whether they do."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from recordkit.dataset.agreement.classes import (
    class_names,
    is_single,
    shared_classes,
    with_new_classes,
)
from recordkit.dataset.agreement.members import (
    is_without_objects,
    list_of,
    needed_mark,
    same_lengths,
)
from recordkit.dataset.agreement.side import Disagreement, Side
from recordkit.dataset.agreement.structs import Structs, shared_rules, structs_around
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.schema import (
    IMAGE_OPTIONS,
    Field,
    Schema,
    is_list,
    label_classes,
    notes_of,
    with_classes,
    with_notes,
)


def grown_by(schema: Schema, side: Side) -> Schema:
    """Return the schema with the side's new classes after its own. Nothing else may change."""
    fields = dict(schema)
    for name in (name for name in schema if name in side.schema):
        known = class_names(schema, name)
        is_label = label_classes(schema[name])
        if known and (is_single(side.schema, name) if is_label else side.schema[name].classes):
            try:
                fields[name] = with_classes(schema[name], with_new_classes(side, name, known))
            except OptionError as error:
                reason = f"there is no room for the new classes. {str(error).rstrip('.')}"
                raise Disagreement(name, reason) from None
    return with_notes(fields, notes_of(schema))


def shared_by(sides: Sequence[Side]) -> Schema:
    """Return the narrowest schema for the records of all sides. A field that some lack is optional."""
    rules = shared_rules([Structs(side.schema) for side in sides])
    fields, notes = dict[str, Field](), dict[str, Any]()
    schemas = [side.schema for side in sides]
    objects = {n: path for side in sides for n in side.schema if (path := list_of(side.schema, n))}
    for name in dict.fromkeys(name for side in sides for name in side.schema):
        having = [side for side in sides if name in side.schema]
        if all(is_without_objects(side.schema, name, schemas) for side in having):
            continue
        like = {
            s: name if s in having else same_lengths(s.schema, objects.get(name, ())) for s in sides
        }
        optional = any(not own or side.schema[own].optional for side, own in like.items())
        typed = [s for s in having if _note(s, name).get("type") != "null"] or having
        notes[name] = note = _shared_note([_note(side, name) for side in typed + having])
        if "path" in note:
            note["structs"] = [rules[struct] for struct in structs_around(note["path"])]
        if name in objects:
            rules[objects[name]] = note["structs"][-1] = optional
        if "member" in note and any(own not in (None, name) for own in like.values()):
            note.setdefault("nulls", f"{name}.present")
        if any(label_classes(side.schema[name]) for side in typed):
            fields[name] = _class_field(typed, name, optional)
            continue
        field = reduce(_holding_both, (side.schema[name] for side in typed))
        varies = any(is_list(side.schema[name]) for side in having) and field.shape
        shape = (None, *field.shape[1:]) if varies else field.shape
        as_it_is = (
            replace(field, classes=None) if shape == field.shape else Field(field.dtype, shape)
        )
        fields[name] = replace(as_it_is, optional=optional, follows=typed[0].schema[name].follows)
        if any(side.schema[name].classes for side in typed):
            note["names"] = list(shared_classes([s for s in typed if s.schema[name].shape], name))
    for name, note in [*notes.items()]:
        for mark, own in filter(None, (needed_mark(note, s) for s in schemas if "member" in note)):
            fields[mark], notes[mark] = Field("bool", [None], optional=fields[name].optional), own
        if "nulls" in note:
            fields[note["nulls"]] = Field(
                "bool", fields[name].shape, optional=fields[name].optional
            )
    fields |= {rule: Field("bool") for rule in rules.values() if isinstance(rule, str)}
    return with_notes(fields, notes)


def _note(side: Side, name: str) -> dict[str, Any]:
    return dict(notes_of(side.schema).get(name, {}))


def _shared_note(notes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return what any of the notes says, the first one foremost."""
    note = {key: value for each in reversed(notes) for key, value in each.items()} | notes[0]
    if "type" not in notes[0]:
        note.pop("type", None)
    for key in IMAGE_OPTIONS:
        if len({each.get(key) for each in notes}) > 1:
            del note[key]
    return note


def _class_field(sides: Sequence[Side], name: str, optional: bool) -> Field:
    first = next(side.schema[name] for side in sides if label_classes(side.schema[name]))
    classes = tuple(shared_classes(sides, name))
    narrow = classes == first.classes and len({side.schema[name].dtype for side in sides}) == 1
    return Field(first.dtype if narrow else "int64", classes=classes, optional=optional)


def _holding_both(a: Field, b: Field) -> Field:
    """Return a field for the values of both. Where there is none, `agree` will refuse the second."""
    same = (a.dtype, a.shape, a.encoding) == (b.dtype, b.shape, b.encoding)
    return a if same else kind_of(a).widened(kind_of(b))
