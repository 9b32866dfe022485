"""The graph engine: stock TensorFlow ops only, so the pipeline can run where recordkit is not."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Batch
from recordkit.errors import OptionError
from recordkit.order import Permutation
from recordkit.read.feed import Feed
from recordkit.tensorflow.indexed import column_specs, plain, shaped
from recordkit.tensorflow.parsing import parser

SHUFFLE_BYTES = 128_000_000
SHUFFLE_RECORDS = 16_384
_READ_BUFFER = 1 << 20
_OPEN_SHARDS = 8


def graph_batches(feed: Feed) -> Any:
    """Return batches from TFRecordDataset, a shuffle buffer and one parse for each batch.

    Each rank reads one stretch of the split, the same in every epoch.
    """
    size, extra = divmod(len(feed.split), feed.world_size)
    start = feed.rank * size + min(feed.rank, extra)
    count = size + (feed.rank < extra)
    records = _records(feed, start, count)
    steps, batch_size = feed.schedule().steps, feed.batch_size
    if feed.remainder == "drop":
        batches = records.batch(batch_size, drop_remainder=True).take(steps)
    elif count > (steps - 1) * batch_size:
        batches = records.batch(batch_size)
    elif feed.remainder == "pad":
        nothing = tf.data.Dataset.from_tensors(tf.constant([], tf.string))
        batches = records.batch(batch_size).concatenate(nothing)
    else:  # Another rank has one record more, and so one step more: part the last batch to match.
        batches = records.batch(batch_size).enumerate().flat_map(_parting(steps - 2))

    parse = parser(feed.split.schema, fields=feed.names, unpack=feed.unpack, image_size=feed.size)
    specs = column_specs(feed)

    def finish(serialized: Any) -> Batch:
        batch = parse(serialized)
        if feed.remainder == "pad":
            batch[MASK] = tf.ones_like(serialized, tf.bool)
            batch = {name: _padded(column, batch_size) for name, column in batch.items()}
        return {name: shaped(batch[name], spec) for name, spec in specs.items()}

    return batches.repeat(feed.epochs).map(plain(finish), tf.data.AUTOTUNE, True).prefetch(2)


def _records(feed: Feed, start: int, count: int) -> Any:
    """Return this rank's serialized records, and fail if the files hold fewer."""
    mine = feed.split[start : start + count]
    if not count:
        return tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string))
    if mine._rows.step != 1:
        raise OptionError("The graph engine cannot read a slice with a step. Use engine='indexed'.")
    span, shard_set = mine._shard_span(), mine._shards
    shards, starts = shard_set.shards[span], shard_set.starts[span]
    for shard in shards:
        shard.check()
    sizes = np.array([shard.info.records for shard in shards])
    skips = np.maximum(mine._rows.start - starts, 0)
    files = tf.data.Dataset.from_tensor_slices(
        (
            [os.fsencode(shard.path) for shard in shards],
            [(shard.info.compression or "").upper() for shard in shards],
            skips,
            np.minimum(mine._rows.stop - starts, sizes) - skips,
        )
    )

    def read(path: Any, compression: Any, skip: Any, take: Any) -> Any:
        records = tf.data.TFRecordDataset(path, compression, _READ_BUFFER)
        return records if count == sizes.sum() else records.skip(skip).take(take)

    # TensorFlow ends a file that is cut at a record's edge with no error, so count.
    counted = tf.data.experimental.assert_cardinality(count)
    if not feed.shuffle:
        return files.flat_map(plain(read)).apply(counted)
    # Neighbouring seeds and ranks must not share orders, so the seed goes through a hash.
    seed = int(Permutation(2**20, "graph", feed.seed, feed.rank).apply(np.array([0]))[0]) + 1
    files = files.shuffle(len(shards), seed)
    records = files.interleave(plain(read), min(len(shards), _OPEN_SHARDS), 16).apply(counted)
    room = min(SHUFFLE_BYTES // shard_set.mean_record_bytes, SHUFFLE_RECORDS, count)
    return records.shuffle(max(2, room), seed + 2**20)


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
