"""What every built-in step is, and the steps that move no pixel."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.schema import Field
from recordkit.text import plural
from recordkit.transforms.pictures import Pictures

Names: TypeAlias = str | Sequence[str] | None


@dataclass(frozen=True)
class Form:
    """What is known of a field's images before any is read. A `size` of None varies."""

    size: tuple[int, int] | None
    channels: int | None  # None where there is no such axis.
    dtype: str
    is_mask: bool = False
    channels_first: bool = False
    is_normalized: bool = False

    @property
    def shape(self) -> tuple[int | None, ...]:
        size = self.size or (None, None)
        if self.channels_first:
            return self.channels or 1, *size
        return (*size, self.channels) if self.channels else size


class Step:
    """It takes `draws` numbers from 0 to 1 for a record, and gives each field the same ones."""

    draws = 0
    _moves = False  # Whether it crops, resizes or turns, so that boxes have to follow.
    _cuts_by_pixel = False  # Fields of different sizes would then get different parts.
    _brightest: float = 0  # If it scales values by their type, about the most that a float may be.

    def __init__(self, *, fields: Names = None, masks: Names = None) -> None:
        self.fields = None if fields is None else _listed(fields)
        self.masks = _listed(masks or ())

    def __repr__(self) -> str:
        settings = (f"{name.lstrip('_')}={v!r}" for name, v in vars(self).items() if v)
        return f"{type(self).__name__}({', '.join(settings)})"

    def _form(self, form: Form) -> Form:
        """Return what becomes of a field. Raise `ValueError` if the step does not fit it."""
        return form

    def _check_on_blocks(self, form: Form) -> None:
        """Raise `ValueError` unless the step is exact on DCT coefficients."""
        raise ValueError("that cannot be done exactly on coefficients. Use decode='ycbcr'")

    def _resamples(self, form: Form) -> bool:
        return False

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        """Tell the pictures what to do. `draws` has a row for each."""
        raise NotImplementedError


def masks_among(fields: Mapping[str, Field], steps: Iterable[Step]) -> set[str]:
    """Return the names whose values must not be blended or normalized."""
    by_kind = {name for name, field in fields.items() if not kind_of(field).blends}
    return by_kind | {name for step in steps for name in step.masks}


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def numbers(name: str, given: Any, positive: bool) -> tuple[float, ...]:
    """Return one number or several as a tuple, or refuse them."""
    try:
        values = tuple(np.atleast_1d(np.asarray(given, float)).ravel().tolist())
    except (TypeError, ValueError):
        values = ()
    if not values or not all(math.isfinite(v) and (v > 0 or not positive) for v in values):
        raise OptionError(f"{name} must be {'positive ' * positive}numbers, not {given!r}.")
    return values


def check_full_scale(form: Form) -> None:
    """Refuse whole numbers that are too wide to be pixels. Scaled by their type, all would be 0."""
    if "int" in form.dtype and np.dtype(form.dtype).itemsize > 2:
        raise ValueError(
            f"it is {form.dtype}. Convert pixels as uint8 or uint16, or as floats from 0 to 1"
        )


class Normalize(Step):
    """Give float32 `(value - mean) / std`, with one number for all channels or one for each.

    Whole numbers are first scaled to 0..1, by the largest value of their type. So is unrounded YCbCr.
    """

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        *,
        fields: Names = None,
        masks: Names = None,
    ) -> None:
        self._mean, self._std = numbers("mean", mean, False), numbers("std", std, True)
        super().__init__(fields=fields, masks=masks)

    @property
    def _brightest(self) -> float:  # type: ignore[override]
        return max(1, *self._std)

    def _form(self, form: Form) -> Form:
        if form.is_mask:
            return form
        if {len(self._mean), len(self._std)} - {1, form.channels}:
            raise ValueError(
                f"it has {plural(form.channels or 1, 'channel')}. Give mean and std a number for each"
            )
        check_full_scale(form)
        if "int" in form.dtype and min(self._mean) > 2 and min(self._std) > 2:
            raise ValueError("it is first scaled to 0..1, so give mean and std on that scale")
        return replace(form, dtype="float32", is_normalized=True)

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        if not pictures.is_mask:
            pictures.normalize((self._mean, self._std))


class ChannelsFirst(Step):
    """Give images the shape (channels, height, width), as PyTorch takes them."""

    def _form(self, form: Form) -> Form:
        return replace(form, channels_first=True)

    def _check_on_blocks(self, form: Form) -> None:
        pass

    def _apply(self, pictures: Pictures, draws: Array) -> None:
        pictures.channels_first = True


class OneStego(Step):
    """Keep one of a record's stego versions, as `stego`. Each epoch picks anew."""

    draws = 1

    def __init__(self) -> None:
        super().__init__()
