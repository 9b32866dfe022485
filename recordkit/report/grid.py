"""A grid of records, as a transform delivers them."""

import logging
import math
import sys
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from recordkit.columns import Array, Batch
from recordkit.dataset.split import Split
from recordkit.errors import OptionError, whole_number
from recordkit.loader.loader import Loader
from recordkit.report.previews import previews
from recordkit.schema import Field, Schema, is_image
from recordkit.storage.paths import PathLike, local_path
from recordkit.text import printable

log = logging.getLogger("recordkit")

_SIDE, _CAPTION, _GAP, _ACROSS, _MOST = 160, 16, 6, 6, 1024


def show_grid(split: Split, count: int, transform: Any, seed: int, file: PathLike | None) -> Any:
    """Return the grid, and save it or show it."""
    if whole_number("count", count, 1) > _MOST:
        raise OptionError(f"count can be {_MOST:,} at most, not {count:,}.")
    batches = islice(Loader(split[:count], 1, transform=transform, seed=seed), count)
    rows = [_tiles(split.schema, batch) for batch in batches]
    if not any(rows):
        raise OptionError(f"There is nothing to draw in {split.schema}. Try `recordkit head`.")
    each = max(map(len, rows))
    across = max(1, min(_ACROSS // each, len(rows)))
    width, height = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = across * each * width + _GAP, math.ceil(len(rows) / across) * height + _GAP
    draw = ImageDraw.Draw(grid := Image.new("RGB", size, "white"))
    for number, tiles in enumerate(rows):
        for place, (caption, pixels) in enumerate(tiles, number % across * each):
            left, top = place * width + _GAP, number // across * height + _GAP
            grid.paste(_fitted(pixels), (left, top + _CAPTION))
            draw.text((left, top + 2), printable(caption)[:28], "black")
    if file is not None:
        try:
            grid.save(local_path(file))
        except (OSError, ValueError) as error:
            raise OptionError(f"Cannot write {file}: {error}. Name a .png file.") from None
    elif "ipykernel" not in sys.modules:  # A notebook draws what is returned.
        from PIL import ImageShow

        if not ImageShow.show(grid):
            log.warning("There is no screen to show the grid on. Pass file='grid.png'.")
    return grid


def _tiles(schema: Schema, batch: Batch) -> list[tuple[str, Array]]:
    """Return a caption and pixels for each picture of a record. The first names its class."""
    fields, record, label = {}, {}, ""
    for name, column in batch.items():
        field, value = schema.get(name), column[0]
        if not batch.get(f"__has_{name}__", [True])[0] or not isinstance(column, np.ndarray):
            continue
        if field and (field.classes or name == "label") and not np.ndim(value):
            known = field.classes and column.dtype.kind in "iu" and 0 <= value < len(field.classes)
            label = label or (field.classes[value] if field.classes and known else str(value))
        elif np.ndim(value) in (2, 3) and column.dtype.kind in "biuf":
            grid = field is not None and field.encoding == "packed"
            if not grid and value.ndim == 3 and value.shape[0] <= 4 < value.shape[2]:
                value = value.transpose(1, 2, 0)
            as_stored = field and (grid or not is_image(field)) and value.shape == field.shape
            fields[name] = (
                field if field and as_stored else Field("uint8", (1, 1), encoding="pixels")
            )
            record[name] = value
    found = previews(Schema(fields), record) if fields else []
    several = len(found) > 1
    return [
        (" ".join(filter(None, [name * several, label * (not n)])), p)
        for n, (name, p) in enumerate(found)
    ]


def _fitted(pixels: Array) -> Any:
    scale = _SIDE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    way = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return Image.fromarray(pixels).resize(size, way)
