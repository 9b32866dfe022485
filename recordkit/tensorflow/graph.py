"""The graph engine: stock TensorFlow ops only, so the pipeline can run where recordkit is not."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from recordkit.columns import MASK, Batch
from recordkit.kinds import kind_of
from recordkit.loader.pipeline import Pipeline
from recordkit.schema import fixed_shape
from recordkit.tensorflow.bits import unpacker
from recordkit.tensorflow.cutting import plain, shaped
from recordkit.tensorflow.padding import as_lists, padder
from recordkit.tensorflow.parsing import parser
from recordkit.tensorflow.slicing import as_rows, has_offsets, sliced
from recordkit.tensorflow.specs import column_specs
from recordkit.tensorflow.stretches import Stretch, by_stretch, shard_files
from recordkit.tensorflow.watching import checked, watched_runs
from recordkit.threads import usable_cores

SHUFFLE_BYTES = 128_000_000
SHUFFLE_RECORDS = 16_384
_READ_BUFFER = 1 << 18
# Each iterator costs about a microsecond an element, so small records travel in runs.
_SMALL_RECORD, _RUN = 2048, 1024
_CHECKED_BYTES = 4_000_000  # Of larger records, between two looks at their file.
_OPEN_SHARDS = 8
_ROOMS_IN_STRETCH = 4
_WAITING_BYTES = 24_000_000
_PARSED_BYTES = 2_000_000
_UNBUFFERED_FROM = 32_000  # Bytes in a record. A buffer would only copy it once more.


def graph_batches(pipeline: Pipeline, select: Callable[[Batch], Any]) -> Any:
    """Return batches from TFRecordDataset, a shuffle buffer and one parse for each batch.

    Each rank reads one part of the split, the same in every epoch.
    """
    options = pipeline.options
    size, extra = divmod(len(pipeline.split), options.world_size)
    start = options.rank * size + min(options.rank, extra)
    count = size + (options.rank < extra)
    specs, schema = column_specs(pipeline), pipeline.schema
    steps, batch_size = pipeline.plan.schedule().steps, options.batch_size
    ragged = any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs.values())
    even = steps == (
        count // batch_size if options.remainder == "drop" else -(-count // batch_size)
    )
    # A call of the parser costs as much as hundreds of small records, so batches share one.
    together = pipeline.steps_in(_PARSED_BYTES)
    if ragged or pipeline.padding or options.remainder == "pad" or not even:
        together = 1
    # Each move of a serialized record allocates a string. Columns move in bulk, so parse first.
    shards = pipeline.view.store
    early = (
        together > 1
        and shards.layout.fixed
        and shards.mean_record_bytes < _SMALL_RECORD
        and not options.image_size
    )
    parse, to_columns = _parsing(pipeline)
    room = max(2, min(SHUFFLE_BYTES // shards.mean_record_bytes, SHUFFLE_RECORDS, count))
    empty = tf.data.Dataset.from_tensors(tf.constant([], tf.string))

    def read(stretch: Stretch) -> Any:
        batches = _batches(pipeline, stretch, room, together * batch_size, parse if early else None)
        if together == 1 and options.remainder == "drop":
            return batches.take(tf.maximum(steps - stretch.step, 0))
        if even:
            return batches
        # Another rank has one record more, and so one step more: add a batch, or part the last.
        if options.remainder == "pad":
            return batches.concatenate(empty.take(tf.cast(stretch.is_last, tf.int64)))
        return batches.enumerate(stretch.step).flat_map(_parting(steps - 2))

    if count:
        files = shard_files(pipeline, start, count)
        # A stretch has a cost of its own, and drains the shuffle buffer. So it fills that often.
        enough = -(-_ROOMS_IN_STRETCH * room * len(files.path) // count)
        least = _OPEN_SHARDS if options.shuffle else 1
        batches = by_stretch(pipeline, files, max(least, enough), together * batch_size, read)
    else:
        batches = empty.take(steps).repeat(options.epochs)

    unpackers = {
        name: unpacker(fixed_shape(schema[name]))
        for name in pipeline.names
        if kind_of(schema[name]).stays_packed and options.unpack
    }

    pad = padder(pipeline)

    def finish(serialized: Any) -> Any:
        batch = as_lists(pipeline, to_columns(serialized if early else parse(serialized)))
        batch |= {name: unpack(batch[name]) for name, unpack in unpackers.items()}
        batch |= {name: tf.cast(batch[name], tf.float32) for name in options.as_float}
        if options.remainder == "pad":
            batch[MASK] = tf.ones_like(serialized, tf.bool)
            batch = {name: _padded(column, batch_size) for name, column in batch.items()}
        batch = pad(batch)
        if together > 1:
            return select({name: batch[name] for name in specs})
        return select({name: shaped(batch[name], spec) for name, spec in specs.items()})

    def cut(*block: Any) -> Any:
        whole = tf.data.Dataset.from_tensors(block[0] if len(block) == 1 else block)
        return whole.rebatch(batch_size, options.remainder == "drop")

    # Reading goes on, into the next epoch too, while what is waiting is parsed.
    waiting = _WAITING_BYTES // (together * batch_size * shards.mean_record_bytes)
    batches = batches.prefetch(max(1, min(waiting, 64)))
    parsed = batches.map(plain(finish), tf.data.AUTOTUNE, True).prefetch(2)
    return parsed.flat_map(plain(cut)) if together > 1 else parsed


def _parsing(pipeline: Pipeline) -> tuple[Callable[[Any], Any], Callable[[Any], Batch]]:
    """Return the two steps from serialized records to columns, with bits still packed."""
    layout, names, size = pipeline.view.store.layout, pipeline.names, pipeline.options.image_size
    if has_offsets(layout, names) and not size:
        return partial(as_rows, layout), partial(sliced, layout, names)
    return parser(pipeline.schema, fields=names, unpack=False, image_size=size), dict


def _batches(
    pipeline: Pipeline,
    stretch: Stretch,
    room: int,
    size: int,
    parse: Callable[[Any], Any] | None,
) -> Any:
    """Return a stretch's records, `size` at a time: serialized, or as `parse` makes them."""
    store = pipeline.view.store
    small = store.mean_record_bytes < _SMALL_RECORD
    run = _RUN if small else max(1, _CHECKED_BYTES // store.mean_record_bytes)
    unbuffered = store.mean_record_bytes >= _UNBUFFERED_FROM and not store.compressed
    files = tf.data.Dataset.from_tensor_slices(stretch.files)
    read = plain(lambda file: watched_runs(file, run, 0 if unbuffered else _READ_BUFFER))
    # Not a part of `read`, since TensorFlow sets a function up anew for each shard.
    check = plain(lambda *run: parse(checked(*run)) if parse else checked(*run))
    if not pipeline.options.shuffle:
        runs = files.flat_map(read).map(check)
        return runs.rebatch(size) if small else runs.unbatch().batch(size)

    readers = min(_OPEN_SHARDS, usable_cores())
    runs = files.interleave(read, _OPEN_SHARDS, 1, readers, True).map(check)
    if not small:
        return _buffered(runs.unbatch(), room, stretch.seeds).batch(size)

    def shuffled(number: Any, window: Any) -> Any:
        rows = tf.range(tf.shape(tf.nest.flatten(window)[0])[0])
        order = tf.random.experimental.stateless_shuffle(rows, tf.stack([stretch.seeds[1], number]))
        return tf.nest.map_structure(lambda column: tf.gather(column, order), window)

    # Shuffle runs through a buffer of `room` records, and then the records in windows as large.
    windows = _buffered(runs, -(-room // _RUN), stretch.seeds).rebatch(room)
    return windows.enumerate().map(plain(shuffled)).rebatch(size)


def _buffered(elements: Any, room: int, seeds: Any) -> Any:
    """Shuffle through a buffer. Inside a function, `Dataset.shuffle` cannot be checkpointed."""
    variant = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(elements),
        buffer_size=room,
        seed=seeds[0],
        seed2=seeds[1],
        reshuffle_each_iteration=False,
        output_types=[spec.dtype for spec in tf.nest.flatten(elements.element_spec)],
        output_shapes=[spec.shape for spec in tf.nest.flatten(elements.element_spec)],
    )
    return tf.data.experimental.from_variant(variant, elements.element_spec)


def _parting(last: int) -> Any:
    def part(number: Any, batch: Any) -> Any:
        parted = tf.cast(tf.equal(number, last), tf.int64)
        edges = tf.stack([0, tf.size(batch, tf.int64) - parted, tf.size(batch, tf.int64)])
        return tf.data.Dataset.range(1 + parted).map(
            plain(lambda i: batch[edges[i] : edges[i + 1]])
        )

    return plain(part)


def _padded(column: Any, size: int) -> Any:
    if isinstance(column, tf.RaggedTensor):
        lengths = _padded(column.row_lengths(), size)
        return tf.RaggedTensor.from_row_lengths(column.values, lengths, validate=False)
    shape = tf.shape(column)
    zeros = tf.zeros(tf.concat([[size - shape[0]], shape[1:]], 0), column.dtype)
    return tf.concat([column, zeros], 0)
