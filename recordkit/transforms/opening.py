"""From a column of images, as it is stored or as a function left it, to what steps act on."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from recordkit import native
from recordkit.columns import Array, Ints
from recordkit.images import formats
from recordkit.images.dct import Blocks, NotJpegError, Unrounded
from recordkit.images.header import ImageError
from recordkit.images.jpeg_markers import plain_shape
from recordkit.kinds import kind_of
from recordkit.schema import MAX_PIXELS, Field
from recordkit.transforms.check_steps import not_jpeg
from recordkit.transforms.coefficients import Coefficients
from recordkit.transforms.jobs import OTHER_FILE, PLAIN_JPEG, Look, new_jobs
from recordkit.transforms.pictures import Pictures
from recordkit.transforms.render import bad_image


def of_column(column: Array, rows: Ints) -> Pictures:
    """Open arrays of one shape."""
    shape = (*column.shape[1:], 1)[:3]
    jobs = new_jobs(rows, shape)
    jobs["offset"] = rows * column[0].nbytes
    pictures = Pictures((np.ascontiguousarray(column),), jobs, Look(column.dtype, shape[2]))
    pictures.is_flat = column.ndim == 3
    return pictures


def of_arrays(column: Array, rows: Ints, channels_first: bool) -> Iterator[Pictures]:
    """Open the arrays of an object column. Those of one type and depth go together."""
    groups = defaultdict[Any, dict[int, Array]](dict)
    for row in rows.tolist():
        pixels = np.asarray(column[row])
        pixels = pixels.transpose(1, 2, 0) if channels_first and pixels.ndim == 3 else pixels
        dtype = pixels.dtype.newbyteorder("=")
        groups[dtype, pixels.shape[2:]][row] = np.ascontiguousarray(np.atleast_3d(pixels), dtype)
    for (dtype, depth), arrays in groups.items():
        jobs = new_jobs(np.array([*arrays]), [pixels.shape for pixels in arrays.values()])
        jobs["source"] = np.arange(len(jobs))
        pictures = Pictures((*arrays.values(),), jobs, Look(dtype, (*depth, 1)[0]))
        pictures.is_flat, pictures.channels_first = not depth, channels_first and bool(depth)
        yield pictures


def of_files(field: Field, column: Array, rows: Ints) -> Pictures:
    """Open image files. Only their headers are read."""
    files, channels = tuple(column[rows]), field.shape[2] or 0
    shapes = np.zeros((len(files), 3), np.int64)
    if native.jpeg_shapes:
        native.jpeg_shapes(files, shapes)
    for number in np.flatnonzero(shapes[:, 2] == 0).tolist():
        shapes[number] = plain_shape(files[number])
    area = shapes[:, 0] * shapes[:, 1]
    is_plain = (area > 0) & (area <= MAX_PIXELS) & (shapes[:, 2] <= channels)
    is_plain &= field.dtype == "uint8" and channels in (1, 3)
    for axis in (axis for axis in (0, 1) if field.shape[axis]):
        is_plain &= shapes[:, axis] == field.shape[axis]
    for number in np.flatnonzero(~is_plain).tolist():
        try:
            header = formats.probe(files[number])
            if any(n not in (None, m) for n, m in zip(field.shape[:2], header.shape, strict=False)):
                raise ImageError(f"it is {header.dtype}{list(header.shape)}, not {field}")
        except ImageError as error:
            raise bad_image(rows[number], error) from None
        shapes[number] = *header.shape[:2], channels
    jobs = new_jobs(rows, shapes)
    jobs["source"], jobs["is_file"] = (
        np.arange(len(rows)),
        np.where(is_plain, PLAIN_JPEG, OTHER_FILE),
    )
    return Pictures(
        files, jobs, Look(np.dtype(field.dtype), channels, kind_of(field).decoded_value)
    )


def of_blocks(
    name: str, field: Field, column: Array, rows: Ints, decode: bool | str
) -> Pictures | Coefficients:
    """Open JPEG files for their coefficients, or for the pixels that those give unrounded."""
    channels, found = field.shape[2] or 0, []
    for row in rows.tolist():
        try:
            found.append(blocks := Blocks(column[row]))
            if (
                field.shape[:2] not in ((None, None), blocks.shape[:2])
                or blocks.shape[2] > channels
            ):
                raise ImageError(f"it is {list(blocks.shape)}, not {field}")
        except NotJpegError as error:
            raise not_jpeg(name, f"has an image that {error}", decode) from None
        except ImageError as error:
            raise bad_image(row, error) from None
    if decode == "dct":
        return Coefficients(found, rows, channels)
    sources = tuple(Unrounded(blocks, channels) for blocks in found)
    jobs = new_jobs(rows, [source.shape for source in sources])
    jobs["source"] = np.arange(len(rows))
    pictures = Pictures(sources, jobs, Look(Unrounded.dtype, channels))
    pictures.full_scale = 255
    return pictures
