"""Saying what to do when `tf.train.Checkpoint` cannot save an iterator of the indexed engine.

TensorFlow says only "PyFunc is stateful", and no part of a graph can add to that. A subclass could,
but would be lost with the first `map`. So the method that fails is wrapped. This relies on
TensorFlow's internals: if they change, its own message stands, and a test fails.
"""

import functools
import weakref
from typing import Any

import tensorflow as tf

from recordkit.errors import OptionError

_CANNOT_SAVE = (
    "tf.train.Checkpoint cannot save an iterator of the indexed engine, which reads in Python. "
    "Save Loader.state_dict(batches=n), and pass that to load as state=. "
    "Or pass engine='graph', whose iterator can be saved."
)
_indexed: "weakref.WeakSet[Any]" = weakref.WeakSet()


def explain_failed_saves(batches: Any) -> None:
    """Name the remedy if saving fails for an iterator of `batches`, or of anything made of them."""
    _indexed.add(batches)
    _wrap_saving()


@functools.cache
def _wrap_saving() -> None:
    for kind in tf.data.Iterator.__subclasses__():
        if save := vars(kind).get("_serialize_to_tensors"):
            kind._serialize_to_tensors = _explaining(save)


def _explaining(save: Any) -> Any:
    @functools.wraps(save)
    def explained(iterator: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return save(iterator, *arguments, **options)
        except (tf.errors.FailedPreconditionError, tf.errors.UnimplementedError) as error:
            if _is_indexed(getattr(iterator, "_dataset", None)):
                raise OptionError(_CANNOT_SAVE) from error
            raise

    return explained


def _is_indexed(dataset: Any) -> bool:
    return dataset is not None and (dataset in _indexed or any(map(_is_indexed, dataset._inputs())))
