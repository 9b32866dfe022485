"""The graph engine: stock TensorFlow ops only, so the pipeline can run where recordkit is not."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Batch
from recordkit.dataset.shard import REMEDY
from recordkit.dataset.split import view_of
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.loader.pipeline import Pipeline
from recordkit.permutation import Permutation
from recordkit.schema import fixed_shape
from recordkit.storage.paths import reading
from recordkit.tensorflow.bits import unpack_bits
from recordkit.tensorflow.indexed import column_specs, plain, shaped
from recordkit.tensorflow.parsing import parser
from recordkit.threads import usable_cores

SHUFFLE_BYTES = 128_000_000
SHUFFLE_RECORDS = 16_384
_READ_BUFFER = 1 << 18
# Each iterator costs about a microsecond an element, so small records travel in runs.
_SMALL_RECORD, _RUN = 2048, 512
_CHECKED_BYTES = 2_000_000  # Of larger records, between two looks at their file.
_WATCHED_BYTES = 4096, 256_000  # At the start of a file: its first record, within these bounds.
_OPEN_SHARDS = 8
_WAITING_BYTES = 24_000_000
_PARSED_BYTES = 2_000_000
_UNBUFFERED_FROM = 32_000  # Bytes in a record. A buffer would only copy it once more.


def graph_batches(pipeline: Pipeline, select: Callable[[Batch], Any]) -> Any:
    """Return batches from TFRecordDataset, a shuffle buffer and one parse for each batch.

    Each rank reads one stretch of the split, the same in every epoch.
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
    if ragged or options.remainder == "pad" or not even:
        together = 1
    # Each move of a serialized record allocates a string. Columns move in bulk, so parse first.
    shards = pipeline.view.store
    early = (
        together > 1
        and shards.layout.fixed
        and shards.mean_record_bytes < _SMALL_RECORD
        and not options.image_size
    )
    packed = parser(schema, fields=pipeline.names, unpack=False) if early else None
    batches = _records(pipeline, start, count, together * batch_size, packed)
    if together == 1 and options.remainder == "drop":
        batches = batches.take(steps)
    elif not even and options.remainder == "pad":
        batches = batches.concatenate(tf.data.Dataset.from_tensors(tf.constant([], tf.string)))
    elif not even:  # Another rank has one record more, and so one step more: part the last batch.
        batches = batches.enumerate().flat_map(_parting(steps - 2))

    parse = parser(
        schema, fields=pipeline.names, unpack=options.unpack, image_size=options.image_size
    )
    bits = [
        name for name in pipeline.names if kind_of(schema[name]).stays_packed and options.unpack
    ]

    def unpacked(batch: Batch) -> Batch:
        return batch | {name: unpack_bits(batch[name], fixed_shape(schema[name])) for name in bits}

    def finish(serialized: Any) -> Any:
        batch = unpacked(serialized) if early else parse(serialized)
        batch |= {name: tf.cast(batch[name], tf.float32) for name in options.as_float}
        if options.remainder == "pad":
            batch[MASK] = tf.ones_like(serialized, tf.bool)
            batch = {name: _padded(column, batch_size) for name, column in batch.items()}
        if together > 1:
            return select({name: batch[name] for name in specs})
        return select({name: shaped(batch[name], spec) for name, spec in specs.items()})

    def cut(*block: Any) -> Any:
        whole = tf.data.Dataset.from_tensors(block[0] if len(block) == 1 else block)
        return whole.rebatch(batch_size, options.remainder == "drop")

    # Reading goes on, into the next epoch too, while what is waiting is parsed.
    waiting = _WAITING_BYTES // (together * batch_size * shards.mean_record_bytes)
    batches = batches.repeat(options.epochs).prefetch(max(1, min(waiting, 64)))
    parsed = batches.map(plain(finish), tf.data.AUTOTUNE, True).prefetch(2)
    return parsed.flat_map(plain(cut)) if together > 1 else parsed


