"""The steps that change values at random, with torchvision's meaning. They leave masks alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError
from recordkit.text import plural
from recordkit.transforms.geometry import ATTEMPTS, bounds, first_fitting, random_sides
from recordkit.transforms.pictures import Pictures
from recordkit.transforms.steps import Form, Names, Step, check_full_scale, numbers

Spread = float | Sequence[float]
_LIMITS = (
    (0, 1, 1000),
    (-0.5, 0, 0.5),
)  # The least, the idle and the most: of a factor, and of a turn.


def _range(name: str, given: Spread) -> tuple[float, float] | None:
    """Return the least and the most factor, or None if nothing would change."""
    values, (least, idle, most) = numbers(name, given, False), _LIMITS[name == "hue"]
    if len(values) == 1:
        values = max(least, idle - values[0]), idle + values[0]
    if len(values) != 2 or not least <= values[0] <= values[1] <= most:
        raise OptionError(
            f"{name} must be one number that is not negative, or a least and a most factor, "
            f"from {least} to {most}. It cannot be {given!r}."
        )
    return None if values == (idle, idle) else (values[0], values[1])


class ColorJitter(Step):
    """Change the brightness, contrast, saturation and hue by random factors, in a random order.

    A number x draws a factor from 1 - x to 1 + x; for `hue`, a turn from -x to x, 0.5 at most.
    A pair gives the least and the most.
    """

    draws, _brightest = 8, 1

    def __init__(
        self,
        brightness: Spread = 0,
        contrast: Spread = 0,
        saturation: Spread = 0,
        hue: Spread = 0,
        *,
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        self._brightness = _range("brightness", brightness)
        self._contrast = _range("contrast", contrast)
        self._saturation, self._hue = _range("saturation", saturation), _range("hue", hue)
        super().__init__(fields=fields, masks=masks)

    def _form(self, form: Form) -> Form:
        if form.is_mask:
            return form
        if form.is_normalized:
            raise ValueError("it has been normalized. Put ColorJitter before Normalize")
        if form.channels not in (None, 1, 3) or form.dtype == "bool":
            found = f"{plural(form.channels or 1, 'channel')} of {form.dtype or 'numbers'}"
            raise ValueError(f"it has {found}, and only grey and RGB images have such colours")
        check_full_scale(form)
        return form

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        ranges = self._brightness, self._contrast, self._saturation, self._hue
        if any(ranges) and not pictures.is_mask:
            least, most = np.array([each or (0, 0) for each in ranges]).T
            order, used = draws[:, 4:].argsort(1), np.array([*map(bool, ranges)])
            pictures.tint(np.where(used[order], order, -1), least + draws[:, :4] * (most - least))


class RandomErasing(Step):
    """Set a random box to zero, in a share `p` of the records. After `Normalize`, that is the mean.

    `scale` bounds the box's share of the area, and `ratio` its height over its width.
    """

    draws = 2 * ATTEMPTS + 3

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        *,
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        self._p, *others = numbers("p", p, False)
        if others or not 0 <= self._p <= 1:
            raise OptionError(f"p must be from 0 to 1, not {p!r}.")
        self._scale, self._ratio = bounds("scale", scale), bounds("ratio", ratio)
        super().__init__(fields=fields, masks=masks)

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        if not pictures.is_mask:
            pictures.erase(self._boxes(pictures.size, draws))

    def _boxes(self, sizes: Array, draws: Array) -> Array:
        tried = random_sides(sizes, self._scale, self._ratio, draws[:, 3:])[..., ::-1]
        fits: Any = (tried < sizes[:, None]).all(2) & (draws[:, 2:3] < self._p)
        return np.where(fits.any(1)[:, None], first_fitting(sizes, tried, fits, draws), 0)
