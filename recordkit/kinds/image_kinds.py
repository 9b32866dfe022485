"""The image kinds: raw pixels, and PNG or JPEG files."""

from typing import Any

import numpy as np

from recordkit.columns import Array
from recordkit.images import formats, png
from recordkit.images.header import ImageError
from recordkit.images.resize import with_channels
from recordkit.kinds.plain import Kind, MisfitError, Motion, ValueType, tfds_tensor
from recordkit.parallel.threads import parallel_map
from recordkit.schema import Field

_FULL_SCALES = {"uint8": 255, "uint16": 65535}  # These are the dtypes that a file can hold.


class Pixels(Kind):
    """An array that is known to be an image."""

    motion = Motion.AS_IMAGE

    @staticmethod
    def claims(field: Field) -> bool:
        return field.encoding == "pixels"

    def full_scale(self) -> int | None:
        return _FULL_SCALES.get(self.field.dtype)

    def image_files(self, column: Any) -> Any:
        if self.field.dtype not in _FULL_SCALES or (*self.field.shape, 1)[2] not in range(5):
            return None
        return parallel_map(lambda pixels: png.encode(np.atleast_3d(pixels)), list(column))


class ImageFiles(Pixels):
    """A file may have fewer channels than its field. Then grey is repeated, and alpha is opaque."""

    holds_files = True

    @staticmethod
    def claims(field: Field) -> bool:
        return field.encoding == "image"

    @property
    def channels(self) -> int:
        return self.field.shape[2] or 0

    def stored_type(self) -> ValueType:
        return ValueType(np.dtype(object), ())

    def stored_file(self, value: bytes | Array) -> bytes:
        """Keep a file that every reader decodes alike. Anything else becomes a PNG."""
        try:
            header, pixels = (
                formats.decode(value, True) if isinstance(value, bytes) else (None, value)
            )
        except ImageError as error:
            raise MisfitError(f"is a bad image: {error}") from None
        pixels = np.atleast_3d(pixels)
        found = f"is {pixels.dtype}{list(pixels.shape)}, not {self.field}"
        if pixels.ndim != 3 or not pixels.size or not self._has_type(pixels):
            raise MisfitError(found)
        if not self._can_hold(pixels.shape[2]):
            raise MisfitError(f"{found}, which would lose its colour or its alpha")
        return (
            bytes(value) if header and header.portable else png.encode(np.ascontiguousarray(pixels))
        )

    def _has_type(self, pixels: Array) -> bool:
        sides = zip(self.field.shape[:2], pixels.shape, strict=False)
        return pixels.dtype == self.field.dtype and all(n in (None, found) for n, found in sides)

    def _can_hold(self, channels: int) -> bool:
        return channels in (1, self.channels) or channels < self.channels == 4

    def decoded_value(self, value: Any) -> Array:
        header, pixels = formats.decode(value)
        if not self._has_type(pixels):
            raise ImageError(f"it is {header.dtype}{list(header.shape)}, not {self.field}")
        return with_channels(pixels, self.channels)

    def undecoded(self) -> Field:
        return Field("bytes", optional=self.field.optional)

    def image_files(self, column: Any) -> Any:
        return column

    def tfds_feature(self) -> tuple[str, dict[str, Any]]:
        return "image_feature.Image", {"image": tfds_tensor(self.field.dtype, self.field.shape)}
