"""The kinds that store eight values in a byte, the first in the high bit."""

import math
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Batch
from recordkit.images.display import as_rgb
from recordkit.images.resize import Resizing
from recordkit.kinds.plain import LEAST_SIDE, Kind, ValueType
from recordkit.schema import Field, fixed_shape, value_bytes, value_count


class BoolArray(Kind):
    """Only the record's bytes are packed. Every column holds bools."""

    is_bitmap = True

    @staticmethod
    def claims(field: Field) -> bool:
        return field.encoding == "packed"

    def packed(self, values: Array) -> Array:
        return np.packbits(values.reshape(len(values), value_count(self.field)), axis=1)

    def from_bytes(self, rows: Array) -> Array:
        bits = np.unpackbits(rows, axis=1, count=value_count(self.field))
        return bits.view(bool).reshape(len(rows), *fixed_shape(self.field))

    def previews(self, name: str, value: Any) -> list[tuple[str, Array]]:
        if value.ndim not in (2, 3) or min(value.shape[:2]) < LEAST_SIDE:
            return []
        if value.ndim == 2:
            return [(name, as_rgb(value))]
        return [_fullest_slice(name, value, axis) for axis in range(3)]

    def tfds_feature(self) -> tuple[str, dict[str, Any]]:
        return self._tfds_tensor("uint8", (value_bytes(self.field),))


class Bits(BoolArray):
    """Columns are packed too, until the last moment. Then they become float32."""

    stays_packed = True

    @staticmethod
    def claims(field: Field) -> bool:
        return field.dtype == "bits"

    def stored_type(self) -> ValueType:
        return ValueType(np.dtype(np.uint8), (value_bytes(self.field),))

    def packed(self, values: Array) -> Array:
        return values

    def from_bytes(self, rows: Array) -> Array:
        return rows

    def decoded(
        self, name: str, batch: Batch, threads: int | None = None, resize: Resizing | None = None
    ) -> Array:
        if not resize:
            return np.asarray(batch[name])
        bools = BoolArray(Field("bool", self.field.shape, optional=self.field.optional))
        values = bools.decoded(name, batch | {name: bools.from_bytes(batch[name])}, threads, resize)
        return BoolArray(bools.resized(resize.size)).packed(values)

    def unpacked(self, column: Any) -> Array:
        return unpack_bits(column, fixed_shape(self.field))

    def delivered_type(self, unpack: bool = True) -> ValueType:
        return ValueType(np.dtype(np.float32), self.field.shape) if unpack else self.stored_type()

    def measured(self, values: Array) -> tuple[str, Array]:
        shares = np.bitwise_count(values).sum(axis=1) / value_count(self.field)
        return "share of bits set in a record", shares

    def for_json(self, value: Any) -> Any:
        return value.astype(np.uint8)

    def for_table(self, values: Array) -> Array:
        return super().from_bytes(values)


def unpack_bits(packed: Array, shape: tuple[int, ...]) -> Array:
    """Return each row of bytes as float32 0 and 1, in `shape`. The high bit comes first."""
    bits = buffers.empty((len(packed), *shape), np.float32)
    native.unpack_bits(np.ascontiguousarray(packed), math.prod(shape), bits)
    return bits


def _fullest_slice(name: str, grid: Array, axis: int) -> tuple[str, Array]:
    at = int(grid.sum(axis=tuple({0, 1, 2} - {axis})).argmax())
    place = ",".join(str(at) if other == axis else ":" for other in range(3))
    return f"{name}[{place}]", as_rgb(grid.take(at, axis))
