"""The fields that come from a list of objects: one for each member, and marks for null structs."""

from collections.abc import Sequence
from typing import Any

from recordkit.dataset.agreement.structs import Struct
from recordkit.schema import Schema, notes_of


def list_of(schema: Schema, name: str) -> Struct:
    """Return the list of objects that a field is a member or a mark of, if it is one."""
    note = notes_of(schema).get(name, {})
    return tuple(note["path"][:-1]) if "member" in note or "marks" in note else ()


def same_lengths(schema: Schema, objects: Struct) -> str | None:
    """Return a field whose lists are as long as a list of objects: a member, or its empty lists."""
    if not objects:
        return None
    if notes_of(schema).get(name := ".".join(objects), {}).get("type") == "null":
        return name
    return next((name for name in schema if list_of(schema, name) == objects), None)


def is_without_objects(schema: Schema, name: str, others: Sequence[Schema]) -> bool:
    """Say whether a field holds nothing, where other schemas have the members of objects."""
    return notes_of(schema).get(name, {}).get("type") == "null" and any(
        own.startswith(f"{name}.") and "member" in note
        for other in others
        for own, note in notes_of(other).items()
    )


def has_struct(schema: Schema, objects: Struct, struct: Sequence[str]) -> bool:
    """Say whether the objects have a struct. An empty path stands for the objects themselves."""
    notes = notes_of(schema)
    members = (notes[name].get("member", []) for name in schema if list_of(schema, name) == objects)
    return any(member and member[:-1][: len(struct)] == [*struct] for member in members)


def needed_mark(note: Any, lacking: Schema) -> tuple[str, dict[str, Any]] | None:
    """Return the name and note of the mark for a member's outermost struct that a schema lacks."""
    objects, member = tuple(note["path"][:-1]), note["member"]
    if not has_struct(lacking, objects, ()):
        return None
    for struct in (member[:depth] for depth in range(1, len(member))):
        if not has_struct(lacking, objects, struct):
            path = [*objects, ".".join([*struct, "present"])]
            return ".".join(path), {"path": path, "structs": note["structs"], "marks": struct}
    return None
