"""One vectorized parse for a batch of serialized records."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from recordkit.columns import Batch, presence
from recordkit.format.layout import in_one_value
from recordkit.images.resize import parse_image_size
from recordkit.kinds import kind_of
from recordkit.kinds.roles import described_image
from recordkit.schema import Field, Schema, fixed_shape, is_list, value_bytes, value_count
from recordkit.tensorflow.bits import unpack_bits, unpacker
from recordkit.tensorflow.image_ops import decoded, resized_boxes, sizes_of
from recordkit.transforms.boxes import boxes_among

_LIST_DTYPES = {"float_list": tf.float32, "int64_list": tf.int64}
_SIGNED_TWINS = {"uint32": tf.int32, "uint64": tf.int64}  # decode_raw has no such unsigned types.


def parser(
    schema: Schema,
    *,
    fields: Sequence[str] | None = None,
    unpack: bool = True,
    image_size: int | Sequence[int] | None = None,
) -> Callable[[Any], Batch]:
    """Return a function from a batch of serialized records to a dict of tensors.

    Use it after `batch`, on any `TFRecordDataset`. A record that does not fit the schema is an
    error: nothing is padded, cut or wrapped around. Images of mixed size need `image_size`.
    """
    names = [fields] if isinstance(fields, str) else schema if fields is None else fields
    chosen = {name: schema[name] for name in names}
    size, asked = parse_image_size("image_size", image_size), {*chosen, *map(presence, chosen)}
    if image := described_image(chosen) if size else None:  # Values go when their boxes do.
        chosen |= {
            f.follows: schema[f.follows]
            for f in chosen.values()
            if f.follows and f.follows in schema
        }
    specs = {name: _spec(field) for name, field in chosen.items() if field.encoding != "record"}
    unpackers = {
        n: unpacker(fixed_shape(f)) for n, f in chosen.items() if kind_of(f).stays_packed and unpack
    }

    def parse(serialized: Any) -> Batch:
        serialized = tf.convert_to_tensor(serialized, tf.string)
        if serialized.shape.rank == 0:
            return {name: column[0] for name, column in parse(serialized[None]).items()}
        serialized = tf.ensure_shape(serialized, [None])
        parsed = tf.io.parse_example(serialized, specs) if specs else {}
        batch = {}
        for name, field in chosen.items():
            if field.encoding == "record":
                batch[name] = serialized
            elif is_list(field):
                batch[name] = _list(field, parsed[name])
                if field.optional:
                    batch[presence(name)] = tf.reduce_any(tf.equal(_keys(serialized), name), 1)
            elif field.optional:
                batch[name], batch[presence(name)] = _optional(field, parsed[name], size)
            else:
                batch[name] = _typed(field, parsed[name], tf.size(serialized), size)
            if name in unpackers:
                batch[name] = unpackers[name](batch[name])
            if not is_list(field):
                batch[name].set_shape(serialized.shape.concatenate(batch[name].shape[1:]))
        if size and image and (boxes := boxes_among(chosen)):
            batch |= _with_boxes_resized(batch, boxes, chosen[image], parsed[image], size)
        return {name: column for name, column in batch.items() if name in asked}

    # Mapping would otherwise have AutoGraph read and rewrite this source, to no purpose.
    plain: Callable[[Any], Batch] = tf.autograph.experimental.do_not_convert(parse)
    return plain


def _with_boxes_resized(
    batch: Batch, boxes: dict[str, list[str]], image: Field, stored: Any, size: tuple[int, int]
) -> Batch:
    has = stored.row_lengths() > 0 if image.optional else tf.ones(tf.shape(stored)[:1], tf.bool)
    picks = tf.cumsum(tf.cast(has, tf.int32)) * tf.cast(has, tf.int32)
    sizes = sizes_of(image, stored.values if image.optional else stored)
    sizes, result = tf.gather(tf.concat([[size], sizes], 0), picks), {}
    for name, others in boxes.items():
        moved, kept = resized_boxes(batch[name], sizes, has, size)
        for own, column in {name: moved, **{other: batch[other] for other in others}}.items():
            given = column.row_lengths() > 0  # A record may lack an optional field altogether.
            own_kept = tf.boolean_mask(kept.values, tf.gather(given, kept.value_rowids()))
            lengths = tf.reduce_sum(tf.cast(kept, tf.int64), 1) * tf.cast(given, tf.int64)
            values = tf.boolean_mask(column.values, own_kept)
            result[own] = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
    return result


def _spec(field: Field) -> Any:
    dtype = _LIST_DTYPES.get(field.encoding, tf.string)
    if is_list(field) or field.optional:
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(() if in_one_value(field) else field.shape, dtype)


def _typed(field: Field, values: Any, count: Any, size: tuple[int, int] | None = None) -> Any:
    """Return `count` items in the field's dtype and fixed shape, with bits still packed."""
    shape, kind = fixed_shape(field), kind_of(field)
    if kind.holds_files:
        return decoded(field, values, size)
    if field.compressed:
        values = _inflated(field, values)
    if field.encoding == "packed":
        # An explicit count, since -1 would turn values of the wrong size into extra rows.
        packed = tf.reshape(tf.io.decode_raw(values, tf.uint8), [count, value_bytes(field)])
        return packed if kind.stays_packed else unpack_bits(packed, shape) > 0
    if in_one_value(field):
        values = tf.io.decode_raw(values, _SIGNED_TWINS.get(field.dtype, tf.as_dtype(field.dtype)))
        values = tf.bitcast(values, field.dtype) if field.dtype in _SIGNED_TWINS else values
    elif field.encoding == "int64_list" and field.dtype != "int64":
        narrow = tf.cast(values, field.dtype)
        fits = tf.reduce_all(tf.equal(tf.cast(narrow, tf.int64), values))
        with tf.control_dependencies([tf.Assert(fits, [f"A value does not fit {field.dtype}."])]):
            values = tf.identity(narrow)
    values = tf.reshape(values, [count, *shape])
    return decoded(field, values, size)


