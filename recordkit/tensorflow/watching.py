"""Reading a shard with stock ops, and noticing when it is cut or replaced meanwhile.

TensorFlow ends a file that is cut at a record's edge with no error, and reads on in one that was
copied over. So records come in runs, and each run is held back until the file has been looked at.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from recordkit.dataset.shard import REMEDY
from recordkit.storage.paths import reading


class ShardFile(NamedTuple):
    """A shard as it was when opened, and which of its records to read. Or columns of such."""

    path: Any
    compression: Any
    size: Any
    records: Any
    watched: Any  # How many of its first bytes `start_hash` covers.
    start_hash: Any
    skip: Any
    take: Any


def start_hash(path: str, count: int) -> int:
    """Return the hash of a file's first bytes, at once, even while a graph is being built."""
    with reading(path), open(path, "rb") as file, tf.__internal__.eager_context.eager_mode():
        return int(_hashed(file.read(count)))


def _hashed(content: Any) -> Any:
    return tf.strings.to_hash_bucket_fast(content, 2**62)


def watched_runs(file: ShardFile, run: int, buffer_bytes: int) -> Any:
    """Return the records in runs, each as the arguments of `checked`.

    The result ends even if reading fails, as `ignore_errors` needs.
    """
    one = tf.data.Dataset.from_tensors
    runs = _records(file, buffer_bytes).batch(run)
    runs = runs.concatenate(one(tf.constant([], tf.string)).repeat())
    lengths = tf.data.Dataset.from_tensor_slices(tf.minimum(tf.range(file.take, 0, -run), run))
    as_opened = one((file.path, file.start_hash)).repeat()
    return tf.data.Dataset.zip(runs, lengths, _starts(file), as_opened)


def _records(file: ShardFile, buffer_bytes: int) -> Any:
    """Each stage costs time for each record, so a whole shard is read by the bare op."""
    spec = tf.TensorSpec([], tf.string)
    whole = tf.raw_ops.TFRecordDataset(
        filenames=file.path, compression_type=file.compression, buffer_size=buffer_bytes
    )
    # The op declares a type that makes the next stage log a warning. A reshape hides that.
    whole = tf.reshape(whole, [])
    part = tf.data.experimental.from_variant(whole, spec).skip(file.skip).take(file.take)
    both = tf.stack([whole, tf.data.experimental.to_variant(part)])
    chosen = tf.gather(both, tf.cast(file.take < file.records, tf.int32))
    return tf.data.experimental.from_variant(chosen, spec)


def _starts(file: ShardFile) -> Any:
    """Return a file's first bytes, read anew each time; or none, once its size has changed."""
    one, length = tf.data.Dataset.from_tensors, file.watched
    start = tf.data.FixedLengthRecordDataset(file.path, length, 0, file.size - length, length)
    # A file of the wrong size fails each time that it is asked, so ask once and let that pass.
    once = tf.data.Dataset.zip(start, one(True)).ignore_errors()
    return once.repeat().concatenate(one(("", False)).repeat())


def checked(records: Any, length: Any, start: tuple[Any, Any], file: tuple[Any, Any]) -> Any:
    """Return a run's records, or fail if it is short or its file no longer starts as it did."""
    path, as_opened = file
    reason = f": the shard ends early, or changed after it was opened. {REMEDY}"
    # In a `tf.Graph`, `==` compares the Python objects.
    intact = tf.equal(tf.size(records, tf.int64), length) & tf.equal(_hashed(start[0]), as_opened)
    # `tf.Assert` would add a branch, which is two more functions to set up and call.
    message = tf.strings.join(["DamagedDatasetError: ", path, reason])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=intact, data=[message])]):
        return tf.identity(records)
