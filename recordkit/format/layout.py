"""Where each field lies in a record. Stored datasets depend on every byte decided here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from recordkit.errors import OptionError
from recordkit.format import framing, wire
from recordkit.kinds import kind_of
from recordkit.schema import (
    MAX_RECORD_BYTES,
    Field,
    Schema,
    compressed_names,
    value_bytes,
    value_count,
)

# Example has no field 15, so every reader passes over it. A length of two bytes follows.
PADDING_TAG = 0x7A
PADDING_HEADER = 3

# Strings that take no more than this in any one record are padded, to keep the fixed layout.
SHORT_STRINGS = 512


def has_slot(field: Field) -> bool:
    """Say whether every value of the field takes the same number of bytes."""
    sized = not kind_of(field).stored_type().dtype.hasobject
    return sized and None not in field.shape and not field.compressed


def in_one_value(field: Field) -> bool:
    """Say whether the Example holds a whole value as one bytes value, and not as its elements."""
    return not field.encoding.endswith("_list")


def varint_width(field: Field) -> int:
    """Return the bytes to which the field's integers are padded: what the largest one needs."""
    if allowed := kind_of(field).allowed():
        return wire.varint_size(allowed[-1])
    return {"bool": 1, "uint8": 2, "uint16": 3, "uint32": 5}.get(field.dtype, 10)


def slot_bytes(field: Field) -> int:
    """Return the bytes that the value of a field with a slot takes."""
    if field.encoding == "int64_list":
        return value_count(field) * varint_width(field)
    return value_bytes(field)


def entry_prefix(name: str, kind: int, size: int) -> bytes:
    """Return the bytes of a feature that come before its `size` bytes of values."""
    prefix = b""
    for tag in (wire.FIRST, kind, wire.SECOND):
        prefix = bytes([tag]) + wire.varint(len(prefix) + size) + prefix
    key = name.encode()
    prefix = bytes([wire.FIRST]) + wire.varint(len(key)) + key + prefix
    return bytes([wire.FIRST]) + wire.varint(len(prefix) + size) + prefix


class Slots:
    """Features of a fixed size, end to end: the bytes between the values, and where values go."""

    def __init__(self, fields: dict[str, Field]) -> None:
        self.fields = fields
        self.prefixes: dict[str, bytes] = {}
        self.places: dict[str, slice] = {}
        self.size = 0
        for name, field in fields.items():
            prefix = entry_prefix(name, wire.list_tag(field.encoding), slot_bytes(field))
            self.prefixes[name] = prefix
            start = self.size + len(prefix)
            self.size = start + slot_bytes(field)
            self.places[name] = slice(start, self.size)


@dataclass(frozen=True)
class Layout:
    """How records of a schema are laid out.

    In the fixed layout all records have one size and each slot has one offset; `string_bytes` is
    the room for each string field. Otherwise a record is any Example that fits the schema.
    """

    schema: Schema
    fixed: bool
    string_bytes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.fixed:
            return
        if not _can_be_fixed(self.schema, self.string_bytes):
            raise OptionError("These fields cannot have the fixed layout.")
        if self.frame_size > MAX_RECORD_BYTES:
            raise OptionError(
                f"A record would take {self.frame_size:,} bytes, and protobuf cannot read 2 GiB. "
                "Cut the values into smaller records."
            )

    @cached_property
    def slots(self) -> Slots:
        """The fields that every record has, at one size. They come first."""
        return Slots({n: f for n, f in self.schema.items() if has_slot(f) and not f.optional})

    @cached_property
    def others(self) -> dict[str, Field]:
        """The fields that follow the slots."""
        return {n: f for n, f in self.schema.items() if n not in self.slots.fields}

    @cached_property
    def inflated_bytes(self) -> int:
        """What the compressed values of a record take once they are read."""
        return sum(value_bytes(field) for field in self.schema.values() if field.compressed)

    @cached_property
    def coded_values(self) -> int:
        """How many values of the slots have to be decoded. The others are only copied."""
        fields = self.slots.fields.values()
        return sum(
            value_count(f) for f in fields if f.encoding == "int64_list" or f.dtype == "bool"
        )

    @cached_property
    def geometry(self) -> tuple[object, ...]:
        """Equal for layouts of like fields whose values lie in the same places, in the same way."""
        if not self.fixed:
            return tuple(sorted((n, f.encoding, f.compressed) for n, f in self.schema.items()))
        places = ((name, place.start, place.stop) for name, place in self.slots.places.items())
        return (*places, self.frame_size, self.string_bytes)

    @cached_property
    def features_size(self) -> int:
        """In the fixed layout, the size of the features when every string is at its longest."""
        rooms = zip(self.others, self.string_bytes, strict=True)
        return self.slots.size + sum(len(entry_prefix(n, wire.BYTES_LIST, r)) + r for n, r in rooms)

    @cached_property
    def slots_start(self) -> int:
        """In the fixed layout, the offset of the first feature in its frame."""
        return framing.HEADER + 1 + wire.varint_size(self.features_size)

    @cached_property
    def frame_size(self) -> int:
        """In the fixed layout, the size of a record with its framing."""
        padding = PADDING_HEADER if self.others else 0
        return self.slots_start + self.features_size + padding + framing.FOOTER


def _can_be_fixed(schema: Schema, string_bytes: tuple[int, ...]) -> bool:
    others = [f for f in schema.values() if f.optional or not has_slot(f)]
    return (
        len(others) == len(string_bytes)
        and all(field == Field("string") for field in others)
        and sum(max(room, 8) for room in string_bytes) <= SHORT_STRINGS
    )


def choose_layout(schema: Schema, longest: dict[str, int]) -> Layout:
    """Return the fixed layout if it can serve. `longest` bounds string fields, in UTF-8 bytes."""
    rooms = tuple(longest[name] for name in schema if name in longest)
    return Layout(schema, True, rooms) if _can_be_fixed(schema, rooms) else Layout(schema, False)


def common_layout(schema: Schema, layouts: Sequence[Layout]) -> Layout:
    """Return a layout that the records of all these have. `schema` may name more classes."""
    if all(each is layouts[0] for each in layouts) and layouts[0].schema is schema:
        return layouts[0]
    if compressed_names(schema):
        return Layout(schema, False)
    same = Layout(schema, layouts[0].fixed, layouts[0].string_bytes)
    return (
        same if all(each.geometry == same.geometry for each in layouts) else Layout(schema, False)
    )


def string_rooms(layouts: Sequence[Layout]) -> dict[str, int]:
    """Return a bound on each string field in records of these layouts, if they all give one."""
    rooms = [dict(zip(each.others, each.string_bytes, strict=False)) for each in layouts]
    return {name: max(each[name] for each in rooms) for name in rooms[0]} if all(rooms) else {}
