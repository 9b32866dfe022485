"""The steps that crop, resize and turn. Sizes and offsets round as torchvision's do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError, one_of, whole_number
from recordkit.images.resize import Size, parse_image_size, with_shorter_side
from recordkit.schema import MAX_PIXELS
from recordkit.transforms.jobs import BICUBIC, BILINEAR
from recordkit.transforms.pictures import Pictures, check_fill
from recordkit.transforms.steps import Form, Names, Step, numbers

ATTEMPTS = 10
_FILTERS = {"bilinear": BILINEAR, "bicubic": BICUBIC}


class _ToOneSize(Step):
    _padding, _moves = 0, True

    def __init__(self, size: Size, *, fields: Names = None, masks: Names = None) -> None:
        if (parsed := parse_image_size("size", size)) is None:
            raise OptionError("size must be one side or (height, width), not None.")
        self._size = parsed
        super().__init__(fields=fields, masks=masks)

    def _form(self, form: Form) -> Form:
        return replace(form, size=self._size)

    def _check_on_blocks(self, form: Form) -> None:
        if self._resamples(form):
            super()._check_on_blocks(form)
        if form.size and any(a > b for a, b in zip(self._size, form.size, strict=True)):
            raise ValueError(f"it is only {form.size[0]}x{form.size[1]}. Make the crop smaller")
        if any(side % 8 for side in self._size) or self._padding:
            raise ValueError("a crop of coefficients is whole blocks of 8x8, with no padding")


class _Turning(Step):
    _axes: tuple[int, ...]
    _moves = True

    def _check_on_blocks(self, form: Form) -> None:
        if form.size and any(form.size[axis] % 8 for axis in self._axes):
            raise ValueError(
                f"it is {form.size[0]}x{form.size[1]}, and only whole blocks of 8x8 can be flipped. "
                "Crop it first"
            )


def bounds(name: str, given: Sequence[float]) -> tuple[float, float]:
    values = numbers(name, given, False)
    if len(values) != 2 or not 0 <= values[0] <= values[1] or not values[name == "scale"]:
        raise OptionError(f"{name} must be a least and a most value above 0, not {given!r}.")
    return values[0], values[1]


def random_sides(
    sizes: Array, scale: tuple[float, float], ratio: tuple[float, float], draws: Array
) -> Array:
    """Return a height and a width for each image and attempt. `ratio` bounds width over height."""
    areas = sizes.prod(1)[:, None] * (scale[0] + draws[:, ::2] * (scale[1] - scale[0]))
    ratios = ratio[0] * (ratio[1] / ratio[0]) ** draws[:, 1::2]
    return np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], 2)))  # type: ignore[no-any-return]


def first_fitting(sizes: Array, tried: Array, fits: Array, draws: Array) -> Array:
    """Return the first attempt that fits, as a box at the place that the first two draws give."""
    sides = np.minimum(tried[np.arange(len(sizes)), fits.argmax(1)], sizes)
    return np.concatenate([draws[:, :2] * (sizes - sides + 1), sides], 1).astype(np.int64)


class _Resizing(Step):
    _interpolation, _moves = "bilinear", True

    def _interpolate(self, interpolation: str) -> None:
        interpolation = getattr(interpolation, "value", interpolation)  # torchvision has an enum.
        one_of("interpolation", interpolation, _FILTERS)
        if interpolation != self._interpolation:
            self._interpolation = interpolation


class RandomResizedCrop(_ToOneSize, _Resizing):
    """Crop a random box, and resize it to `size`: one side, or (height, width).

    `scale` bounds the box's share of the area, and `ratio` its width over its height.
    `interpolation` is "bilinear" or "bicubic".
    """

    draws = 2 * ATTEMPTS + 2

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        *,
        interpolation: str = "bilinear",
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        super().__init__(size, fields=fields, masks=masks)
        self._scale, self._ratio = bounds("scale", scale), bounds("ratio", ratio)
        self._interpolate(interpolation)

    def _resamples(self, form: Form) -> bool:
        return True

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        boxes = self._boxes(pictures.size, draws)
        pictures.crop(boxes[:, :2], boxes[:, 2:])
        pictures.resize(self._size, _FILTERS[self._interpolation])

    def _boxes(self, sizes: Array, draws: Array) -> Array:
        tried = random_sides(sizes, self._scale, self._ratio, draws[:, 2:])
        fits: Any = ((tried > 0) & (tried <= sizes[:, None])).all(2)
        boxes = first_fitting(sizes, tried, fits, draws)
        # Where no attempt fitted, take the largest central box whose ratio is allowed.
        if (failed := ~fits.any(1)).any():
            own = sizes[failed]
            allowed = np.column_stack([own[:, 1] / self._ratio[0], own[:, 0] * self._ratio[1]])
            sides = np.rint(allowed).clip(1, own)
            boxes[failed] = np.concatenate([(own - sides) // 2, sides], 1)
        return boxes


class Resize(_Resizing):
    """Resize so that the shorter side has this length, and keep the proportions.

    Given (height, width), resize to exactly that. `interpolation` is "bilinear" or "bicubic".
    """

    _size: tuple[int, int] | None = None

    def __init__(
        self,
        shorter_side: int | Sequence[int],
        *,
        interpolation: str = "bilinear",
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        if np.ndim(shorter_side):
            self._size = parse_image_size("The size", shorter_side)
        else:
            self._shorter_side = whole_number("shorter_side", shorter_side, 1)
            if self._shorter_side**2 > MAX_PIXELS:
                raise OptionError(
                    f"shorter_side {shorter_side} is past the limit of {MAX_PIXELS:,} pixels."
                )
        self._interpolate(interpolation)
        super().__init__(fields=fields, masks=masks)

    def _form(self, form: Form) -> Form:
        size = self._size or (form.size and with_shorter_side(form.size, self._shorter_side))
        return replace(form, size=size)

    def _resamples(self, form: Form) -> bool:
        return not form.size or self._form(form).size != form.size

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        sizes = pictures.size
        sides = self._size or self._shorter_side * sizes // sizes.min(1, keepdims=True)
        pictures.resize(sides, _FILTERS[self._interpolation])


class _Padding(_ToOneSize):
    _fill = _mask_fill = 0.0

    def __init__(
        self, size: Size, *, fields: Names = None, masks: Names = None, mask_fill: int = 0
    ) -> None:
        super().__init__(size, fields=fields, masks=masks)
        self._mask_fill = _one_value("mask_fill", mask_fill)

    def _form(self, form: Form) -> Form:
        if form.dtype:
            check_fill(self._mask_fill if form.is_mask else self._fill, np.dtype(form.dtype))
        return super()._form(form)

    def _cut(self, pictures: Pictures, corners: Array) -> None:
        pictures.crop(corners, self._size, self._mask_fill if pictures.is_mask else self._fill)


def _one_value(name: str, given: Any) -> float:
    if len(values := {*numbers(name, given, False)}) > 1:
        raise OptionError(f"{name} must be one value for all channels, not {given!r}.")
    return values.pop()


class Letterbox(_Padding, _Resizing):
    """Resize to fit into `size` with the same proportions, and pad evenly on both sides.

    Images are padded with `fill` in every channel, and masks with `mask_fill`.
    """

    def __init__(
        self,
        size: Size,
        fill: float = 0,
        *,
        interpolation: str = "bilinear",
        fields: Names = None,
        masks: Names = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(size, fields=fields, masks=masks, mask_fill=mask_fill)
        self._fill = _one_value("fill", fill)
        self._interpolate(interpolation)

    def _resamples(self, form: Form) -> bool:
        return not form.size or min(np.subtract(self._size, form.size)) != 0

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        sizes = pictures.size
        sides = np.rint(sizes * (self._size / sizes).min(1, keepdims=True)).clip(1).astype(np.int64)
        pictures.resize(sides, _FILTERS[self._interpolation])
        self._cut(pictures, -((self._size - sides) // 2))


class CenterCrop(_Padding):
    """Keep the centre: one side, or (height, width).

    A smaller image is padded with zeros, and its mask with `mask_fill`.
    """

    _cuts_by_pixel = True

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        spare = pictures.size - self._size
        corners = np.where(spare >= 0, np.rint(spare / 2).astype(np.int64), -(-spare // 2))
        self._cut(pictures, corners - corners % pictures.grid)


class RandomCrop(_Padding):
    """Keep a random box of `size`, after adding `padding` zeros on each side.

    An image that is still smaller lands at a random place among zeros. Masks are padded with
    `mask_fill`.
    """

    draws, _cuts_by_pixel = 2, True

    def __init__(
        self,
        size: Size,
        padding: int = 0,
        *,
        fields: Names = None,
        masks: Names = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(size, fields=fields, masks=masks, mask_fill=mask_fill)
        self._padding = whole_number("padding", padding)

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        spare, grid = pictures.size + 2 * self._padding - self._size, pictures.grid
        places = (draws * (abs(spare) // grid + 1)).astype(np.int64) * grid
        self._cut(pictures, np.minimum(spare, 0) + places - self._padding)


class RandomFlip(_Turning):
    """Swap left and right in half of the records."""

    draws, _axes = 1, (1,)

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        pictures.mirror(1, draws[:, 0] < 0.5)


class Dihedral(_Turning):
    """Apply one of the eight flips and quarter turns. Half of them swap the height and the width."""

    draws, _axes = 3, (0, 1)

    def _form(self, form: Form) -> Form:
        return form if form.size and form.size[0] == form.size[1] else replace(form, size=None)

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        for axis in (0, 1):
            pictures.mirror(axis, draws[:, axis] < 0.5)
        pictures.transpose(draws[:, 2] < 0.5)
