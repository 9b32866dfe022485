"""Values as pictures, for the report and for the terminal."""

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.images.resize import resized, with_channels
from recordkit.schema import Field, Schema, array_dtype, is_image, is_list


def previews(schema: Schema, record: Batch) -> list[tuple[str, Array]]:
    """Return a caption and uint8 RGB pixels for each value that can be drawn."""
    found = []
    for name, field in schema.items():
        value = record[name]
        if value is None or not _can_draw(field, np.shape(value)):
            continue
        if field.encoding == "packed" and value.ndim == 3:
            found += [_fullest_slice(name, value, axis) for axis in range(3)]
        else:
            found.append((name, _rgb(value)))
        if name.startswith("stego") and np.shape(record.get("cover", 0)) == value.shape:
            found.append((f"{name} - cover", _difference(record["cover"], value)))
    return found


def _can_draw(field: Field, shape: tuple[int, ...]) -> bool:
    if array_dtype(field).kind not in "biuf" or is_list(field):
        return False
    flat = len(shape) == 2 or (len(shape) == 3 and (shape[2] <= 4 or field.encoding == "packed"))
    return flat and (is_image(field) or min(shape[:2]) >= 8)


def _fullest_slice(name: str, grid: Array, axis: int) -> tuple[str, Array]:
    at = int(grid.sum(axis=tuple({0, 1, 2} - {axis})).argmax())
    place = ",".join(str(at) if other == axis else ":" for other in range(3))
    return f"{name}[{place}]", _rgb(grid.take(at, axis))


def _rgb(value: Array) -> Array:
    """uint8 is shown as it is, unless it is only 0 and 1. All else is stretched over its range."""
    pixels = with_channels(np.atleast_3d(value.view(np.uint8) if value.dtype == bool else value), 3)
    if pixels.dtype == np.uint8 and pixels.max() > 1:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float64) / 4, posinf=0, neginf=0)
    low = min(values.min(), 0)
    stretched: Array = ((values - low) / (values.max() - low or 1) * 255).astype(np.uint8)
    return stretched


def _difference(cover: Array, stego: Array) -> Array:
    """White is unchanged, red is raised and blue is lowered."""
    cover, stego = np.atleast_3d(cover), np.atleast_3d(stego)
    pixels = np.full((*cover.shape[:2], 3), 255, np.uint8)
    pixels[(stego < cover).any(axis=2)] = 33, 102, 172
    pixels[(stego > cover).any(axis=2)] = 203, 24, 29
    return pixels


def shrunk(pixels: Array, side: int) -> Array:
    """Return the picture with no side longer than `side`."""
    scale = min(1, side / max(pixels.shape[:2]))
    return resized(
        pixels, (max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale)))
    )
