"""The types and shapes of a batch's columns."""

from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.columns import MASK, Ragged, presence
from recordkit.kinds import kind_of
from recordkit.loader.blocks import Block
from recordkit.loader.padding import length_of
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.schema import is_list


def column_specs(pipeline: Pipeline) -> dict[str, Any]:
    """Return the TensorSpec or RaggedTensorSpec of each column of a batch."""
    padding, specs = pipeline.padding, {}
    for name, spec in unpadded_specs(pipeline).items():
        specs[name] = spec
        if padding.covers(name, isinstance(spec, tf.RaggedTensorSpec)):
            size, item = spec.shape[0], spec.shape[2:]
            specs[name] = tf.TensorSpec([size, padding.widths.get(name), *item], spec.dtype)
            specs[length_of(name)] = tf.TensorSpec([size], tf.int64)
    return specs


def block_specs(pipeline: Pipeline) -> dict[str, Any]:
    """Return the same for a block, in which a column is ragged if each batch has its own width."""
    specs = column_specs(pipeline)
    for name, spec in unpadded_specs(pipeline).items():
        is_padded = pipeline.padding.covers(name, isinstance(spec, tf.RaggedTensorSpec))
        if is_padded and not pipeline.padding.widths.get(name):
            specs[name] = tf.RaggedTensorSpec(specs[name].shape, spec.dtype, 1)
    return specs


def unpadded_specs(pipeline: Pipeline) -> dict[str, Any]:
    options = pipeline.options
    size = None if options.remainder == "keep" else options.batch_size
    specs = _sampled_specs(pipeline, size) if pipeline.transformer.has_steps else {}
    for name in () if specs else (n for n in pipeline.names if n not in pipeline.unasked):
        field = pipeline.transformer.fields[name]
        dtype, shape = kind_of(field).delivered_type(options.unpack)
        dtype = np.dtype("f4") if name in options.as_float else dtype
        if is_list(field):
            specs[name] = tf.RaggedTensorSpec([size, *shape], tf.as_dtype(dtype), 1)
        else:
            specs[name] = tf.TensorSpec([size, *shape], tf.as_dtype(dtype))
        if field.optional:
            specs[presence(name)] = tf.TensorSpec([size], tf.bool)
    return specs | ({MASK: tf.TensorSpec([size], tf.bool)} if options.remainder == "pad" else {})


def _sampled_specs(pipeline: Pipeline, size: int | None) -> dict[str, Any]:
    specs, sample = {}, pipeline.padding.as_lists(dict(pipeline.sample))
    for name, column in pipeline.widened(Part(Block(0, 0, 0, 1), sample, ())).items():
        values = column.values if isinstance(column, Ragged) else column
        dtype, shape = tf.as_dtype(values.dtype), values.shape[1:]
        if isinstance(column, Ragged):
            specs[name] = tf.RaggedTensorSpec([size, None, *shape], dtype, 1)
            continue
        if name in pipeline.varying and pipeline.options.batch_size == 1:
            planned = pipeline.transformer.fitting.forms[name].shape
            known = not pipeline.transformer.fitting.has_function
            shape = planned if known else (None,) * len(shape)
        specs[name] = tf.TensorSpec([size, *shape], dtype)
    return specs
