"""Columns cut straight out of records in the fixed layout, where each value has one offset.

`parse_example` allocates a string for each value, and wakes threads for each batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import Batch
from recordkit.format import framing
from recordkit.format.layout import Layout, varint_width
from recordkit.kinds import kind_of
from recordkit.schema import Field, fixed_shape
from recordkit.tensorflow.bits import unpack_bits


def has_offsets(layout: Layout, names: Sequence[str]) -> bool:
    return layout.fixed and all(name in layout.slots.fields for name in names)


def as_rows(layout: Layout, serialized: Any) -> Any:
    """Return the records as rows of bytes."""
    size = layout.frame_size - framing.HEADER - framing.FOOTER
    # An explicit count, since -1 would turn records of the wrong size into extra rows.
    return tf.reshape(tf.io.decode_raw(serialized, tf.uint8), [tf.size(serialized), size])


def sliced(layout: Layout, names: Sequence[str], rows: Any) -> Batch:
    """Return what `parser` would with `unpack=False`."""
    batch = {}
    for name in names:
        place = layout.slots.places[name]
        first = layout.slots_start - framing.HEADER + place.start
        stored = tf.slice(rows, [0, first], [-1, place.stop - place.start])
        batch[name] = _column(layout.slots.fields[name], stored)
    return batch


def _column(field: Field, stored: Any) -> Any:
    """Return rows of a value's bytes in the field's dtype and shape, with bits still packed."""
    shape = fixed_shape(field)
    if field.encoding == "packed":
        return stored if kind_of(field).stays_packed else unpack_bits(stored, shape) > 0
    count, dtype = tf.shape(stored)[0], tf.as_dtype(field.dtype)
    if field.encoding == "int64_list":  # Varints of one width, with seven bits in each byte.
        width = varint_width(field)
        digits = tf.cast(tf.reshape(stored, [count, *shape, width]), tf.int64)
        digits = tf.bitwise.left_shift(tf.bitwise.bitwise_and(digits, 127), 7 * np.arange(width))
        return tf.cast(tf.reduce_sum(digits, -1), dtype)
    if dtype.size > 1:
        return tf.bitcast(tf.reshape(stored, [count, *shape, dtype.size]), dtype)
    return tf.cast(tf.reshape(stored, [count, *shape]), dtype)
