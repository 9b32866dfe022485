"""Columns to framed Examples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Batch, Ragged, count_rows, offsets_of, presence
from recordkit.errors import BadRecordError, InputError
from recordkit.format import framing, spans, wire
from recordkit.format.deflate import deflated
from recordkit.format.layout import (
    PADDING_HEADER,
    PADDING_TAG,
    Layout,
    Slots,
    slot_bytes,
    varint_width,
)
from recordkit.kinds import kind_of
from recordkit.native.reference import join_rows
from recordkit.schema import (
    MAX_RECORD_BYTES,
    Field,
    is_list,
    value_bytes,
    value_count,
)


def encode(layout: Layout, batch: Batch) -> Ragged:
    """Return one frame for each row. A row's bytes do not depend on the rest of the batch.

    Bits come packed and encoded images as bytes. A column of another dtype or shape than its
    field is refused, never cast.
    """
    count = count_rows(batch)
    for name, field in layout.schema.items():
        check_column(name, field, batch, count)
    if layout.fixed:
        return _encode_fixed(layout, batch, count)
    name, field = next(iter(layout.schema.items()))
    if field.encoding == "record":
        return framing.frame(_strings(batch[name]))
    if not count:
        return spans.from_matrix(np.empty((0, 0), np.uint8))
    rows = np.empty((count, layout.slots.size), np.uint8)
    join_rows(rows, _slot_pieces(layout.slots, batch, count))
    features = [spans.from_matrix(rows), *_other_entries(layout, batch, count)]
    payloads = spans.join(_wrap(wire.FIRST, features))
    if payloads.lengths.max(initial=0) > MAX_RECORD_BYTES:
        raise BadRecordError(int(payloads.lengths.argmax()), "takes 2 GiB or more, the limit")
    return framing.frame(payloads)


def check_column(name: str, field: Field, batch: Batch, count: int) -> None:
    """Refuse a column that is not as its field says."""
    for needed in (name, presence(name)) if field.optional else (name,):
        if needed not in batch or len(batch[needed]) != count:
            raise InputError(f"The source must give a column {needed!r} of {count:,} rows.")
    column = batch[name]
    if is_list(field) != isinstance(column, Ragged):
        raise InputError(f"{name!r} is {field}: only a variable-length column is a Ragged.")
    values = column.values if is_list(field) else column
    if hasattr(values, "buffers"):  # Arrow strings.
        return
    kind = kind_of(field)
    dtype, shape = kind.stored_type()
    found = np.asarray(values)
    if found.dtype.newbyteorder("=") != dtype or found.shape[1:] != shape:
        raise InputError(
            f"{name!r} is {field}, so its rows must be {dtype} of shape {shape}; "
            f"the source gave {found.dtype} of shape {found.shape[1:]}."
        )
    if allowed := kind.allowed():
        bad = (found < allowed[0]) | (found > allowed[-1])
        bad &= batch[presence(name)] if field.optional else True
        if bad.any():
            raise BadRecordError(
                int(bad.argmax()),
                f"{name!r} is {found[bad][0]}, and its classes are 0 to {allowed[-1]}",
            )


def _encode_fixed(layout: Layout, batch: Batch, count: int) -> Ragged:
    length, tail = _constant(wire.varint(layout.features_size)), []
    if layout.others:
        strings = spans.join(_other_entries(layout, batch, count))
        room = layout.features_size - layout.slots.size
        spare = room - strings.lengths
        if (spare < 0).any():
            raise BadRecordError(
                int(spare.argmin()), "has a longer string than the source declared"
            )
        length = wire.padded_varints(layout.features_size - spare, length.shape[1])
        text = np.zeros((count, room + PADDING_HEADER), np.uint8)
        text[np.arange(text.shape[1]) < strings.lengths[:, None]] = strings.values
        padding = np.column_stack([np.full(count, PADDING_TAG), wire.padded_varints(spare, 2)])
        np.put_along_axis(text, strings.lengths[:, None] + np.arange(PADDING_HEADER), padding, 1)
        tail = [text]
    rows, slots = (
        buffers.empty((count, layout.frame_size)),
        _slot_pieces(layout.slots, batch, count),
    )
    native.frame(rows, (_constant(bytes([wire.FIRST])), length, *slots, *tail))
    return spans.from_matrix(rows)


def _constant(content: bytes) -> Array:
    return np.frombuffer(content, np.uint8)[None]


def _slot_pieces(slots: Slots, batch: Batch, count: int) -> Iterator[Array]:
    """Yield matrices of bytes: for each slot, the one row that comes before it, and its values."""
    for name, field in slots.fields.items():
        column, size, kind = np.asarray(batch[name]), slot_bytes(field), kind_of(field)
        if field.encoding == "int64_list":
            values = wire.padded_varints(_integers(column), varint_width(field))
        else:
            column = kind.packed(column)
            values = _row_bytes(column.reshape(count, size // column.itemsize))
        values = values.reshape(count, size)
        yield _constant(slots.prefixes[name])
        if kind.stays_packed and value_count(field) % 8:  # The spare bits are stored as 0.
            yield from [values[:, :-1]] if size > 1 else []
            values = _last_byte(field, values)
        yield values


def _row_matrix(field: Field, values: Array, count: int) -> Array:
    """Return the bytes of each value, with any spare bits as 0."""
    kind = kind_of(field)
    rows = _little_endian(kind.packed(values)).reshape(count, value_bytes(field))
    if kind.stays_packed and value_count(field) % 8:
        rows = np.column_stack([rows[:, :-1], _last_byte(field, rows)])
    return rows


def _last_byte(field: Field, rows: Array) -> Array:
    last: Array = rows[:, -1:] & (0xFF00 >> value_count(field) % 8 & 0xFF)
    return last


def _integers(column: Array) -> Array:
    # A bool array can hold bytes other than 0 and 1, as Pillow's do.
    return (column.view(np.uint8) != 0 if column.dtype == bool else column).reshape(-1)


def _little_endian(column: Array) -> Array:
    return np.ascontiguousarray(column, column.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def _row_bytes(rows: Array) -> Array:
    """Return the little-endian bytes of each row; with no copy, if it lies in one piece."""
    whole = rows.strides[1] == rows.itemsize and rows.dtype == rows.dtype.newbyteorder("<")
    return rows.view(np.uint8) if whole else _little_endian(rows)


def _strings(column: Any) -> Ragged:
    if hasattr(column, "buffers"):
        return spans.from_arrow(column)
    items = np.asarray(column).reshape(-1)
    try:
        if not np.equal(items, None).any():  # type: ignore[call-overload]
            return spans.from_objects(items)
    except (TypeError, ValueError):
        pass
    raise InputError("A string or bytes column holds something that is neither text nor bytes.")


def _wrap(tag: int, pieces: list[Ragged], prefix: bytes = b"") -> list[Ragged]:
    """Put a tag, and the length of the pieces, before them."""
    lengths = np.sum([piece.lengths for piece in pieces], axis=0)
    return [wire.varints(lengths, prefix + bytes([tag])), *pieces]


def _other_entries(layout: Layout, batch: Batch, count: int) -> list[Ragged]:
    entries = []
    for name, field in layout.others.items():
        pieces = _wrap(wire.list_tag(field.encoding), _list_content(field, batch[name], count))
        key = bytes([wire.FIRST]) + wire.varint(len(name.encode())) + name.encode()
        pieces = _wrap(wire.FIRST, _wrap(wire.SECOND, pieces, key))
        if field.optional:
            pieces = [spans.only_where(spans.join(pieces), np.asarray(batch[presence(name)], bool))]
        entries += pieces
    return entries


def _list_content(field: Field, column: Any, count: int) -> list[Ragged]:
    """Return what stands inside each row's BytesList, FloatList or Int64List."""
    if kind_of(field).holds_files or (field.encoding == "bytes_list" and not field.shape):
        return _wrap(wire.FIRST, [_strings(column)])
    values = column.values if is_list(field) else np.asarray(column)
    rows = np.asarray(column.offsets, np.int64) if is_list(field) else np.arange(count + 1)
    if field.encoding == "bytes_list":
        items = spans.join(_wrap(wire.FIRST, [_strings(values)]))
        return [Ragged(items.values, items.offsets[rows * value_count(field)])]
    if field.encoding == "int64_list":
        items = wire.varints(_integers(values))
        content = Ragged(items.values, items.offsets[rows * value_count(field)])
    elif field.compressed:
        content = deflated(_row_matrix(field, values, count))
    else:
        content = Ragged(_little_endian(kind_of(field).packed(values)), rows * value_bytes(field))
    head, _ = _wrap(wire.FIRST, [content])
    if field.encoding in ("float_list", "int64_list"):
        # TensorFlow's parser takes an empty list only as protobuf writes it: with no values field.
        filled = content.lengths > 0
        head = Ragged(
            head.values[np.repeat(filled, head.lengths)], offsets_of(head.lengths * filled)
        )
    return [head, content]
