"""Image columns as readers deliver them: decoded, and at one size if that is asked for."""

import numpy as np

from recordkit.columns import Array, Batch, object_array, presence
from recordkit.errors import BadRecordError
from recordkit.images import formats
from recordkit.images.header import ImageError
from recordkit.images.resize import resized, with_channels
from recordkit.schema import Field, is_image
from recordkit.threads import parallel_map


def delivered_shape(field: Field, size: tuple[int, int] | None) -> tuple[int | None, ...]:
    """Return the shape of one value in a batch."""
    return (*size, *field.shape[2:]) if size and is_image(field) else field.shape


def decoded(
    name: str, field: Field, batch: Batch, size: tuple[int, int] | None, threads: int | None
) -> Array:
    """Return an image field's column. Images that may differ in size come in an object array."""
    column, shape = batch[name], delivered_shape(field, size)
    if field.encoding == "pixels" and shape == field.shape:
        return np.asarray(column)
    has = batch[presence(name)] if field.optional else np.ones(len(column), bool)

    def one(row: int) -> Array:
        if not has[row]:
            return np.zeros([n or 1 for n in shape], field.dtype)
        try:
            pixels = column[row] if field.encoding == "pixels" else decode_image(field, column[row])
        except ImageError as error:
            raise BadRecordError(row, f"{name!r} is a bad image: {error}") from None
        if size:
            pixels = resized(np.atleast_3d(pixels), size).reshape(*size, *pixels.shape[2:])
        owned: Array = np.require(pixels, requirements=["C", "W"])
        return owned

    images = parallel_map(one, range(len(column)), threads)
    if None in shape:
        return object_array(images)
    return np.stack(images) if images else np.empty([0, *(n or 0 for n in shape)], field.dtype)


def decode_image(field: Field, data: bytes) -> Array:
    """Return a stored file's pixels, with the field's channels."""
    header, pixels = formats.decode(data)
    sized = all(n in (None, found) for n, found in zip(field.shape[:2], header.shape, strict=False))
    if not sized or header.dtype != field.dtype:
        raise ImageError(f"it is {header.dtype}{list(header.shape)}, not {field}")
    return with_channels(pixels, field.shape[2] or 0)
