"""Framed Examples to columns."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recordkit import memory
from recordkit.columns import Array, Batch, Ints, Ragged, blank, presence
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans, wire
from recordkit.format.features import Features
from recordkit.format.layout import Layout, slot_bytes, varint_width
from recordkit.schema import Field, array_dtype, fixed_shape, is_list, value_bytes, value_count

BYTE_TO_FLOATS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)
_BYTES_AT_ONCE = 1 << 16  # NumPy widens each to an index of eight bytes, which should stay cached.


def decode(layout: Layout, frames: Ragged, names: Sequence[str]) -> Batch:
    """Return the named columns in fresh memory, with bits packed and images still encoded.

    A record that does not fit the schema raises `BadRecordError`.
    """
    slots = SlotColumns(layout, names, len(frames))
    slots.fill(frames, slice(None))
    return slots.finish() | decode_others(layout, frames, slots.others)


class SlotColumns:
    """Those of the named fields that lie at fixed offsets, filled from frames a few at a time."""

    def __init__(self, layout: Layout, names: Sequence[str], count: int) -> None:
        self._layout = layout
        fields = layout.slots.fields if layout.fixed else {}
        self._bytes = {
            n: memory.empty((count, slot_bytes(fields[n]))) for n in names if n in fields
        }
        self.others = [name for name in names if name not in fields]

    def fill(self, frames: Ragged, places: Ints | slice) -> None:
        """Copy the values of each frame to its place in the columns."""
        layout = self._layout
        for name, column in self._bytes.items() if len(frames) else ():
            item = f"V{column.shape[1]}"
            offset = layout.slots_start + layout.slots.places[name].start
            values = np.ndarray(len(frames), item, frames.values, offset, (layout.frame_size,))
            column.view(item)[:, 0][places] = values

    def fill_singly(self, frames: Iterable[memoryview]) -> None:
        """Copy the values of each frame, in order, while it is in the processor's cache."""
        layout, copies = self._layout, []
        for name, column in self._bytes.items():
            start, size = layout.slots_start + layout.slots.places[name].start, column.shape[1]
            copies.append((column.reshape(-1).data, size, slice(start, start + size)))
        for row, frame in enumerate(frames):
            for target, size, place in copies:
                target[row * size : row * size + size] = frame[place]

    def finish(self) -> Batch:
        return {n: _from_slot(self._layout.schema[n], rows) for n, rows in self._bytes.items()}


def decode_others(layout: Layout, frames: Ragged, names: Sequence[str]) -> Batch:
    """Return columns by walking through the records, wherever their fields lie."""
    if not names:
        return {}
    if layout.schema[names[0]].encoding == "record":
        return {names[0]: spans.to_objects(framing.payloads_of(frames))}
    features = Features(frames)
    batch: Batch = {}
    for name in names:
        batch |= _from_features(name, layout.schema[name], features)
    return batch


def unpack_bits(packed: Array, shape: tuple[int, ...]) -> Array:
    """Return each row of bytes as float32 0 and 1, in `shape`. The high bit comes first."""
    count, flat = math.prod(shape), packed.reshape(-1)
    bits = memory.empty((len(packed) * count,), np.float32)
    if count % 8:
        bits.reshape(len(packed), count)[:] = np.unpackbits(packed, axis=1, count=count)
    else:
        for at in range(0, len(flat), _BYTES_AT_ONCE):
            target = bits[8 * at : 8 * (at + _BYTES_AT_ONCE)].reshape(-1, 8)
            BYTE_TO_FLOATS.take(flat[at : at + _BYTES_AT_ONCE], 0, target, "clip")
    return bits.reshape(len(packed), *shape)


def _from_slot(field: Field, rows: Array) -> Array:
    if field.encoding == "int64_list":
        numbers = wire.read_padded_varints(rows.reshape(-1, varint_width(field)))
        return numbers.astype(field.dtype, copy=False).reshape(len(rows), *fixed_shape(field))
    return _from_bytes(field, rows)


def _from_bytes(field: Field, rows: Array) -> Array:
    if field.encoding == "packed":
        if field.dtype == "bits":
            return rows
        bits = np.unpackbits(rows, axis=1, count=value_count(field))
        return bits.view(bool).reshape(len(rows), *fixed_shape(field))
    dtype = array_dtype(field)
    values = rows.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
    return values.reshape(len(rows), *fixed_shape(field))


def _from_features(name: str, field: Field, features: Features) -> Batch:
    values, offsets = features.values(name.encode(), wire.kind_of(field.encoding))
    counts = np.diff(offsets)
    one_value = field.encoding in ("raw", "packed", "pixels", "image")
    needed = 1 if one_value else value_count(field)
    if is_list(field):
        has = np.zeros(len(counts), bool)
        has[features.kinds(name.encode())[0]] = True
        wrong = counts > 1 if one_value else counts % needed != 0
    else:
        has = counts > 0
        wrong = (counts != needed) & (has | (not field.optional))
    if wrong.any():
        raise BadRecordError(
            int(wrong.argmax()), f"has {counts[wrong][0]:,} values of {name!r}, which is {field}"
        )
    try:
        items, edges = _items(field, values, offsets)
    except BadRecordError as error:
        record = int(np.searchsorted(offsets, error.index, "right")) - 1
        raise BadRecordError(record, f"has a value of {name!r} that {error.reason}") from None
    column: Any = Ragged(items, edges) if is_list(field) else items
    if not is_list(field) and len(items) < len(has):
        column = blank((len(has), *items.shape[1:]), items.dtype, field.dtype == "string")
        column[has] = items
    return {name: column, presence(name): has} if field.optional else {name: column}


def _items(field: Field, values: Ragged | Array, offsets: Ints) -> tuple[Array, Ints]:
    """Return the values in the field's dtype and fixed shape, and each record's offsets in them."""
    if not isinstance(values, Ragged):
        typed = values.astype(field.dtype)
        if field.encoding == "int64_list":
            wrong = typed != values
            if field.classes:
                wrong |= (values < 0) | (values >= len(field.classes))
            if wrong.any():
                raise BadRecordError(int(wrong.argmax()), f"is out of range: {values[wrong][0]}")
    elif field.encoding == "image":
        return spans.to_objects(values), offsets
    elif field.encoding == "bytes_list":
        typed = spans.to_objects(values, field.dtype == "string")
    else:
        size = value_bytes(field)
        wrong = values.lengths % size != 0 if is_list(field) else values.lengths != size
        if wrong.any():
            raise BadRecordError(int(wrong.argmax()), f"does not have the size of {field}")
        rows = values.values.reshape(-1, size).copy()
        return _from_bytes(field, rows), values.offsets[offsets] // size
    return typed.reshape(-1, *fixed_shape(field)), offsets // value_count(field)
