"""Where a table's structs are null. A schema says so by one of the rules in docs/format.md."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array, Batch, presence
from recordkit.schema import Schema, notes_of

Struct: TypeAlias = tuple[str, ...]
Rule: TypeAlias = bool | str  # Null nowhere, wherever all its members are, or where a field says.


class Structs:
    """The structs of a schema."""

    def __init__(self, schema: Schema) -> None:
        self.rules: dict[Struct, Rule] = {}
        self._members: dict[Struct, dict[Struct | str, None]] = defaultdict(dict)
        self._optional = {name for name, field in schema.items() if field.optional}
        for name, note in notes_of(schema).items():
            around = structs_around(note.get("path", ()))
            self.rules |= dict(zip(around, note.get("structs", ()), strict=False))
            inside: list[Struct | str] = [*around[1:], name]
            for struct, member in zip(around, inside, strict=False):
                self._members[struct][member] = None

    def may_be_hollow(self, struct: Struct) -> bool:
        """Say whether all the struct's members can be null at once."""
        return all(
            member in self._optional if isinstance(member, str) else bool(self.rules[member])
            for member in self._members[struct]
        )

    def presence(self, struct: Struct, batch: Batch, count: int) -> Array:
        """Return the rows in which a struct is not null."""
        rule = self.rules[struct]
        if isinstance(rule, str):
            return np.asarray(batch[rule])
        found = np.full(count, not rule)
        for member in self._members[struct] if rule else ():
            if isinstance(member, str):
                found |= batch.get(presence(member), True)
            else:
                found |= self.presence(member, batch, count)
        return found


def structs_around(path: Sequence[str]) -> list[Struct]:
    return [tuple(path[:depth]) for depth in range(1, len(path))]


def shared_rules(each: Sequence[Structs]) -> dict[Struct, Rule]:
    """Return rules that can say where each struct is null in all these schemas."""
    rules: dict[Struct, Rule] = {}
    for struct in dict.fromkeys(struct for structs in each for struct in structs.rules):
        having = [structs for structs in each if struct in structs.rules]
        own = {structs.rules[struct] for structs in having}
        marks = sorted(rule for rule in own if isinstance(rule, str))
        hollow = any(not s.rules[struct] and s.may_be_hollow(struct) for s in having)
        if marks or (True in own and hollow):
            rules[struct] = marks[0] if marks else f"{'.'.join(struct)}.present"
        else:
            rules[struct] = True in own
    return rules
