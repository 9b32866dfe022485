"""Blending an image that has alpha onto a colour."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array
from recordkit.errors import OptionError

Colour: TypeAlias = str | int | Sequence[int]


@dataclass(frozen=True)
class Background:
    """Red, green and blue, from 0 to 255 whatever the depth of the images."""

    rgb: tuple[int, ...]

    @classmethod
    def of(cls, colour: Colour) -> "Background":
        """Read a name, `#rrggbb`, one level of grey, or three numbers."""
        levels = np.ravel(_numbers_in(colour) if isinstance(colour, str) else colour)
        whole = levels.dtype.kind in "iu" and len(levels) in (1, 3)
        if not whole or levels.min() < 0 or levels.max() > 255:
            raise OptionError(
                f"--background cannot be {colour!r}. Give an opaque colour: a name such as white, "
                "#rrggbb, or one or three whole numbers from 0 to 255."
            )
        return cls(tuple(np.broadcast_to(levels, 3).tolist()))

    def __str__(self) -> str:
        return f"#{bytes(self.rgb).hex()}"

    def channels_after(self, channels: int) -> int:
        """Return the channels of a blended image. Grey stays grey only on grey."""
        return 1 if channels == 2 and len({*self.rgb}) == 1 else 3

    def under(self, pixels: Array) -> Array:
        """Return the image without its last channel, alpha, like Pillow's `alpha_composite`."""
        rgb = np.array(self.rgb[: self.channels_after(pixels.shape[2])])
        colour, alpha = pixels[..., :-1], pixels[..., -1:]
        if pixels.dtype.kind == "f":
            return np.asarray(colour * alpha + rgb / 255 * (1 - alpha), pixels.dtype)
        opaque = int(np.iinfo(pixels.dtype).max)
        wide = f"{pixels.dtype.kind}{min(8, 2 * pixels.itemsize)}"
        alpha, behind = alpha.astype(wide), np.array([int(n) * opaque // 255 for n in rgb], wide)
        total = colour * alpha + behind * (opaque - alpha)
        return np.asarray((total + opaque // 2) // opaque, pixels.dtype)


def _numbers_in(text: str) -> Sequence[int]:
    if match := re.fullmatch(r"\(?([0-9]{1,3}(?:[, ]+[0-9]{1,3})*)\)?", text.strip()):
        return [*map(int, re.split("[, ]+", match[1]))]
    from PIL import ImageColor

    with suppress(ValueError):
        return ImageColor.getrgb(text.strip())
    return []
