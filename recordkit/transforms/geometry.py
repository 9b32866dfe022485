"""The steps that crop, resize and turn. Sizes and offsets round as torchvision's do."""

import math
from collections.abc import Sequence
from dataclasses import replace

from recordkit.errors import OptionError, whole_number
from recordkit.images.resize import Size, parse_image_size, with_shorter_side
from recordkit.schema import MAX_PIXELS
from recordkit.transforms.picture import Picture
from recordkit.transforms.steps import Form, Names, Step, numbers

_ATTEMPTS = 10


class _ToOneSize(Step):
    _padding = 0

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

    def _check_on_blocks(self, form: Form) -> None:
        if form.size and any(form.size[axis] % 8 for axis in self._axes):
            raise ValueError(
                f"it is {form.size[0]}x{form.size[1]}, and only whole blocks of 8x8 can be flipped. "
                "Crop it first"
            )


def _bounds(name: str, given: Sequence[float]) -> tuple[float, float]:
    values = numbers(name, given, False)
    if len(values) != 2 or not 0 <= values[0] <= values[1] or not values[name == "scale"]:
        raise OptionError(f"{name} must be a least and a most value above 0, not {given!r}.")
    return values[0], values[1]


class RandomResizedCrop(_ToOneSize):
    """Crop a random box, and resize it to `size`: one side, or (height, width).

    `scale` bounds the box's share of the area, and `ratio` its width over its height.
    """

    draws = 2 * _ATTEMPTS + 2

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        *,
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        super().__init__(size, fields=fields, masks=masks)
        self._scale, self._ratio = _bounds("scale", scale), _bounds("ratio", ratio)

    def _resamples(self, form: Form) -> bool:
        return True

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        picture.crop(*self._box(*picture.size, draws))
        picture.resize(*self._size)

    def _box(self, height: int, width: int, draws: Sequence[float]) -> tuple[int, int, int, int]:
        (least, most), (narrowest, widest) = self._scale, self._ratio
        for at in range(2, self.draws, 2):
            area = height * width * (least + draws[at] * (most - least))
            ratio = narrowest * (widest / narrowest) ** draws[at + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = draws[0] * (height - rows + 1), draws[1] * (width - columns + 1)
                return int(top), int(left), rows, columns
        # No attempt fitted, so take the largest central box whose ratio is allowed.
        rows = max(1, min(height, round(width / narrowest)))
        columns = max(1, min(width, round(height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class Resize(Step):
    """Resize so that the shorter side has this length, and keep the proportions."""

    def __init__(self, shorter_side: int, *, fields: Names = None, masks: Names = None) -> None:
        self._shorter_side = whole_number("shorter_side", shorter_side, 1)
        if self._shorter_side**2 > MAX_PIXELS:
            raise OptionError(
                f"shorter_side {shorter_side} is past the limit of {MAX_PIXELS:,} pixels."
            )
        super().__init__(fields=fields, masks=masks)

    def _form(self, form: Form) -> Form:
        return replace(form, size=form.size and with_shorter_side(form.size, self._shorter_side))

    def _resamples(self, form: Form) -> bool:
        return not form.size or min(form.size) != self._shorter_side

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        picture.resize(*with_shorter_side(picture.size, self._shorter_side))


class CenterCrop(_ToOneSize):
    """Keep the centre: one side, or (height, width). A smaller image is padded with zeros."""

    _cuts_by_pixel = True

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        spare = (has - wanted for has, wanted in zip(picture.size, self._size, strict=True))
        top, left = (round(n / 2) if n >= 0 else -(-n // 2) for n in spare)
        picture.crop(top - top % picture.grid[0], left - left % picture.grid[1], *self._size)


class RandomCrop(_ToOneSize):
    """Keep a random box of `size`, after adding `padding` zeros on each side.

    An image that is still smaller lands at a random place among zeros.
    """

    draws, _cuts_by_pixel = 2, True

    def __init__(
        self, size: Size, padding: int = 0, *, fields: Names = None, masks: Names = None
    ) -> None:
        super().__init__(size, fields=fields, masks=masks)
        self._padding = whole_number("padding", padding)

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        spare = (
            has + 2 * self._padding - n for has, n in zip(picture.size, self._size, strict=True)
        )
        top, left = (
            min(n, 0) + int(draw * (abs(n) // grid + 1)) * grid - self._padding
            for n, draw, grid in zip(spare, draws, picture.grid, strict=True)
        )
        picture.crop(top, left, *self._size)


class RandomFlip(_Turning):
    """Swap left and right in half of the records."""

    draws, _axes = 1, (1,)

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        if draws[0] < 0.5:
            picture.mirror(1)


class Dihedral(_Turning):
    """Apply one of the eight flips and quarter turns. Half of them swap the height and the width."""

    draws, _axes = 3, (0, 1)

    def _form(self, form: Form) -> Form:
        return form if form.size and form.size[0] == form.size[1] else replace(form, size=None)

    def _apply(self, picture: Picture, draws: Sequence[float]) -> None:
        for axis in (0, 1):
            if draws[axis] < 0.5:
                picture.mirror(axis)
        if draws[2] < 0.5:
            picture.transpose()
