"""Images in the graph, with the same pixels as in NumPy."""

from typing import Any

import tensorflow as tf

from recordkit.columns import Batch
from recordkit.images.resize import WEIGHT_SCALE
from recordkit.kinds import kind_of
from recordkit.schema import Field
from recordkit.transforms.pairs import woven_columns


def unpair(batch: Batch) -> Batch:
    """Turn a batch of pairs into `image` and `label`: cover 0, stego 1, stego_2 2, and so on.

    The images of a pair lie side by side, and so do any quantization tables, in `image_tables`.
    Other columns, such as `name`, are repeated to match.
    """
    woven, cover = woven_columns(batch), tf.convert_to_tensor(batch["cover"])
    count, used = len(woven["image"]), {name for names in woven.values() for name in names}
    places = tf.range(tf.shape(cover, tf.int64)[0] * count)
    places.set_shape([cover.shape[0] and cover.shape[0] * count])
    unpaired = {n: tf.gather(c, places // count) for n, c in batch.items() if n not in used}
    for name, names in woven.items():
        both = tf.stack([batch[each] for each in names], axis=1)
        unpaired[name] = tf.reshape(both, tf.concat([tf.shape(places), tf.shape(both)[2:]], 0))
        unpaired[name].set_shape(places.shape.concatenate(both.shape[2:]))
    return unpaired | {"label": places % count}


def decoded(field: Field, column: Any, size: tuple[int, int] | None) -> Any:
    """Return a stored column with its files decoded, and its images at `size`."""
    kind = kind_of(field)
    shape = kind.at_size(size).shape
    if not kind.holds_files:
        if size is None or shape == field.shape:
            return column
        planes = _resized(column if len(shape) == 3 else column[..., None], size)
        return tf.ensure_shape(planes if len(shape) == 3 else planes[..., 0], [None, *shape])

    def one(data: Any) -> Any:
        pixels = tf.ensure_shape(_decode(data, field), field.shape)
        return _resized(pixels[None], size)[0] if size else pixels

    def several() -> Any:
        return tf.map_fn(one, column, fn_output_signature=tf.TensorSpec(shape, field.dtype))

    none = tf.zeros([0, *(n or 1 for n in shape)], field.dtype)
    return tf.ensure_shape(tf.cond(tf.size(column) > 0, several, lambda: none), [None, *shape])


def _decode(data: Any, field: Field) -> Any:
    dtype, channels = tf.as_dtype(field.dtype), field.shape[2] or 0
    # The default DCT differs from other decoders' in about half of the pixels.
    pixels = tf.cond(
        tf.io.is_jpeg(data),
        lambda: tf.cast(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), dtype),
        lambda: tf.io.decode_png(data, dtype=dtype),
    )
    # A stored file never has more channels than its field. Grey is repeated, and alpha is opaque.
    found = tf.shape(pixels)[2]

    def widened() -> Any:
        opaque = tf.fill(tf.shape(pixels[..., :1]), tf.constant(dtype.max, dtype))
        colours = [tf.where(found >= 3, i, 0) for i in range(3 if channels >= 3 else 1)]
        alpha = [tf.where(tf.equal(found % 2, 0), found - 1, found)] * (channels % 2 == 0)
        return tf.gather(tf.concat([pixels, opaque], 2), tf.stack(colours + alpha), axis=2)

    return tf.cond(tf.equal(found, channels), lambda: pixels, widened)


def _resized(images: Any, size: tuple[int, int]) -> Any:
    """Mirror `images.resize.resized`. Its whole numbers are exact in float64."""
    values, dtype = tf.cast(images, tf.float64), images.dtype
    for axis, sum_over in (2, "nw,bhwc->bhnc"), (1, "nh,bhwc->bnwc"):
        old, new = tf.cast(tf.shape(images)[axis], tf.float64), size[axis - 1]
        scale = old / new
        distances = tf.range(old) - (tf.range(new, dtype=tf.float64)[:, None] + 0.5) * scale + 0.5
        weights = tf.nn.relu(1 - tf.abs(distances * (1 / tf.maximum(scale, 1))))
        weights = tf.floor(weights / tf.reduce_sum(weights, 1, True) * WEIGHT_SCALE + 0.5)
        values = tf.einsum(sum_over, weights, values) / WEIGHT_SCALE
        if dtype.is_integer:
            values = tf.clip_by_value(tf.floor(values + 0.5), dtype.min, dtype.max)
    return tf.ensure_shape(tf.cast(values, dtype), [None, *size, images.shape[3]])
