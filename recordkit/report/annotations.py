"""Boxes counted by class and size, and the pixels of masks by class."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array, Batch, presence
from recordkit.errors import BadRecordError
from recordkit.images.header import ImageError
from recordkit.images.overlay import IGNORE, class_colour
from recordkit.kinds import kind_of
from recordkit.kinds.roles import box_labels, class_name
from recordkit.report.markup import MOST_CLASSES, Markup, meter, table, tag
from recordkit.schema import Schema
from recordkit.text import plural, some
from recordkit.threads import parallel_map

# By class and, for boxes, place in `_SIZES`. A box with no label has the class None.
Counts: TypeAlias = Counter[tuple[int | None, int]]

_SIZES, _AREAS = ("small", "medium", "large"), (32**2, 96**2)  # As COCO has them.


def counted(schema: Schema, name: str, batch: Batch) -> Counts:
    """Count a stored column of boxes or masks. A bad file raises `BadRecordError`."""
    if kind_of(schema[name]).is_boxes:
        return _boxes(batch, name, box_labels(schema, name))
    kind, column, counts = kind_of(schema[name]), batch[name], Counts()

    def one(row: int) -> tuple[Array, Array]:
        try:
            return np.unique(kind.decoded_value(column[row]), return_counts=True)
        except ImageError as error:
            raise BadRecordError(row, f"{name!r} is a bad image: {error}") from None

    rows = np.flatnonzero(batch.get(presence(name), np.ones(len(column)))).tolist()
    for classes, pixels in parallel_map(one, rows):
        counts.update({(c, 0): n for c, n in zip(classes.tolist(), pixels.tolist(), strict=True)})
    return counts


def _boxes(batch: Batch, name: str, labels: str | None) -> Counts:
    boxes = batch[name]
    with np.errstate(all="ignore"):  # NaN and infinity are flagged with those of other fields.
        sizes = np.digitize((boxes.values[:, 2:] - boxes.values[:, :2]).prod(1), _AREAS)
    classes = np.full(len(sizes), None)
    if labels:
        fits, own = batch[labels].lengths == boxes.lengths, batch[labels]
        classes[np.repeat(fits, boxes.lengths)] = own.values[np.repeat(fits, own.lengths)].tolist()
    return Counter(zip(classes.tolist(), sizes.tolist(), strict=True))


def _by_class(counts: Counts) -> Counter[int | None]:
    totals = Counter[int | None]()
    for (number, _), count in counts.items():
        totals[number] += count
    return totals


def _names(schema: Schema, name: str, splits: Mapping[str, Counts]) -> dict[int | None, str]:
    """Return the name of each class that is declared or found, in order."""
    field = schema[box_labels(schema, name) or name]
    found = {number for counts in splits.values() for number, _ in counts}
    numbers = sorted({*range(len(field.classes or ())), *(n for n in found if n is not None)})
    names: dict[int | None, str] = {number: class_name(field, number) for number in numbers}
    return names | ({None: "(no label)"} if None in found else {})


def missing_classes(schema: Schema, name: str, splits: Mapping[str, Counts]) -> Iterator[str]:
    """Yield a finding for each split that lacks a class of boxes, or of a mask."""
    names = _names(schema, name, splits)
    no_class = (None,) if kind_of(schema[name]).is_boxes else (IGNORE,)
    for split, counts in splits.items():
        found = _by_class(counts)
        if absent := [text for n, text in names.items() if n not in found and n not in no_class]:
            yield f"{split} is missing {plural(len(absent), 'class')} of {name}: {some(absent)}."


def class_table(schema: Schema, name: str, splits: Mapping[str, Counts]) -> list[Markup]:
    """Return the report's section for a field of boxes or a mask."""
    is_boxes, names = kind_of(schema[name]).is_boxes, _names(schema, name, splits)
    whole, each = sum(splits.values(), Counts()), [*map(_by_class, splits.values())]
    totals, sums = _by_class(whole), [counts.total() for counts in each]
    shown = {*sorted(names, key=lambda number: -totals[number])[:MOST_CLASSES]}
    most = max(max(c.values(), default=0) / (n or 1) for c, n in zip(each, sums, strict=True))
    sizes, rows = _SIZES if is_boxes else (), list[list[object]]()
    for number in (number for number in names if number in shown):
        shares = ((c[number], c[number] / (n or 1)) for c, n in zip(each, sums, strict=True))
        rows.append(
            [
                [_swatch(number or 0, is_boxes), names[number]],
                *([f"{n:,} ({share:.1%}) ", meter(share / (most or 1))] for n, share in shares),
                *(f"{whole[number, size]:,}" for size in range(len(sizes))),
            ]
        )
    by_size = [sum(whole[number, size] for number in names) for size in range(len(sizes))]
    rows.append([tag("b", "all"), *(f"{count:,}" for count in (*sums, *by_size))])
    remark = (
        "Sizes are counted over all splits. A small box has under 32 x 32 pixels, and a large one "
        "96 x 96 or more."
        if is_boxes
        else f'0 is drawn with no colour, and {IGNORE}, which usually means "ignore", in stripes.'
    )
    if len(shown) < len(names):
        remark = f"The {len(shown)} commonest of {len(names):,} classes. {remark}"
    title = f"Classes and sizes of {name}" if is_boxes else f"Pixels of {name}, by class"
    return [tag("h2", title), table(["class", *splits, *sizes], rows), tag("small", remark)]


def _swatch(number: int, is_boxes: bool) -> Markup:
    stripes = "repeating-linear-gradient(135deg, #000 0 2px, #fff 2px 4px)"
    special = {} if is_boxes else {0: "#444", IGNORE: stripes}
    colour = special.get(number, f"rgb{class_colour(number)}")
    return tag("span", class_="swatch", style=f"background: {colour}")