def _records(
    pipeline: Pipeline, start: int, count: int, size: int, parse: Callable[[Any], Batch] | None
) -> Any:
    """Return this rank's records, `size` at a time: serialized, or with `parse` as columns."""
    options = pipeline.options
    mine = view_of(pipeline.split[start : start + count])
    if not count:
        return tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string)).batch(size)
    if not mine.span or mine.span.step != 1:
        raise OptionError(
            "The graph engine cannot read a view, or a slice with a step. Use engine='indexed'."
        )
    span, shard_set = mine.shard_numbers, mine.store
    shards, starts = shard_set.shards[span], shard_set.starts[span]
    for shard in shards:
        shard.check()
    sizes = np.array([shard.info.records for shard in shards])
    skips = np.maximum(mine.span.start - starts, 0)
    watched = int(np.clip(shard_set.mean_record_bytes, *_WATCHED_BYTES))
    files = tf.data.Dataset.from_tensor_slices(
        (
            [os.fsencode(str(shard.path)) for shard in shards],
            [(shard.info.compression or "").upper() for shard in shards],
            skips,
            np.minimum(mine.span.stop - starts, sizes) - skips,
            np.array([shard.info.bytes for shard in shards]),
            np.array([_start_hash(str(shard.path), watched) for shard in shards]),
        )
    )

    small = shard_set.mean_record_bytes < _SMALL_RECORD
    unbuffered = shard_set.mean_record_bytes >= _UNBUFFERED_FROM and not shard_set.compressed

    run = _RUN if small else max(1, _CHECKED_BYTES // shard_set.mean_record_bytes)

    def read(path: Any, compression: Any, skip: Any, take: Any, size: Any, start: Any) -> Any:
        records = tf.data.TFRecordDataset(path, compression, 0 if unbuffered else _READ_BUFFER)
        records = records if count == sizes.sum() else records.skip(skip).take(take)
        lengths = tf.minimum(tf.range(take, 0, -run), run)
        starts, file = _starts(path, size, watched), (path, start)
        if small:  # Checked outside, since TensorFlow sets a function up anew for each shard.
            return _runs(records.batch(run), tf.constant([], tf.string), lengths, starts, file)
        # A window holds its records without copying them.
        windows = records.window(run)
        return _runs(
            windows,
            tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string)),
            lengths,
            starts,
            file,
        ).flat_map(plain(_checked_window))

    def checked(stream: Any) -> Any:
        parsed = parse or (lambda records: records)
        return stream.map(plain(lambda *run: parsed(_checked(*run)))) if small else stream

    if not options.shuffle:
        stream = checked(files.flat_map(plain(read)))
    else:
        # Neighbouring seeds and ranks must not share orders, so the seed goes through a hash.
        seed = (
            int(Permutation(2**20, "graph", options.seed, options.rank).apply(np.array([0]))[0]) + 1
        )
        files, open_shards = files.shuffle(len(shards), seed), min(len(shards), _OPEN_SHARDS)
        readers = min(open_shards, usable_cores())
        stream = checked(files.interleave(plain(read), open_shards, 1, readers, True))
        room = max(2, min(SHUFFLE_BYTES // shard_set.mean_record_bytes, SHUFFLE_RECORDS, count))
        stream = _mixed(stream, room, seed + 2**20) if small else stream.shuffle(room, seed + 2**20)
    return stream.rebatch(size) if small else stream.batch(size)


def _mixed(runs: Any, room: int, seed: int) -> Any:
    """Shuffle runs through a buffer of `room` records, and then the records in windows as large."""
    windows = runs.shuffle(-(-room // _RUN), seed).rebatch(room)
    keys = tf.data.Dataset.random(seed + 1, rerandomize_each_iteration=True).batch(2)

    def shuffled(window: Any, key: Any) -> Any:
        rows = tf.range(tf.shape(tf.nest.flatten(window)[0])[0])
        order = tf.random.experimental.stateless_shuffle(rows, key)
        return tf.nest.map_structure(lambda column: tf.gather(column, order), window)

    return tf.data.Dataset.zip(windows, keys).map(plain(shuffled))


def _hashed(content: Any) -> Any:
    return tf.strings.to_hash_bucket_fast(content, 2**62)


def _start_hash(path: str, count: int) -> int:
    with reading(path), open(path, "rb") as file, tf.init_scope():
        return int(_hashed(file.read(count)))


def _starts(path: Any, size: Any, count: int) -> Any:
    """Return a file's first bytes, read anew each time; or none, once its size has changed.

    Its last bytes would tell more, but no stock op reaches those without reading all before them.
    """
    one, length = tf.data.Dataset.from_tensors, tf.minimum(size, count)
    start = tf.data.FixedLengthRecordDataset(path, length, 0, size - length, length)
    # A file of the wrong size fails each time that it is asked, so ask once and let that pass.
    once = tf.data.Dataset.zip(start, one(True)).ignore_errors()
    return once.repeat().concatenate(one(("", False)).repeat())


def _runs(runs: Any, empty: Any, lengths: Any, starts: Any, file: tuple[Any, Any]) -> Any:
    """Put beside each run the length that it should have, and how its file starts by then.

    TensorFlow ends a file that is cut at a record's edge with no error, and reads on in one that
    was copied over. The result ends after `lengths` even if reading fails, as `ignore_errors` needs.
    """
    one, expected = tf.data.Dataset.from_tensors, tf.data.Dataset.from_tensor_slices(lengths)
    endless = runs.concatenate(one(empty).repeat())
    return tf.data.Dataset.zip(endless, expected, starts, one(file).repeat())


def _checked(records: Any, *facts: Any) -> Any:
    with tf.control_dependencies([_check(tf.size(records, tf.int64), *facts)]):
        return tf.identity(records)


def _checked_window(records: Any, length: Any, *facts: Any) -> Any:
    with tf.control_dependencies([_check(records.cardinality(), length, *facts)]):
        return records.take(tf.identity(length))


def _check(found: Any, length: Any, start: Any, file: tuple[Any, Any]) -> Any:
    path, as_opened = file
    reason = f": the shard ends early, or changed after it was opened. {REMEDY}"
    intact = (found == length) & (_hashed(start[0]) == as_opened)
    return tf.Assert(intact, [tf.strings.join(["DamagedDatasetError: ", path, reason])])


def _parting(last: int) -> Any:
    def part(number: Any, batch: Any) -> Any:
        parted = tf.cast(number == last, tf.int64)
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