def _inflated(field: Field, streams: Any) -> Any:
    """No stock op takes a limit, so a stream that is longer than its value needs is not begun."""
    size = value_bytes(field)
    reason = [f"DamagedDatasetError: a value of {field} is not a zlib stream of {size:,} bytes."]
    short = tf.reduce_all(tf.strings.length(streams) <= min(size + size // 8 + 64, 2**31 - 1))
    with tf.control_dependencies([tf.Assert(short, reason)]):
        values = tf.io.decode_compressed(streams, "ZLIB")
    whole = tf.reduce_all(tf.equal(tf.strings.length(values), size))
    with tf.control_dependencies([tf.Assert(whole, reason)]):
        return tf.identity(values)


def _list(field: Field, parsed: Any) -> Any:
    if in_one_value(field):
        sizes = tf.reduce_sum(tf.cast(tf.strings.length(parsed), tf.int64), axis=1)
        values, unit = tf.strings.reduce_join(parsed.values), value_bytes(field)
    else:
        sizes, values, unit = parsed.row_lengths(), parsed.values, value_count(field)
    # A row that is not whole items makes the total fall short, which fails the reshape.
    lengths = sizes // unit
    items = _typed(field, values, tf.reduce_sum(lengths))
    return tf.RaggedTensor.from_row_lengths(items, lengths, validate=False)


def _optional(field: Field, parsed: Any, size: tuple[int, int] | None) -> tuple[Any, Any]:
    lengths = parsed.row_lengths()
    has = lengths > 0
    whole = tf.reduce_all(
        ~has | tf.equal(lengths, 1 if in_one_value(field) else value_count(field))
    )
    with tf.control_dependencies([tf.Assert(whole, [f"A value is not {field}."])]):
        items = _typed(
            field, tf.identity(parsed.values), tf.reduce_sum(tf.cast(has, tf.int32)), size
        )
    zero = tf.zeros(tf.concat([[1], tf.shape(items)[1:]], 0), items.dtype)
    picks = tf.cumsum(tf.cast(has, tf.int32)) * tf.cast(has, tf.int32)
    column = tf.gather(tf.concat([zero, items], 0), picks)
    return tf.ensure_shape(column, [None, *items.shape[1:]]), has


def _keys(serialized: Any) -> Any:
    """Return each record's keys. `parse_example` cannot tell an empty list from a missing one."""
    for message, name in (
        ("tensorflow.Example", "features"),
        ("tensorflow.Features", "feature"),
        ("tensorflow.Features.FeatureEntry", "key"),
    ):
        (serialized,) = tf.io.decode_proto(serialized, message, [name], [tf.string]).values
    return tf.strings.reduce_join(tf.strings.reduce_join(serialized, axis=3), axis=1)
