"""Masks and boxes: fields that describe a record's image, and so must move with it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.images import mask_files
from recordkit.images.header import ImageError
from recordkit.images.overlay import with_mask
from recordkit.kinds.image_kinds import ImageFiles, Pixels
from recordkit.kinds.plain import Kind, MisfitError
from recordkit.schema import Field, array_dtype, is_list
from recordkit.text import plural, some

_MASK_NAME = re.compile(r"mask|(?<![a-z])seg(?![b-df-ln-z])|trimap|label_?map|panoptic", re.I)
_BOX_NAME = re.compile(r"box|(?<![a-z])[xy]_?(min|max)", re.I)


class MaskPixels(Pixels):
    """Each pixel is the number of a class."""

    blends = False

    @staticmethod
    def claims(field: Field) -> bool:
        return field.role == "mask" and Pixels.claims(field)

    def widened(self, other: Kind) -> Field:
        return replace(super().widened(other), role="mask") if other.field.role else self.field

    def full_scale(self) -> int | None:
        return None

    def described(self, value: Any) -> str:
        size = "x".join(map(str, np.shape(value)[:2]))
        return f"{size} mask of the classes {some(np.unique(value).tolist())}"

    def previews(self, name: str, value: Any) -> list[tuple[str, Array]]:
        return [(name, with_mask(np.zeros((*value.shape[:2], 3), np.uint8), value, False))]


class MaskFiles(MaskPixels, ImageFiles):
    """A mask as a grey PNG file."""

    @staticmethod
    def claims(field: Field) -> bool:
        return field.role == "mask" and ImageFiles.claims(field)

    def stored_file(self, value: bytes | Array) -> bytes:
        try:
            data, pixels = mask_files.stored(value, self.field.dtype)
        except ImageError as error:
            raise MisfitError(f"is a bad mask: {error}") from None
        if not self._has_type(pixels):
            raise MisfitError(f"is {pixels.dtype}{list(pixels.shape)}, not {self.field}")
        return data


class Boxes(Kind):
    """Each item is the left, top, right and bottom of a box, in the image's pixels."""

    is_boxes = True

    @staticmethod
    def claims(field: Field) -> bool:
        return field.role == "boxes"

    def widened(self, other: Kind) -> Field:
        return replace(super().widened(other), role="boxes") if other.field.role else self.field

    def described(self, value: Any) -> str:
        boxes = [f"[{', '.join(f'{edge:g}' for edge in box)}]" for box in np.asarray(value)[:2]]
        count = plural(len(value), "box")
        return f"{count}: {some(boxes + [''] * (len(value) - 2), 2)}" if boxes else count


def followers(fields: Mapping[str, Field], boxes: str) -> list[str]:
    """Return the fields that have a value for each of a field's boxes."""
    return [name for name, field in fields.items() if field.follows == boxes]


def box_labels(fields: Mapping[str, Field], boxes: str) -> str | None:
    """Return the field with each box's class: `labels`, or else the first that names classes."""
    lists = {n: fields[n] for n in followers(fields, boxes) if fields[n].shape == (None,)}
    if "labels" in lists and array_dtype(lists["labels"]).kind in "iu":
        return "labels"
    return next((name for name, field in lists.items() if field.classes), None)


def class_name(field: Field, number: int) -> str:
    """Return the name of a number in a list, or the number if it has none."""
    return (
        field.classes[number] if field.classes and 0 <= number < len(field.classes) else str(number)
    )


def described_image(fields: Mapping[str, Field]) -> str | None:
    """Return the field that masks and boxes belong to: `image`, or else the first of images."""
    images = [n for n, f in fields.items() if Pixels.claims(f) or ImageFiles.claims(f)]
    return min(images, key=lambda name: (bool(fields[name].role), name != "image"), default=None)


def looks_like_mask(name: str, field: Field) -> bool:
    """Say whether a field with no role has the name and the shape of a mask."""
    is_plane = len(field.shape) in (2, 3) and not is_list(field) and field.dtype != "bits"
    return not field.role and is_plane and bool(_MASK_NAME.search(name))


def looks_like_boxes(name: str, field: Field) -> bool:
    """Say whether a field with no role has the name or the shape of boxes, or of their edges."""
    if field.role or field.follows or field.classes or array_dtype(field).kind not in "iuf":
        return False
    is_named = bool(_BOX_NAME.search(name)) and field.shape[-1:] in ((), (None,), (4,))
    return is_named or field.shape == (None, 4)
