"""TensorFlow names no file when it meets damage, and wraps our own errors. Find the true cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from recordkit.dataset.split import Split, view_of
from recordkit.errors import DamagedDatasetError, InputError, RecordkitError

_KINDS: dict[str, type[RecordkitError]] = {"DamagedDataset": DamagedDatasetError} | dict.fromkeys(
    ("Input", "Option"), InputError
)
_KINDS |= dict.fromkeys(("Store", "Recordkit"), RecordkitError)


@contextmanager
def naming_damage(*splits: Split) -> Iterator[None]:
    """Raise an error that names the shard and the record, in place of TensorFlow's."""
    try:
        yield
    except tf.errors.OpError as error:
        if ours := re.search(rf"({'|'.join(_KINDS)})Error: (.*)", error.message):
            raise _KINDS[ours[1]](ours[2]) from None
        reading = (
            tf.errors.DataLossError,
            tf.errors.FailedPreconditionError,
            tf.errors.NotFoundError,
        )
        if isinstance(error, reading):
            for split in splits:
                view_of(split).store.scan()
        raise
