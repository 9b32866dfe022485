"""A grid of records, as a transform delivers them."""

import logging
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.dataset.read_records import ReadRecords
from recordkit.dataset.view import View
from recordkit.errors import OptionError, whole_number
from recordkit.format.batches import unpacked
from recordkit.images.overlay import scaled
from recordkit.kinds import kind_of
from recordkit.kinds.previews import previews
from recordkit.schema import Field, Schema, label_classes
from recordkit.storage.paths import PathLike, local_path
from recordkit.text import printable
from recordkit.transforms.check_steps import has_function, listed_steps
from recordkit.transforms.steps import Normalize
from recordkit.transforms.transformer import Transformer

log = logging.getLogger("recordkit")

_SIDE, _CAPTION, _GAP, _ACROSS, _MOST = 160, 16, 6, 6, 1024
_ANNOTATED_SIDE, _ANNOTATED_ACROSS = 280, 4  # Names of classes need room.


def show_grid(
    view: View, split_name: str, count: int, transform: Any, seed: int, file: PathLike | None
) -> Any:
    """Return the grid, and save it or show it."""
    from PIL import Image, ImageDraw, ImageShow  # Reading alone does not wait for Pillow to load.

    if whole_number("count", count, 1) > _MOST:
        raise OptionError(f"count can be {_MOST:,} at most, not {count:,}.")
    if not len(view):
        raise OptionError(f"{split_name!r} has no records to draw.")
    schema, first = view.store.layout.schema, view.picked(slice(count))
    batches = _single_records(first, split_name, transform, whole_number("seed", seed))
    has_roles = any(field.role for field in schema.values())
    side, most = (_ANNOTATED_SIDE, _ANNOTATED_ACROSS) if has_roles else (_SIDE, _ACROSS)
    rows = [_tiles(schema, batch, side) for batch in batches]
    if not any(rows):
        raise OptionError(f"There is nothing to draw in {schema}. Try `recordkit head`.")
    each = max(map(len, rows))
    across = max(1, min(most // each, len(rows)))
    width, height = side + _GAP, side + _CAPTION + _GAP
    size = across * each * width + _GAP, math.ceil(len(rows) / across) * height + _GAP
    draw = ImageDraw.Draw(grid := Image.new("RGB", size, "white"))
    for number, tiles in enumerate(rows):
        for place, (caption, pixels) in enumerate(tiles, number % across * each):
            left, top = place * width + _GAP, number // across * height + _GAP
            grid.paste(Image.fromarray(scaled(pixels, side)), (left, top + _CAPTION))
            draw.text((left, top + 2), printable(caption)[:28], "black")
    if file is not None:
        try:
            grid.save(local_path(file))
        except (OSError, ValueError) as error:
            raise OptionError(f"Cannot write {file}: {error}. Name a .png file.") from None
    elif "ipykernel" not in sys.modules and not ImageShow.show(grid):  # A notebook draws it.
        log.warning("There is no screen to show the grid on. Pass file='grid.png'.")
    return grid


def _single_records(view: View, split_name: str, transform: Any, seed: int) -> Iterator[Batch]:
    """Yield the batches that a Loader gives in its first epoch, at one record each."""
    schema, steps = view.store.layout.schema, listed_steps(transform)
    # Colours can be judged only as they were. A later function of the user's may need the scale.
    steps = tuple(
        s for n, s in enumerate(steps) if not isinstance(s, Normalize) or has_function(steps[n:])
    )
    transformer = Transformer(steps, schema, schema, True, True)
    for records in np.arange(len(view))[:, None]:
        read = ReadRecords(view, split_name, records, view.columns(records, list(schema)))
        batch = read.transformed(transformer, (0, seed), records, None)
        yield batch if transformer.fitting.has_function else unpacked(schema, batch)


def _tiles(schema: Schema, batch: Batch, side: int) -> list[tuple[str, Array]]:
    """Return a caption and pixels for each picture of a record. The first names its class."""
    fields, record, label = {}, dict[str, Any](), ""
    for name, column in batch.items():
        field, value = schema.get(name), column[0]
        if not batch.get(f"__has_{name}__", [True])[0]:
            if field:  # So that boxes are not drawn on another image in its place.
                fields[name], record[name] = field, None
        elif field and (kind_of(field).is_boxes or field.follows):
            if _is_like(field, value):
                fields[name], record[name] = field, value
        elif not isinstance(column, np.ndarray):
            continue
        elif field and (label_classes(field) or name == "label") and not np.ndim(value):
            known = field.classes and column.dtype.kind in "iu" and 0 <= value < len(field.classes)
            label = label or (field.classes[value] if field.classes and known else str(value))
        elif np.ndim(value) in (2, 3) and column.dtype.kind in "biuf":
            grid = field is not None and kind_of(field).is_bitmap
            if not grid and value.ndim == 3 and value.shape[0] <= 4 < value.shape[2]:
                value = value.transpose(1, 2, 0)
            as_stored = (
                field and (grid or not kind_of(field).is_image) and value.shape == field.shape
            )
            is_numbers = value.dtype.kind in "iu" and value.shape[2:] in ((), (1,))
            as_stored = as_stored or (field and field.role and is_numbers)
            fields[name] = (
                field if field and as_stored else Field("uint8", (1, 1), encoding="pixels")
            )
            record[name] = value
    found = previews(Schema(fields), record, side) if fields else []
    several = len(found) > 1
    return [
        (" ".join(filter(None, [name * several, label * (not n)])), p)
        for n, (name, p) in enumerate(found)
    ]


def _is_like(field: Field, value: Any) -> bool:
    """Say whether a list still has its field's form, which a function of the user's may change."""
    if not isinstance(value, np.ndarray) or not value.ndim or value.shape[1:] != field.shape[1:]:
        return False
    return value.dtype.kind in ("iuf" if field.role else "iu")
