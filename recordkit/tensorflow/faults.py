"""TensorFlow names no file when it meets damage, and wraps our own errors. Find the true cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from recordkit.errors import DamagedDatasetError, InputError
from recordkit.read.split import Split


@contextmanager
def naming_damage(*splits: Split) -> Iterator[None]:
    """Raise an error that names the shard and the record, in place of TensorFlow's."""
    try:
        yield
    except tf.errors.OpError as error:
        if ours := re.search(r"(DamagedDataset|Input|Option)Error: (.*)", error.message):
            kind = DamagedDatasetError if ours[1] == "DamagedDataset" else InputError
            raise kind(ours[2]) from None
        reading = (
            tf.errors.DataLossError,
            tf.errors.FailedPreconditionError,
            tf.errors.NotFoundError,
        )
        if isinstance(error, reading):
            for split in splits:
                split._shards.scan()
        raise
