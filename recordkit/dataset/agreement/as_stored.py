"""Agreement where no record may be changed, as in a view or a merge that copies bytes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from recordkit.columns import Batch, Ints
from recordkit.dataset.agreement.agree import FieldMap, agree
from recordkit.dataset.agreement.classes import class_names
from recordkit.dataset.agreement.side import Disagreement, Side
from recordkit.dataset.agreement.structs import Structs, shared_rules, structs_around
from recordkit.schema import (
    Field,
    Notes,
    Schema,
    as_compressed,
    can_compress,
    described,
    notes_of,
    role_of,
    with_notes,
)

log = logging.getLogger("recordkit")


@dataclass
class Mismatch(Exception):
    """Two of the schemas, by their places, differ in a field."""

    one: int
    other: int
    name: str
    kinds: tuple[str, str]
    reason: str

    def told(self, one: str, other: str) -> str:
        if self.reason:
            return f"{one} and {other} disagree on {self.name!r}: {self.reason}"
        a, b = self.kinds
        return f"{self.name!r} is {a} in {one}, and {b}{' with others' * (a == b)} in {other}"


def common_schema(schemas: Sequence[Schema], read_apart: bool = False) -> Schema:
    """Return the schema in which the records of all these read right as they are stored.

    They may differ in how far a list of classes goes, as the versions of one dataset do. If each is
    `read_apart` with its own layout, as in a view, they may also differ in what is compressed.
    """
    first = schemas[0]
    if all(schema is first for schema in schemas):
        return first
    fields, notes = dict(first), dict(notes_of(first))
    for name in (name for name in first if class_names(first, name)):
        fullest = max((s for s in schemas if name in s), key=lambda s: len(class_names(s, name)))
        fields[name], notes[name] = fullest[name], notes_of(fullest).get(name, {})
    common = with_notes(fields, _with_shared_rules(notes, schemas))
    for number, schema in enumerate(schemas):
        try:
            _check_as_stored(common, schema, read_apart)
        except Disagreement as error:
            other = number or next(
                (n for n, s in enumerate(schemas) if s.get(error.name) is common.get(error.name)), 0
            )
            kinds = described(first, error.name), described(schemas[other], error.name)
            raise Mismatch(0, other, error.name, kinds, error.reason) from None
    return common


def _check_as_stored(common: Schema, schema: Schema, read_apart: bool) -> None:
    for name in {**common, **schema}:
        if name not in common or name not in schema:
            raise Disagreement(name)
        pair = common[name], schema[name]
        if read_apart and any(f.compressed for f in pair) and all(map(can_compress, pair)):
            pair = as_compressed(pair[0]), as_compressed(pair[1])
        if _form(pair[0]) != _form(pair[1]):
            raise Disagreement(name)
        known, own = class_names(common, name), class_names(schema, name)
        types = {notes_of(each).get(name, {}).get("type") for each in (common, schema)}
        if len(types) > 1 or bool(known) != bool(own) or [*known[: len(own)]] != [*own]:
            raise Disagreement(name)
    how = agree(common, Side(schema, 0, _unread))
    for name in (name for name, each in how.fields.items() if each != FieldMap(name)):
        raise Disagreement(name)


def _with_shared_rules(notes: Notes, schemas: Sequence[Schema]) -> Notes:
    """No field can be added to mark where a struct is null, so the nearest rule has to serve."""
    rules = shared_rules([*map(Structs, schemas)])
    for struct, rule in rules.items():
        if isinstance(rule, str) and all(rule not in schema for schema in schemas):
            rules[struct] = True
            log.warning(
                f"{'.'.join(struct)!r} is null in some of the parts. In an export it will be null "
                "wherever all its members are, in the other parts too."
            )
    return {
        name: {**note, "structs": [rules[s] for s in structs_around(note["path"])]}
        if "path" in note
        else note
        for name, note in notes.items()
    }


def _form(field: Field) -> tuple[object, ...]:
    return (
        field.dtype,
        field.shape,
        field.optional,
        field.encoding,
        field.compressed,
        role_of(field),
    )


def _unread(name: str, rows: Ints) -> Batch:
    raise AssertionError("A side with no rows is never read.")
