"""The indexed engine: NumPy gathers a block of batches, and the graph cuts it up."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Array, Batch, presence
from recordkit.read.feed import Feed, Tour
from recordkit.read.pictures import delivered_shape
from recordkit.read.split import unpacked
from recordkit.schema import array_dtype, is_list, value_bytes


def column_specs(feed: Feed) -> dict[str, Any]:
    """Return the TensorSpec or RaggedTensorSpec of each column of a batch."""
    size = None if feed.remainder == "keep" else feed.batch_size
    specs = {}
    for name in feed.names:
        field = feed.split.schema[name]
        dtype, shape = array_dtype(field), delivered_shape(field, feed.size)
        if field.dtype == "bits":
            dtype, shape = (
                (np.dtype("f4"), shape) if feed.unpack else (dtype, (value_bytes(field),))
            )
        if is_list(field):
            specs[name] = tf.RaggedTensorSpec([size, *shape], tf.as_dtype(dtype), 1)
        else:
            specs[name] = tf.TensorSpec([size, *shape], tf.as_dtype(dtype))
        if field.optional:
            specs[presence(name)] = tf.TensorSpec([size], tf.bool)
    return specs | ({MASK: tf.TensorSpec([size], tf.bool)} if feed.remainder == "pad" else {})


def indexed_batches(feed: Feed, first: Tour) -> Any:
    """Return a dataset whose first iteration is `first`, and whose later ones go on from there."""
    specs = column_specs(feed)
    ragged = {name for name, spec in specs.items() if isinstance(spec, tf.RaggedTensorSpec)}
    stacked = feed.block_steps > 1
    iterations = itertools.count()

    def tour(iteration: int) -> Tour:
        done = first.until or first.epoch + 1
        return feed.tour(done + (iteration - 1) * (feed.epochs or 1)) if iteration else first

    def begin() -> Array:
        iteration = next(iterations)
        count = feed.block_count(tour(iteration))
        return np.array([iteration, 2**62 if count is None else count])

    def read(iteration: Array, number: Array) -> list[Array]:
        """Return the block's columns, with a leading axis of batches if there may be several."""
        block = feed.block(tour(int(iteration)), int(number))
        columns = feed.read(block)
        # The graph would unpack into fresh memory, and spend most of its time on page faults.
        columns = unpacked(feed.split.schema, columns) if feed.unpack else columns
        arrays = []
        for name in specs:
            column = columns[name]
            rows = column.lengths if name in ragged else column
            arrays.append(rows.reshape(block.steps, -1, *rows.shape[1:]) if stacked else rows)
            arrays += [column.values] if name in ragged else []
        return arrays

    def read_block(iteration: Any, number: Any) -> Batch:
        dtypes = [t for n, s in specs.items() for t in [tf.int64] * (n in ragged) + [s.dtype]]
        tensors, block = iter(tf.numpy_function(read, [iteration, number], dtypes)), {}
        for name, spec in specs.items():
            rows = block[name] = next(tensors)
            rows.set_shape([None] * stacked + list(spec.shape[: 1 if name in ragged else None]))
            if name in ragged:
                values = next(tensors)
                values.set_shape([None, *spec.shape[2:]])
                sizes = [tf.fill(tf.shape(rows)[:1], tf.shape(rows, tf.int64)[-1])] * stacked
                block[name] = tf.RaggedTensor.from_nested_row_lengths(
                    values, [*sizes, tf.reshape(rows, [-1])], validate=False
                )
        return block

    def blocks(_: Any) -> Any:
        iteration, count = tf.unstack(tf.numpy_function(begin, [], tf.int64), 2)
        same = tf.data.Dataset.from_tensors(iteration).repeat()
        return tf.data.Dataset.zip(same, tf.data.Dataset.range(count))

    numbers = tf.data.Dataset.range(1).flat_map(plain(blocks))
    batches = numbers.map(plain(read_block), 2, True)
    batches = batches.unbatch() if stacked else batches
    if ragged:
        return batches.map(plain(lambda batch: {n: shaped(batch[n], s) for n, s in specs.items()}))
    return batches


def plain(function: Any) -> Any:
    """Keep AutoGraph from reading and rewriting a function's source, which takes it a while."""
    return tf.autograph.experimental.do_not_convert(function)


def shaped(column: Any, spec: Any) -> Any:
    """Return the column with the static shape of its spec."""
    if isinstance(column, tf.RaggedTensor):
        size = spec.shape[0]
        splits = tf.ensure_shape(column.row_splits, [size and size + 1])
        values = tf.ensure_shape(column.values, [None, *spec.shape[2:]])
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    column.set_shape(spec.shape)
    return column
