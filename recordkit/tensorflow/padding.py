"""`pad=` in stock ops, for the graph engine."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import Batch
from recordkit.loader.cut_rows import cut_warning
from recordkit.loader.padding import length_of
from recordkit.loader.pipeline import Pipeline
from recordkit.schema import array_dtype

log = logging.getLogger("recordkit")

_COUNTED_BYTES = 16_000_000


def padder(pipeline: Pipeline) -> Callable[[Batch], Batch]:
    """Return a function that pads the lists of a batch, and adds their lengths."""
    padding, schema, has_warned = pipeline.padding, pipeline.schema, _warn_of_cuts(pipeline)

    def pad(batch: Batch) -> Batch:
        for name, column in [*batch.items()]:
            if not padding.covers(name, isinstance(column, tf.RaggedTensor)):
                continue
            field, width = schema[name], padding.widths.get(name)
            filler = padding.filler(name, array_dtype(field), field.dtype == "bytes")
            lengths = column.row_lengths()
            if width and not has_warned:
                cut = tf.reduce_any(lengths > width)
                lengths = tf.cond(
                    cut, partial(_noted, name, width, lengths), partial(tf.identity, lengths)
                )
            batch[length_of(name)] = tf.minimum(lengths, width) if width else lengths
            batch[name] = column.to_tensor(
                tf.constant(filler.item(), column.dtype), shape=[None, width, *field.shape[1:]]
            )
        return batch

    return pad


def as_lists(pipeline: Pipeline, batch: Batch) -> Batch:
    """Return the batch with each column that `pad` names as a ragged one."""
    alike = (name for name in pipeline.padding.widths if isinstance(batch[name], tf.Tensor))
    return batch | {name: tf.RaggedTensor.from_tensor(batch[name]) for name in alike}


def _noted(name: str, width: int, lengths: Any) -> Any:
    """Unlike `tf.print`, this op speaks once, and lets an iterator be saved."""
    message = f"recordkit: pad= cuts rows of {name!r} that are longer than {width}. Lengths: "
    return tf.raw_ops.Print(input=lengths, data=[lengths], message=message, first_n=1, summarize=64)


def _warn_of_cuts(pipeline: Pipeline) -> bool:
    """Count the long rows among the first records, since no Python sees those that the graph reads."""
    view, widths = pipeline.view, {n: w for n, w in pipeline.padding.widths.items() if w}
    if not widths:
        return False
    count = min(len(view), max(1, _COUNTED_BYTES // view.store.mean_read_bytes))
    columns = pipeline.padding.as_lists(view.columns(np.arange(count), [*pipeline.padding.widths]))
    cut = {name: int((columns[name].lengths > width).sum()) for name, width in widths.items()}
    if any(cut.values()):
        rows = f"the {'first ' * (count < len(view))}{count:,} of the split"
        log.warning(cut_warning(cut, widths, rows))
    return any(cut.values())
