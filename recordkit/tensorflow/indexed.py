"""The indexed engine: NumPy gathers a block of batches, and the graph cuts it up."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import Array, Batch, Ragged, count_rows
from recordkit.errors import OptionError
from recordkit.loader.blocks import Block, Span
from recordkit.loader.callers import keras_is_looking
from recordkit.loader.cursor import Cursor, Iteration
from recordkit.loader.cut_rows import CutRows
from recordkit.loader.meter import current_watch, is_pinned
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.loader.read_ahead import Reader, reader_for
from recordkit.stages import stage
from recordkit.tensorflow.cutting import cut_ragged, plain, rebatched
from recordkit.tensorflow.specs import block_specs, column_specs

_BLOCKS_AT_ONCE = 3  # Two are being read while one waits to be taken.
_MOST_SIZES = 100_000  # The steps of an epoch that are worth listing.


class _Iterations:
    """The Python side of the graph. It tells each new iterator what to read, and reads it."""

    def __init__(self, pipeline: Pipeline, first: Span, pinned: bool) -> None:
        self._pipeline, self._cursor, self._pinned = pipeline, Cursor(first), pinned
        self._latest: Iteration | None = None
        self._specs, self._cut_rows = block_specs(pipeline), CutRows(pipeline.padding.widths)
        weakref.finalize(self, self._cut_rows.tell)  # Nothing says when an iterator is dropped.
        self._readers: dict[int, Reader] = {0: self._reader(None)}
        self._numbers = itertools.count(1)

    def _reader(self, until: int | None) -> Reader:
        reader = reader_for(self._pipeline, until)
        reader.at_once = _BLOCKS_AT_ONCE + 1
        return reader

    def streaming(self) -> Iterator[Array]:
        """Begin an iteration with a reader of its own, which stops when the iterator is dropped."""
        iteration = self.begin()
        number = iteration[4] = next(self._numbers)
        try:
            with self._reader(int(iteration[2]) or None) as self._readers[number]:
                yield iteration
        finally:
            del self._readers[number]

    def begin(self) -> Array:
        """Return an iteration's span, whether it can move the cursor, its reader and its blocks."""
        pipeline, cursor, span = self._pipeline, self._cursor, self._cursor.next
        count, moves = (
            pipeline.plan.block_count(span),
            not (self._pinned or is_pinned() or keras_is_looking()),
        )
        if moves:
            if self._latest and self._latest.is_look:
                cursor.count_look()
            self._latest = cursor.begin(pipeline.plan)
            if count in (0, 1):  # There will be no second batch to ask for.
                cursor.enter(self._latest, (span.until or 0) - 1)
        return np.array([*span[:2], span.until or 0, moves, 0, 2**62 if count is None else count])

    def enter(self, iteration: Array, epoch: Array) -> Array:
        """Note that a consumer has reached an epoch. Return how many of its blocks are to come."""
        first, position, _, moves, _, _ = iteration.tolist()
        if moves and self._latest:
            self._cursor.enter(self._latest, int(epoch))
        so_far = self._pipeline.plan.block_count(Span(first, position, int(epoch) + 1)) or 0
        before = (
            self._pipeline.plan.block_count(Span(first, position, int(epoch)))
            if epoch > first
            else 1
        )
        return np.array(so_far - (before or 0))

    def start_block(self, iteration: Array, number: Array) -> list[Array]:
        """Return the blocks that were left over, and then what was read."""
        epoch, position, until, _, reader, _ = iteration.tolist()
        part = self._readers[reader].read(
            self._pipeline.plan.block(Span(epoch, position, until or None), int(number))
        )
        return [np.array(part.rest, np.int64).reshape(-1, 4), *self._arrays(part)]

    def whole_block(self, iteration: Array, block: Array) -> list[Array]:
        return self._arrays(
            self._readers[int(iteration[4])].read(Block(*block.tolist()), whole=True)
        )

    def _arrays(self, part: Part) -> list[Array]:
        """Return the rows in each of the block's batches, and then its columns."""
        # The graph would unpack into fresh memory, and spend most of its time on page faults.
        with stage("finish", part.spent):
            columns = self._pipeline.widened(part)
        if watch := current_watch():
            watch.meter(self._pipeline).add(part)
        self._pipeline.count_cut(part, self._cut_rows)
        if self._pipeline.transformer.has_steps:
            _check_as_promised(columns, self._specs)
        arrays = [np.array([count_rows(columns) // part.block.steps])]
        for name in sorted(columns):
            column = columns[name]
            arrays += [column.values, column.offsets] if isinstance(column, Ragged) else [column]
        return arrays


def _check_as_promised(columns: Batch, specs: dict[str, Any]) -> None:
    """TensorFlow would trust a static shape that is wrong."""
    for name in columns.keys() | specs.keys():
        column, spec = columns.get(name), specs.get(name)
        values = column.values[None] if isinstance(column, Ragged) else column
        fits = values is not None and spec is not None and tf.as_dtype(values.dtype) == spec.dtype
        if not (fits and spec.shape[1:].is_compatible_with(values.shape[1:])):  # type: ignore[union-attr]
            raise OptionError(
                f"The transform gives {name!r} another type or shape than it did in the first record, "
                f"which had {spec}. TensorFlow needs the same for all."
            )


def indexed_batches(
    pipeline: Pipeline, first: Span, pinned: bool, select: Callable[[Batch], Any]
) -> Any:
    """Return a dataset whose first iteration is `first`. Unless `pinned`, later ones go on.

    `select` makes an element of a dict of columns, whatever their number of rows.
    """
    options = pipeline.options
    specs, iterations = block_specs(pipeline), _Iterations(pipeline, first, pinned)
    delivered = column_specs(pipeline)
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
        outputs = [tf.int64] * 2 + dtypes
        rest, *read = tf.numpy_function(iterations.start_block, [iteration, number], outputs)
        return tf.ensure_shape(rest, [None, 4]), *as_block(*read)

    def handed_over(read: Any, iteration: Any) -> Any:
        """Tell Python when the consumer, not the reading, gets past the first block into an epoch."""
        enter = plain(
            lambda epoch: tf.data.Dataset.range(
                tf.numpy_function(iterations.enter, [iteration, epoch], tf.int64)
            )
        )
        epochs = tf.data.Dataset.range(
            iteration[0], tf.where(iteration[2] > 0, iteration[2], np.int64(2**62))
        )
        marks = tf.data.Dataset.range(1).concatenate(epochs.flat_map(enter))
        # A function that only passes its arguments on costs nothing.
        return tf.data.Dataset.zip(marks, read).map(plain(lambda _, block: block))

    def cut(size: Any, block: Batch) -> Any:
        if ragged:
            return cut_ragged(block, size[0], delivered, select)
        return cut_evenly(tf.data.Dataset.from_tensors(select(block)), size)

    def cut_evenly(blocks: Any, sizes: Any) -> Any:
        keep = options.remainder == "keep"
        return rebatched(
            blocks, sizes if keep else [options.batch_size], None if keep else options.batch_size
        )

    def one_iteration(iteration: Any) -> Any:
        schedule = pipeline.plan.schedule()

        def read_now(block: Any) -> tuple[Any, Batch]:
            outputs = [tf.int64, *dtypes]
            return as_block(*tf.numpy_function(iterations.whole_block, [iteration, block], outputs))

        def with_the_rest(rest: Any, *start: Any) -> Any:
            later = tf.data.Dataset.from_tensor_slices(rest).map(plain(read_now))
            return tf.data.Dataset.from_tensors(start).concatenate(later)

        def read(finish: Callable[..., Any]) -> Any:
            block = plain(lambda number: finish(*read_ahead(iteration, number)))
            blocks = tf.data.Dataset.range(iteration[-1]).map(block, _BLOCKS_AT_ONCE, True)
            return handed_over(blocks, iteration)

        if not pipeline.view.store.even:
            return read(lambda *block: block).flat_map(plain(with_the_rest)).flat_map(plain(cut))
        unlisted = options.remainder == "keep" and (first.position or schedule.steps > _MOST_SIZES)
        if ragged or unlisted:
            return read(lambda _, *block: block).flat_map(plain(cut))
        # A dataset for each block costs as much as reading it, so one `rebatch` serves where it can.
        last = [
            schedule.positions(pipeline.order, step).size
            for step in range(schedule.full_steps, schedule.steps)
        ]
        sizes = np.array([options.batch_size] * min(schedule.full_steps, _MOST_SIZES) + last)
        return cut_evenly(read(lambda *block: select(block[-1])), sizes)

    # Inside a function, tf.data makes no map parallel, which would pull the marks too soon.
    if pipeline.streams:
        begun = tf.data.Dataset.from_generator(
            iterations.streaming, output_signature=tf.TensorSpec([6], tf.int64)
        )
        return begun.flat_map(plain(one_iteration))
    return tf.data.Dataset.range(1).flat_map(
        plain(lambda _: one_iteration(tf.numpy_function(iterations.begin, [], tf.int64)))
    )
