"""What an image file says about itself, before its pixels are decoded."""

from dataclasses import dataclass

from recordkit.schema import MAX_PIXELS


class ImageError(Exception):
    """The bytes are not an image that can be read exactly. The message says why."""


@dataclass(frozen=True)
class Header:
    """The array that decoding gives, and how the file holds it."""

    kind: str
    height: int
    width: int
    channels: int
    dtype: str = "uint8"
    portable: bool = False  # TensorFlow and our decoder get the same pixels from these bytes.
    remark: str = ""  # What users should know, worded to follow "3 images: ".
    turn: int = 1  # The EXIF orientation, which decoding does not apply.
    extra_bands: int = 0  # The last channels, where they are neither colour nor alpha.
    has_more_pages: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.height * self.width <= MAX_PIXELS:
            raise ImageError(
                f"it has {self.height:,} x {self.width:,} pixels, and the limit is 1 to {MAX_PIXELS:,}"
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def has_alpha(self) -> bool:
        return self.channels in (2, 4) and not self.extra_bands
