"""The image kinds: raw pixels, and PNG or JPEG files."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from recordkit.columns import Array, object_array
from recordkit.images import formats, png
from recordkit.images.header import ImageError
from recordkit.images.resize import with_channels
from recordkit.kinds.plain import Kind, MisfitError, ValueType, tfds_tensor
from recordkit.schema import Field, fixed_shape
from recordkit.threads import parallel_map

_FULL_SCALES = {"uint8": 255, "uint16": 65535}  # These are the dtypes that a file can hold.


def _can_widen(found: int, channels: int) -> bool:
    """Grey can be repeated, and alpha can be opaque. More than four bands must all be there."""
    return found == channels or (found < channels <= 4 and (found == 1 or channels == 4))


class Pixels(Kind):
    """An array that is known to be an image."""

    is_image = True

    @staticmethod
    def claims(field: Field) -> bool:
        return field.encoding == "pixels"

    def _both_have_channels(self, other: Kind) -> bool:
        return other.is_image and len(self.field.shape) == len(other.field.shape) == 3

    def holds(self, other: Kind, casts: bool) -> bool:
        ours, theirs = self.field, other.field
        if not self._both_have_channels(other):
            return not self.holds_files and super().holds(other, casts)
        sized = all(a in (None, b) for a, b in zip(ours.shape[:2], theirs.shape, strict=False))
        channels = _can_widen(theirs.shape[2] or 0, ours.shape[2] or 0)
        return sized and channels and ours.dtype == theirs.dtype

    def restorer(self, other: Kind) -> Callable[[Any], Any] | None:
        # Readers add the channels that a file lacks.
        alike = self.holds_files or self.field.shape == other.field.shape
        if alike and self.holds_files == other.holds_files:
            return None
        return partial(self._restored, other)

    def _restored(self, other: Kind, column: Array) -> Array:
        shape, dtype = fixed_shape(self.field), self.field.dtype

        def one(value: Any) -> Array:
            if isinstance(value, bytes) and not value:  # The record has no image.
                return np.zeros(shape, dtype)
            return with_channels(other.decoded_value(value), shape[2])

        return np.array(parallel_map(one, list(column)), dtype).reshape(-1, *shape)

    def widened(self, other: Kind) -> Field:
        a, b = self.field, other.field
        if not self._both_have_channels(other):
            return a if self.holds_files else super().widened(other)
        channels = sorted({a.shape[2] or 0, b.shape[2] or 0})
        if a.dtype != b.dtype or not (len(channels) == 1 or channels == [1, 3]):
            return a
        if a.shape[:2] == b.shape[:2] and not (self.holds_files or other.holds_files):
            return Field(a.dtype, (*a.shape[:2], channels[-1]), encoding="pixels")
        as_file = a.dtype in _FULL_SCALES and channels[-1] <= 4
        return Field(a.dtype, (None, None, channels[-1]), encoding="image") if as_file else a

    def previews(self, name: str, value: Any) -> list[tuple[str, Array]]:
        if np.ndim(value) == 3 and value.shape[2] > 4:
            return super().previews(f"{name}[..., :3]", value[..., :3])
        return super().previews(name, value)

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
        if not _can_widen(pixels.shape[2], self.channels):
            raise MisfitError(f"{found}, which would lose its colour or its alpha")
        return (
            bytes(value) if header and header.portable else png.encode(np.ascontiguousarray(pixels))
        )

    def _has_type(self, pixels: Array) -> bool:
        sides = zip(self.field.shape[:2], pixels.shape, strict=False)
        return pixels.dtype == self.field.dtype and all(n in (None, found) for n, found in sides)

    def decoded_value(self, value: Any) -> Array:
        header, pixels = formats.decode(value)
        if not self._has_type(pixels):
            raise ImageError(f"it is {header.dtype}{list(header.shape)}, not {self.field}")
        return with_channels(pixels, self.channels)

    def _restored(self, other: Kind, column: Array) -> Array:
        return object_array(parallel_map(png.encode, list(np.ascontiguousarray(column))))

    def undecoded(self) -> Field:
        return Field("bytes", optional=self.field.optional)

    def image_files(self, column: Any) -> Any:
        return column

    def tfds_feature(self) -> tuple[str, dict[str, Any]]:
        return "image_feature.Image", {"image": tfds_tensor(self.field.dtype, self.field.shape)}
