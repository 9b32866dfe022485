"""The indexed engine: NumPy gathers a block of batches, and the graph cuts it up."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Array, Batch, Ragged, count_rows, presence
from recordkit.read.callers import keras_is_looking
from recordkit.read.cursor import Cursor, Iteration
from recordkit.read.feed import Block, Feed, Part, Tour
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


class _Iterations:
    """The Python side of the graph. It tells each new iterator what to read, and reads it."""

    def __init__(self, feed: Feed, first: Tour, pinned: bool) -> None:
        self._feed, self._cursor, self._pinned = feed, Cursor(first), pinned
        self._latest: Iteration | None = None

    def begin(self) -> Array:
        """Return an iteration's tour, whether it can move the cursor, and its number of blocks."""
        feed, cursor, tour = self._feed, self._cursor, self._cursor.next
        count, moves = feed.block_count(tour), not (self._pinned or keras_is_looking())
        if moves:
            if self._latest and self._latest.is_look:
                cursor.count_look()
            self._latest = cursor.begin(feed)
            if count in (0, 1):  # There will be no second batch to ask for.
                cursor.enter(self._latest, (tour.until or 0) - 1)
        return np.array([*tour[:2], tour.until or 0, moves, 2**62 if count is None else count])

    def enter(self, epoch: Array) -> Array:
        assert self._latest
        self._cursor.enter(self._latest, int(epoch))
        return epoch

    def start_block(self, iteration: Array, number: Array) -> list[Array]:
        """Return the epoch that a block uses up or -1, the blocks left over, and what was read."""
        epoch, position, until, moves, _ = iteration.tolist()
        block = self._feed.block(Tour(epoch, position, until or None), int(number))
        enters = moves and (number == 1 or (number and not block.step))
        part = self._feed.read(block)
        rest = np.array(part.rest, np.int64).reshape(-1, len(block))
        return [np.array(block.epoch if enters else -1), rest, *self._arrays(part)]

    def whole_block(self, block: Array) -> list[Array]:
        return self._arrays(self._feed.read(Block(*block.tolist()), whole=True))

    def _arrays(self, part: Part) -> list[Array]:
        """Return the rows in each of the block's batches, and then its columns."""
        # The graph would unpack into fresh memory, and spend most of its time on page faults.
        columns = self._feed.widened(part.columns)
        arrays = [np.array([count_rows(columns) // part.block.steps])]
        for name in sorted(columns):
            column = columns[name]
            arrays += [column.values, column.offsets] if isinstance(column, Ragged) else [column]
        return arrays


def indexed_batches(feed: Feed, first: Tour, pinned: bool, select: Callable[[Batch], Any]) -> Any:
    """Return a dataset whose first iteration is `first`. Unless `pinned`, later ones go on.

    `select` makes an element of a dict of columns, whatever their number of rows.
    """
    specs, iterations = column_specs(feed), _Iterations(feed, first, pinned)
    ragged = {name for name, spec in specs.items() if isinstance(spec, tf.RaggedTensorSpec)}
    dtypes = [t for n in sorted(specs) for t in [specs[n].dtype] + [tf.int64] * (n in ragged)]

    def as_block(size: Any, *arrays: Any) -> tuple[Any, Batch]:
        tensors, block = iter(arrays), {}
        for name, spec in sorted(specs.items()):
            values = block[name] = next(tensors)
            values.set_shape([None, *spec.shape[1 + (name in ragged) :]])
            if name in ragged:
                splits = tf.ensure_shape(next(tensors), [None])
                block[name] = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
        return tf.ensure_shape(size, [1]), {name: block[name] for name in specs}

    def read_ahead(iteration: Any, number: Any) -> Any:
        outputs = [tf.int64] * 3 + dtypes
        epoch, rest, *read = tf.numpy_function(iterations.start_block, [iteration, number], outputs)
        return tf.ensure_shape(epoch, []), tf.ensure_shape(rest, [None, 4]), *as_block(*read)

    def hand_over(epoch: Any, *block: Any) -> Any:
        """This runs when the consumer asks for a block, however far the reading has got."""
        tf.cond(
            epoch >= 0,
            lambda: tf.numpy_function(iterations.enter, [epoch], tf.int64),
            lambda: epoch,
        )
        return block

    def cut(size: Any, block: Batch) -> Any:
        if ragged:
            starts = tf.data.Dataset.range(0, block[min(ragged)].nrows(), size[0])
            return starts.map(plain(lambda at: select(_rows(block, specs, at, at + size[0]))))
        return cut_evenly(tf.data.Dataset.from_tensors(select(block)), size)

    def cut_evenly(blocks: Any, sizes: Any) -> Any:
        # Unlike `unbatch`, this hands out slices with no copy; unlike `map`, it runs no function.
        keep = feed.remainder == "keep"
        return blocks.rebatch(sizes) if keep else blocks.rebatch(feed.batch_size, True)

    def read_now(block: Any) -> tuple[Any, Batch]:
        return as_block(*tf.numpy_function(iterations.whole_block, [block], [tf.int64, *dtypes]))

    def with_the_rest(*read: Any) -> Any:
        rest, *start = hand_over(*read)
        begun = tf.data.Dataset.from_tensors(tuple(start))
        return begun.concatenate(tf.data.Dataset.from_tensor_slices(rest).map(plain(read_now)))

    def one_iteration(_: Any) -> Any:
        iteration, schedule = tf.numpy_function(iterations.begin, [], tf.int64), feed.schedule()
        numbers = tf.data.Dataset.range(iteration[-1])
        read = numbers.map(plain(lambda number: read_ahead(iteration, number)), 2, True)
        if not feed.split._shards.even:
            return read.flat_map(plain(with_the_rest)).flat_map(plain(cut))
        unlisted = feed.remainder == "keep" and (first.position or schedule.steps > _MOST_SIZES)
        if ragged or unlisted:
            return read.flat_map(plain(lambda *block: cut(*hand_over(*block)[1:])))
        # A dataset for each block costs as much as reading it, so one `rebatch` serves where it can.
        last = [
            schedule.positions(step).size for step in range(schedule.full_steps, schedule.steps)
        ]
        sizes = np.array([feed.batch_size] * min(schedule.full_steps, _MOST_SIZES) + last)
        selected = read.map(plain(lambda *block: select(hand_over(*block)[-1])))
        return cut_evenly(selected, tf.identity(sizes))

    # Inside a function, tf.data makes no map parallel, which would run `hand_over` too soon.
    return tf.data.Dataset.range(1).flat_map(plain(one_iteration))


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
