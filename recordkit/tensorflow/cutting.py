"""From a block to its batches, inside the graph and with few ops for each batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recordkit.columns import Batch


def rebatched(blocks: Any, sizes: Any, static_size: int | None) -> Any:
    """Hand out slices with no copy. `Dataset.rebatch` would also run a function on each block."""
    spec = tf.nest.map_structure(
        lambda column: tf.TensorSpec([static_size, *column.shape[1:]], column.dtype),
        blocks.element_spec,
    )
    columns = tf.nest.flatten(spec)
    variant = tf.raw_ops.RebatchDatasetV2(
        input_dataset=tf.data.experimental.to_variant(blocks),
        batch_sizes=sizes,
        drop_remainder=static_size is not None,
        output_types=[column.dtype for column in columns],
        output_shapes=[column.shape for column in columns],
    )
    return tf.data.experimental.from_variant(variant, spec)


def cut_ragged(
    block: Batch, size: Any, specs: dict[str, Any], select: Callable[[Batch], Any]
) -> Any:
    """Return the batches of a block. Each op on a batch counts, so the block has tables for them."""
    ragged = {name: c for name, c in block.items() if isinstance(c, tf.RaggedTensor)}
    steps, tables = ragged[min(ragged)].nrows() // size, {}
    for name, column in block.items():
        if name not in ragged:
            shape = tf.concat([[steps, size], tf.shape(column, tf.int64)[1:]], 0)
            tables[name] = tf.reshape(column, shape)
            continue
        edges, item = column.row_splits[::size], [*column.shape[2:]]
        starts, counts = edges[:-1, None], (edges[1:] - edges[:-1])[:, None]
        items = tf.tile(tf.constant([item], tf.int64), tf.stack([steps, 1]))
        if isinstance(specs[name], tf.RaggedTensorSpec):
            splits = tf.reshape(column.row_splits[:-1], [steps, size]) - starts
            form = tf.concat([splits, counts], 1)
        else:
            form = tf.concat([tf.ones_like(counts) * size, counts // size, items], 1)
        tables[name] = tf.concat([starts, 0 * items], 1), tf.concat([counts, items], 1), form

    def batch(own: dict[str, Any]) -> Any:
        columns = dict(own)
        for name, column in ragged.items():
            start, count, form = own[name]
            values = tf.slice(column.values, start, count)
            if isinstance(specs[name], tf.RaggedTensorSpec):
                columns[name] = tf.RaggedTensor.from_row_splits(values, form, validate=False)
            else:
                columns[name] = tf.reshape(values, form)
        return select({name: shaped(columns[name], spec) for name, spec in specs.items()})

    each = tf.data.Dataset.from_tensor_slices(tables)
    is_dense = all(isinstance(spec, tf.TensorSpec) for spec in specs.values())
    return _mapped_in_place(each, batch) if is_dense else each.map(plain(batch))


def _mapped_in_place(elements: Any, function: Callable[[Any], Any]) -> Any:
    """Map on the consumer's thread. `Dataset.map` hands each op to a pool, at twice the cost."""
    spec, results = elements.element_spec, []

    def flat(*parts: Any) -> Any:
        results.append(function(tf.nest.pack_sequence_as(spec, parts)))
        return tf.nest.flatten(results[-1])

    traced = tf.function(flat, autograph=False).get_concrete_function(*tf.nest.flatten(spec))
    traced.add_to_graph()
    mapped = tf.nest.map_structure(lambda c: tf.TensorSpec(c.shape, c.dtype), results[-1])
    variant = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(elements),
        other_arguments=traced.captured_inputs,
        f=traced,
        output_types=[column.dtype for column in tf.nest.flatten(mapped)],
        output_shapes=[column.shape for column in tf.nest.flatten(mapped)],
        use_inter_op_parallelism=False,
        preserve_cardinality=True,
    )
    return tf.data.experimental.from_variant(variant, mapped)


def plain(function: Any) -> Any:
    """Keep AutoGraph from reading and rewriting a function's source, which takes it a while."""
    return tf.autograph.experimental.do_not_convert(function)


def shaped(column: Any, spec: Any) -> Any:
    """Return the column with the static shape of its spec."""
    if isinstance(column, tf.RaggedTensor):
        size = spec.shape[0]
        splits = tf.ensure_shape(column.row_splits, [size and size + 1])
        values = tf.ensure_shape(column.values, [None, *spec.shape[2:]])
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    column.set_shape(spec.shape)
    return column
