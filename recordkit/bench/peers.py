"""Pipelines as people write them by hand with tf.data."""

import os
from typing import Any

import tensorflow as tf

from recordkit.read.split import Split
from recordkit.tensorflow.graph import SHUFFLE_BYTES
from recordkit.tensorflow.parsing import parser


def tuned(split: Split, batch_size: int, image_size: int | None) -> Any:
    """Shuffle, batch, one `parse_example` for each batch in a parallel map, and prefetch."""
    compression = (split._shards.shards[0].info.compression or "").upper()
    files = [os.fsencode(path) for path in split.files]
    records = tf.data.TFRecordDataset(files, compression, buffer_size=1 << 20)
    room = max(2, min(10_000, SHUFFLE_BYTES // split._shards.mean_record_bytes))
    parse = parser(split.schema, image_size=image_size)
    batches = records.shuffle(room).batch(batch_size).repeat().map(parse, tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE)
