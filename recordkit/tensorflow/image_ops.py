"""Images in the graph, with the same pixels as in NumPy."""

from typing import Any

import tensorflow as tf

from recordkit.columns import Batch
from recordkit.images.resize import WEIGHT_SCALE
from recordkit.kinds import kind_of
from recordkit.schema import Field
from recordkit.transforms.boxes import LEAST_SIDE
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
    shape, resize = kind.at_size(size).shape, _resized if kind.blends else _nearest
    if not kind.holds_files:
        if size is None or shape == field.shape:
            return column
        planes = resize(column if len(shape) == 3 else column[..., None], size)
        return tf.ensure_shape(planes if len(shape) == 3 else planes[..., 0], [None, *shape])

    def one(data: Any) -> Any:
        pixels = tf.ensure_shape(_decode(data, field), field.shape)
        return resize(pixels[None], size)[0] if size else pixels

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


def sizes_of(field: Field, stored: Any) -> Any:
    """Return the height and the width of each image, from the values that a record holds."""
    if None not in field.shape:
        return tf.tile(tf.constant([field.shape[:2]], tf.int32), [tf.shape(stored)[0], 1])

    def one(data: Any) -> Any:
        def of_png() -> Any:
            return tf.io.decode_raw(tf.strings.substr(data, 16, 8), tf.int32, False)[::-1]

        return tf.cond(tf.io.is_jpeg(data), lambda: tf.io.extract_jpeg_shape(data)[:2], of_png)

    return tf.reshape(tf.map_fn(one, stored, fn_output_signature=tf.int32), [-1, 2])


def resized_boxes(boxes: Any, sizes: Any, has: Any, size: tuple[int, int]) -> tuple[Any, Any]:
    """Mirror `transforms.boxes`: return the boxes, and which to keep. `has` marks the images."""
    rows, new = boxes.value_rowids(), tf.constant(size[::-1] * 2, tf.float64)
    old = tf.cast(tf.gather(tf.tile(sizes[:, ::-1], [1, 2]), rows), tf.float64)
    moved = tf.clip_by_value(tf.cast(boxes.values, tf.float64) * new / old, 0, new)
    is_moved = tf.gather(has, rows)
    kept = tf.reduce_all(moved[:, 2:] - moved[:, :2] >= LEAST_SIDE, 1) | ~is_moved
    values = tf.where(is_moved[:, None], tf.cast(moved, boxes.dtype), boxes.values)
    return boxes.with_values(values), boxes.with_values(kept)


def _nearest(images: Any, size: tuple[int, int]) -> Any:
    """Mirror `images.resize.nearest`."""
    for axis, new in enumerate(size, 1):
        scale = tf.cast(tf.shape(images)[axis], tf.float64) / new
        picks = tf.cast((tf.range(new, dtype=tf.float64) + 0.5) * scale, tf.int32)
        images = tf.gather(images, picks, axis=axis)
    return images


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
