"""Framed Examples to columns."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Batch, Ints, Ragged, blank, presence
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans, wire
from recordkit.format.deflate import inflated
from recordkit.format.layout import Layout, in_one_value, varint_width
from recordkit.format.wanted import WantedFeatures
from recordkit.kinds import kind_of
from recordkit.native.reference import fill_columns
from recordkit.schema import Field, fixed_shape, is_list, value_bytes, value_count


def decode(layout: Layout, frames: Ragged, names: Sequence[str]) -> Batch:
    """Return the named columns in fresh memory, with bits packed and images still encoded.

    A record that does not fit the schema raises `BadRecordError`.
    """
    slots = SlotColumns(layout, names, len(frames))
    slots.fill(frames, slice(None))
    return slots.finish() | decode_others(layout, frames, slots.others)


class SlotColumns:
    """Those of the named fields that lie at fixed offsets, to be filled from frames.

    A field of bytes that is named in `as_float` comes as float32.
    """

    def __init__(
        self, layout: Layout, names: Sequence[str], count: int, as_float: Collection[str] = ()
    ) -> None:
        self._layout = layout
        places = layout.slots.places if layout.fixed else {}
        self.others = [name for name in names if name not in places]
        self.columns: dict[str, native.Column] = {}
        for name in (name for name in names if name in places):
            field, place = layout.schema[name], places[name]
            cast = name in as_float and field.dtype == "uint8" and field.encoding != "int64_list"
            rows = buffers.empty(
                (count, place.stop - place.start), np.float32 if cast else np.uint8
            )
            self.columns[name] = layout.slots_start + place.start, rows.shape[1], cast, rows

    def fill(self, frames: Ragged, places: Ints | slice) -> None:
        """Copy the values of each frame to its place in the columns."""
        if self.columns and len(frames):
            matrix = frames.values.reshape(-1, self._layout.frame_size)
            fill_columns(matrix, self.columns.values(), places)

    def finish(self) -> Batch:
        batch = {}
        for name, (_, _, cast, rows) in self.columns.items():
            field = self._layout.schema[name]
            batch[name] = rows.reshape(len(rows), *field.shape) if cast else _from_slot(field, rows)
        return batch


def decode_others(layout: Layout, frames: Ragged, names: Sequence[str]) -> Batch:
    """Return columns by walking through the records, wherever their fields lie."""
    if not names:
        return {}
    if layout.schema[names[0]].encoding == "record":
        payloads = spans.cut(frames.values, *framing.payload_bounds(frames))
        return {names[0]: spans.to_objects(payloads)}
    kinds = {name.encode(): wire.list_tag(layout.schema[name].encoding) for name in names}
    features = WantedFeatures(frames, kinds)
    batch: Batch = {}
    for name in names:
        batch |= _from_features(name, layout.schema[name], features)
    return batch


def _from_slot(field: Field, rows: Array) -> Array:
    if field.encoding == "int64_list":
        numbers = wire.read_padded_varints(rows.reshape(-1, varint_width(field)))
        return numbers.astype(field.dtype, copy=False).reshape(len(rows), *fixed_shape(field))
    return kind_of(field).from_bytes(rows)


def _from_features(name: str, field: Field, features: WantedFeatures) -> Batch:
    checked = None
    if field.encoding == "int64_list":
        checked = features.integers(name.encode(), field.dtype, _allowed(field))
    values, offsets = checked or features.values(name.encode())
    counts = np.diff(offsets)
    one_value = in_one_value(field)
    needed = 1 if one_value else value_count(field)
    if is_list(field):
        has = features.has(name.encode())
        wrong = counts > 1 if one_value else counts % needed != 0
    else:
        has = counts > 0
        wrong = (counts != needed) & (has | (not field.optional))
    if wrong.any():
        raise BadRecordError(
            int(wrong.argmax()), f"has {counts[wrong][0]:,} values of {name!r}, which is {field}"
        )
    try:
        items, edges = _shaped(field, *checked) if checked else _items(field, values, offsets)
    except BadRecordError as error:
        record = int(np.searchsorted(offsets, error.index, "right")) - 1
        raise BadRecordError(record, f"has a value of {name!r} that {error.reason}") from None
    column: Any = Ragged(items, edges) if is_list(field) else items
    if not is_list(field) and len(items) < len(has):
        column = blank((len(has), *items.shape[1:]), items.dtype, field.dtype == "string")
        column[has] = items
    return {name: column, presence(name): has} if field.optional else {name: column}


def _allowed(field: Field) -> range:
    """Return the numbers of an Int64List that the field can hold."""
    if field.dtype == "bool":
        return range(2)
    limits = np.iinfo(field.dtype)
    held = range(limits.min, min(limits.max + 1, 1 << 63))
    own = kind_of(field).allowed() or held
    return range(max(held.start, own.start), min(held.stop, own.stop))


def _items(field: Field, values: Ragged | Array, offsets: Ints) -> tuple[Array, Ints]:
    """Return the values in the field's dtype and fixed shape, and each record's offsets in them."""
    if not isinstance(values, Ragged):
        if field.encoding == "int64_list":
            allowed = _allowed(field)
            if (wrong := (values < allowed.start) | (values > allowed.stop - 1)).any():
                raise BadRecordError(int(wrong.argmax()), f"is out of range: {values[wrong][0]}")
        typed = np.require(values, field.dtype, ["WRITEABLE", "ALIGNED"])
    elif kind_of(field).holds_files:
        return spans.to_objects(values), offsets
    elif field.encoding == "bytes_list":
        typed = spans.to_objects(values, field.dtype == "string")
    elif field.compressed:
        return kind_of(field).from_bytes(inflated(values, value_bytes(field))), offsets
    else:
        size = value_bytes(field)
        wrong = values.lengths % size != 0 if is_list(field) else values.lengths != size
        if wrong.any():
            raise BadRecordError(int(wrong.argmax()), f"does not have the size of {field}")
        rows = np.require(values.values, requirements=["WRITEABLE"]).reshape(-1, size)
        return kind_of(field).from_bytes(rows), values.offsets[offsets] // size
    return _shaped(field, typed, offsets)


def _shaped(field: Field, values: Array, offsets: Ints) -> tuple[Array, Ints]:
    return values.reshape(-1, *fixed_shape(field)), offsets // value_count(field)
