"""The graph engine's epochs, cut into stretches of whole batches that are read one by one.

A stretch depends only on its number and the iterator's key. So the tf.data service can deal the
numbers out to its workers, and a checkpoint needs nothing of the stretches that are done. A
`shuffle` under a `repeat` would not do: TensorFlow forgets its seeds near the end of each epoch.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.dataset.split import view_of
from recordkit.errors import OptionError
from recordkit.loader.pipeline import Pipeline
from recordkit.permutation import Permutation
from recordkit.tensorflow.cutting import plain
from recordkit.tensorflow.watching import ShardFile, start_hash

_MOST_STRETCHES = 1024  # In an epoch. Each of them goes through the list of all shards.
_WATCHED_BYTES = 4096, 256_000  # At the start of a file: its first record, within these bounds.
_KEY_DIGITS = 15


@dataclass(frozen=True)
class Stretch:
    """Each field is made of tensors."""

    files: ShardFile  # The parts to read, as columns.
    step: Any  # The number of batches before it in its epoch.
    is_last: Any
    seeds: Any  # Two numbers of its own.


def shard_files(pipeline: Pipeline, start: int, count: int) -> ShardFile:
    """Check the shards that hold these records of the split, and return them as columns."""
    mine = view_of(pipeline.split[start : start + count])
    if not mine.span or mine.span.step != 1:
        raise OptionError(
            "The graph engine cannot read a view, or a slice with a step. Use engine='indexed'."
        )
    shards, starts = mine.store.shards[mine.shard_numbers], mine.store.starts[mine.shard_numbers]
    for shard in shards:
        shard.check()
    records = np.array([shard.info.records for shard in shards])
    skips = np.maximum(mine.span.start - starts, 0)
    watched = int(np.clip(mine.store.mean_record_bytes, *_WATCHED_BYTES))
    return ShardFile(
        path=[os.fsencode(str(shard.path)) for shard in shards],
        compression=[(shard.info.compression or "").upper() for shard in shards],
        size=np.array([shard.info.bytes for shard in shards]),
        records=records,
        watched=np.array([min(watched, shard.info.bytes) for shard in shards]),
        start_hash=np.array([start_hash(str(shard.path), watched) for shard in shards]),
        skip=skips,
        take=np.minimum(mine.span.stop - starts, records) - skips,
    )


def by_stretch(
    pipeline: Pipeline, files: ShardFile, shards: int, size: int, read: Callable[[Stretch], Any]
) -> Any:
    """Join what `read` makes of each stretch of about `shards` shards, through all epochs.

    Only the last stretch of an epoch ends with a batch of less than `size`.
    """
    options, total = pipeline.options, len(files.path)
    in_epoch = int(np.clip(total // shards, 1, _MOST_STRETCHES))

    def one(number: Any, key: Any) -> Any:
        epoch, place, order = number // in_epoch, number % in_epoch, tf.range(total)
        if options.shuffle:
            order = tf.random.experimental.stateless_shuffle(order, tf.stack([key, epoch]))
        takes = tf.gather(files.take, order)
        starts = tf.concat([np.zeros(1, np.int64), tf.cumsum(takes)], 0)
        # A stretch fills its last batch from the start of the next shard.
        edges = tf.gather(starts, tf.stack([place, place + 1]) * total // in_epoch)
        edges = tf.minimum(-(-edges // size) * size, starts[-1])
        first, stop = (tf.clip_by_value(edges[i] - starts[:-1], 0, takes) for i in (0, 1))
        used = tf.where(stop > first)[:, 0]
        parts = ShardFile(*(tf.gather(column, tf.gather(order, used)) for column in files))
        parts = parts._replace(
            skip=parts.skip + tf.gather(first, used), take=tf.gather(stop - first, used)
        )
        seeds = tf.random.stateless_uniform([2], tf.stack([key + 1, number]), 1, 2**30, tf.int64)
        return read(Stretch(parts, -(-edges[0] // size), tf.equal(place, in_epoch - 1), seeds))

    numbers = tf.data.Dataset.range(2**62 if options.epochs is None else options.epochs * in_epoch)
    # Neighbouring seeds and ranks must not share orders, so the seed goes through a hash.
    seed = Permutation(2**20, "graph", options.seed, options.rank).apply(np.array([0]))[0] + 1
    return tf.data.Dataset.zip(numbers, _iterators_key(int(seed))).flat_map(plain(one))


def _iterators_key(seed: int) -> Any:
    """Repeat a number that is new for each iterator, and the same on each worker of the service.

    The service would deal out `Dataset.random`, and give each worker other numbers.
    """
    digits = tf.raw_ops.RangeDataset(
        start=0,
        stop=_KEY_DIGITS,
        step=1,
        output_types=[tf.int64],
        output_shapes=[[]],
        replicate_on_split=True,
    )
    drawn = tf.data.experimental.from_variant(digits, tf.TensorSpec([], tf.int64))
    weights = _KEY_DIGITS ** np.arange(_KEY_DIGITS)
    repeated = plain(lambda d: tf.data.Dataset.from_tensors(tf.reduce_sum(d * weights)).repeat())
    return drawn.shuffle(_KEY_DIGITS, seed).batch(_KEY_DIGITS).flat_map(repeated)
