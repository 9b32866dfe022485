"""The indexed engine: NumPy gathers a block of batches, and the graph cuts it up."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Array, Batch, count_rows, presence
from recordkit.read.feed import Feed, Tour
from recordkit.read.pictures import delivered_shape
from recordkit.schema import array_dtype, is_list, value_bytes

_MOST_SIZES = 100_000  # The steps of an epoch that are worth listing.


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
        dtype = np.dtype("f4") if name in feed.as_float else dtype
        if is_list(field):
            specs[name] = tf.RaggedTensorSpec([size, *shape], tf.as_dtype(dtype), 1)
        else:
            specs[name] = tf.TensorSpec([size, *shape], tf.as_dtype(dtype))
        if field.optional:
            specs[presence(name)] = tf.TensorSpec([size], tf.bool)
    return specs | ({MASK: tf.TensorSpec([size], tf.bool)} if feed.remainder == "pad" else {})


def indexed_batches(feed: Feed, first: Tour, select: Callable[[Batch], Any]) -> Any:
    """Return a dataset whose first iteration is `first`, and whose later ones go on from there.

    `select` makes an element of a dict of columns, whatever their number of rows.
    """
    specs = column_specs(feed)
    ragged = {name for name, spec in specs.items() if isinstance(spec, tf.RaggedTensorSpec)}
    iterations = itertools.count()

    def tour(iteration: int) -> Tour:
        done = first.until or first.epoch + 1
        return feed.tour(done + (iteration - 1) * (feed.epochs or 1)) if iteration else first

    def begin() -> Array:
        iteration = next(iterations)
        count = feed.block_count(tour(iteration))
        return np.array([iteration, 2**62 if count is None else count])

    def read(iteration: Array, number: Array) -> list[Array]:
        """Return the rows in each of the block's batches, and then its columns."""
        block = feed.block(tour(int(iteration)), int(number))
        # The graph would unpack into fresh memory, and spend most of its time on page faults.
        columns = feed.widened(feed.read(block))
        arrays = [np.array([count_rows(columns) // block.steps])]
        for name in specs:
            column = columns[name]
            arrays += [column.values, column.offsets] if name in ragged else [column]
        return arrays

    def read_block(iteration: Any, number: Any) -> tuple[Any, Batch]:
        dtypes = [t for n, s in specs.items() for t in [s.dtype] + [tf.int64] * (n in ragged)]
        size, *rest = tf.numpy_function(read, [iteration, number], [tf.int64, *dtypes])
        tensors, block = iter(rest), {}
        for name, spec in specs.items():
            values = block[name] = next(tensors)
            values.set_shape([None, *spec.shape[1 + (name in ragged) :]])
            if name in ragged:
                splits = tf.ensure_shape(next(tensors), [None])
                block[name] = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        return tf.ensure_shape(size, [1]), block

    def cut(size: Any, block: Batch) -> Any:
        if ragged:
            starts = tf.data.Dataset.range(0, block[min(ragged)].nrows(), size[0])
            return starts.map(plain(lambda at: select(_rows(block, specs, at, at + size[0]))))
        return cut_evenly(tf.data.Dataset.from_tensors(select(block)), size)

    def cut_evenly(blocks: Any, sizes: Any) -> Any:
        # Unlike `unbatch`, this hands out slices with no copy; unlike `map`, it runs no function.
        keep = feed.remainder == "keep"
        return blocks.rebatch(sizes) if keep else blocks.rebatch(feed.batch_size, True)

    def blocks(_: Any) -> Any:
        iteration, count = tf.unstack(tf.numpy_function(begin, [], tf.int64), 2)
        same = tf.data.Dataset.from_tensors(iteration).repeat()
        return tf.data.Dataset.zip(same, tf.data.Dataset.range(count))

    numbers = tf.data.Dataset.range(1).flat_map(plain(blocks))
    schedule = feed.schedule()
    if ragged or (feed.remainder == "keep" and (first.position or schedule.steps > _MOST_SIZES)):
        return numbers.map(plain(read_block), 2, True).flat_map(plain(cut))
    # A dataset for each block costs as much as reading it, so one `rebatch` serves where it can.
    last = [schedule.positions(step).size for step in range(schedule.full_steps, schedule.steps)]
    sizes = np.array([feed.batch_size] * min(schedule.full_steps, _MOST_SIZES) + last)
    selected = numbers.map(plain(lambda *at: select(read_block(*at)[1])), 2, True)
    return cut_evenly(selected, tf.identity(sizes))


def _rows(block: Batch, specs: dict[str, Any], start: Any, stop: Any) -> Batch:
    return {name: shaped(block[name][start:stop], spec) for name, spec in specs.items()}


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
