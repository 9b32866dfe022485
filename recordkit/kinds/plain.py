"""The plain kind: numbers, text and bytes that mean only themselves. Other kinds override it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from recordkit.columns import Array, Batch, object_array, presence
from recordkit.errors import BadRecordError
from recordkit.images.display import as_rgb
from recordkit.images.header import ImageError
from recordkit.images.resize import Resizing
from recordkit.schema import NUMBERS, Field, array_dtype, fixed_shape, is_list, label_classes
from recordkit.text import plural, some
from recordkit.threads import parallel_map

_LONGEST_TEXT, _MOST_LISTED = 70, 16
LEAST_SIDE = 8  # A smaller array is a table of numbers, and is not drawn.


class MisfitError(Exception):
    """A value does not fit its field. The message follows the field's name."""


class ValueType(NamedTuple):
    """Of one row of a column. In a list, the first dimension is that of its items."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class Kind:
    """How a field's values are checked, stored, decoded, moved, shown and exported.

    A stored column is what sources give and shards hold. A delivered one is what readers get.
    """

    field: Field

    is_image: ClassVar[bool] = False  # Steps and `image_size` move it without being told to.
    blends: ClassVar[bool] = True  # If not, they treat it as a field that is named in `masks`.
    holds_files: ClassVar[bool] = False  # A stored value is a file's bytes, for `decoded`.
    stays_packed: ClassVar[bool] = False  # A column is compact until `unpacked` is called.
    is_boxes: ClassVar[bool] = False  # Its items are places in the record's image.
    is_bitmap: ClassVar[bool] = False  # A value is an array of yes and no.

    @staticmethod
    def claims(field: Field) -> bool:
        """Say whether a field is of this kind."""
        return True

    # Checked and stored.

    def stored_type(self) -> ValueType:
        """Return the type of a row of the stored column; for a list, of one of its items."""
        return ValueType(array_dtype(self.field), fixed_shape(self.field))

    def allowed(self) -> range | None:
        """Return the numbers that a value can be, if those are fewer than its dtype holds."""
        return None

    def stored_file(self, value: bytes | Array) -> bytes:
        """Return the file to store for a file or an array, or raise `MisfitError`."""
        raise NotImplementedError("Only a kind that holds files has this.")

    def packed(self, values: Array) -> Array:
        """Return a stored column's values as the bytes of a record hold them."""
        return values

    # Decoded.

    def from_bytes(self, rows: Array) -> Array:
        """Return the stored column, from a row of bytes for each value."""
        dtype = array_dtype(self.field)
        values = rows.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
        return values.reshape(len(rows), *fixed_shape(self.field))

    def decoded_value(self, value: Any) -> Any:
        """Return one stored value with any file decoded. A bad file raises `ImageError`."""
        return value

    def decoded(
        self,
        name: str,
        batch: Batch,
        threads: int | None = None,
        resize: Resizing | None = None,
    ) -> Array:
        """Return a stored column as arrays, with zeros for a missing value.

        Those that may differ in size come in an object array. A bad file raises `BadRecordError`.
        """
        field, column = self.field, batch[name]
        shape = (*resize.size, *field.shape[2:]) if resize else field.shape
        if not self.holds_files and shape == field.shape:
            return np.asarray(column)
        has = batch[presence(name)] if field.optional else np.ones(len(column), bool)

        def one(row: int) -> Array:
            if not has[row]:
                return np.zeros([n or 1 for n in shape], field.dtype)
            try:
                pixels = self.decoded_value(column[row])
            except ImageError as error:
                raise BadRecordError(row, f"{name!r} is a bad image: {error}") from None
            owned: Array = np.require(resize(pixels) if resize else pixels, requirements=["C", "W"])
            return owned

        values = parallel_map(one, range(len(column)), threads)
        if None in shape:
            return object_array(values)
        return np.stack(values) if values else np.empty([0, *(n or 0 for n in shape)], field.dtype)

    def undecoded(self) -> Field:
        """Return the field that a reader gets with `decode=False`."""
        return self.field

    def unpacked(self, column: Any) -> Any:
        """Return a column as a reader gets it with `unpack=True`."""
        return column

    def delivered_type(self, unpack: bool = True) -> ValueType:
        """Return the type of a value in a batch."""
        return ValueType(array_dtype(self.field), self.field.shape)

    @property
    def varies_in_size(self) -> bool:
        """Say whether delivered values cannot be stacked, although the field is no list."""
        return None in self.field.shape and not is_list(self.field)

    # Compared with another dataset's. `dataset/agreement` asks these.

    def holds(self, other: "Kind", casts: bool) -> bool:
        """Say whether the field may take another's values. With `casts`, numbers of another type."""
        ours, theirs = self.field, other.field
        if len(ours.shape) != len(theirs.shape) or other.holds_files or label_classes(theirs):
            return False
        numbers = ours.dtype in NUMBERS and theirs.dtype in NUMBERS
        wider = casts and numbers and ("int" not in ours.dtype or "int" in theirs.dtype)
        shaped = ours.shape == theirs.shape or (
            is_list(ours) and ours.shape[1:] == theirs.shape[1:]
        )
        return shaped and (ours.dtype == theirs.dtype or wider)

    def restorer(self, other: "Kind") -> Callable[[Any], Any] | None:
        """Return what stores a column of a field that it `holds` as its own, if that differs."""
        return None

    def widened(self, other: "Kind") -> Field:
        """Return a field for the values of both, or else its own."""
        a, b = self.field, other.field
        numeric = a.dtype in NUMBERS and b.dtype in NUMBERS
        shaped = a.shape == b.shape or ((is_list(a) or is_list(b)) and a.shape[1:] == b.shape[1:])
        if other.holds_files or not shaped or not (numeric or a.dtype == b.dtype):
            return a
        dtype = np.result_type(a.dtype, b.dtype).name if numeric else a.dtype
        shape = b.shape if is_list(b) else a.shape
        is_pixels = (self.is_image or other.is_image) and None not in shape
        return Field(dtype, shape, encoding="pixels" if is_pixels else None)

    # Moved.

    @property
    def can_move(self) -> bool:
        """Say whether a value is a plane of numbers, which can be cropped, turned and resized."""
        field = self.field
        return (
            len(field.shape) in (2, 3) and array_dtype(field).kind in "biuf" and not is_list(field)
        )

    def resized(self, size: tuple[int, int]) -> Field:
        """Return the field of values that `can_move`, once they have this height and width."""
        encoding = "pixels" if self.is_image else self.field.encoding
        return replace(self.field, shape=(*size, *self.field.shape[2:]), encoding=encoding)

    def at_size(self, size: tuple[int, int] | None) -> Field:
        """Return the field that a reader gets with `image_size` and no transform."""
        return self.resized(size) if size and self.is_image else self.field

    def full_scale(self) -> int | None:
        """Return the brightest value, if a model should scale the values as pixels."""
        return 255 if self.field.dtype == "uint8" and len(self.field.shape) >= 2 else None

    # Shown.

    def described(self, value: Any) -> str:
        """Return a delivered value as one short line."""
        if not isinstance(value, np.ndarray):
            return _scalar(value)
        shape = "x".join(map(str, value.shape)) or "1"
        if value.size > _MOST_LISTED and (self.is_bitmap or value.dtype == bool):
            return f"{shape} bits, {np.count_nonzero(value):,} set"
        if value.size > _MOST_LISTED and value.dtype.kind in "iuf":
            return f"{shape} {self.field.dtype}, from {value.min()} to {value.max()}"
        shown = [_scalar(item) for item in value.flat[:_MOST_LISTED]]
        return f"[{some(shown + [''] * (value.size - len(shown)), _MOST_LISTED)}]"

    def previews(self, name: str, value: Any) -> list[tuple[str, Array]]:
        """Return a caption and uint8 RGB pixels for each picture that shows a delivered value."""
        shape = np.shape(value)
        if not self.can_move or (len(shape) == 3 and shape[2] > 4):
            return []
        return [(name, as_rgb(value))] if self.is_image or min(shape[:2]) >= LEAST_SIDE else []

    def measured(self, values: Array) -> tuple[str, Array]:
        """Return real numbers that sum up stored values in a report, after what they are."""
        if values.dtype.hasobject:
            return "lengths", np.fromiter(map(len, values.flat), np.int64, values.size)
        if values.dtype.kind == "c":
            return "magnitudes", np.abs(values)
        return "values", values.view(np.uint8) if values.dtype == bool else values

    # Exported.

    def for_json(self, value: Any) -> Any:
        """Return a delivered value in the type that JSON should give it."""
        return value

    def for_table(self, values: Array) -> Array:
        """Return stored values as a table's cells hold them."""
        return values

    def image_files(self, column: Any) -> Any:
        """Return a stored column as image files, or None if a table should hold numbers."""
        return None

    def tfds_feature(self) -> tuple[str, dict[str, Any]]:
        """Return the class that TFDS reads the field with, and the member that describes it."""
        stored = self.stored_type()
        dtype = "string" if stored.dtype.hasobject else stored.dtype.name
        return self._tfds_tensor(dtype, self.field.shape)

    def _tfds_tensor(self, dtype: str, shape: tuple[int | None, ...]) -> tuple[str, dict[str, Any]]:
        in_bytes = "zlib" if self.field.compressed else "bytes"
        encoding = "none" if self.field.encoding.endswith("_list") else in_bytes
        content = tfds_tensor(dtype, shape) | {"encoding": encoding}
        return "tensor_feature.Tensor", {"tensor": content}


def tfds_tensor(dtype: str, shape: tuple[int | None, ...]) -> dict[str, Any]:
    return {"dtype": dtype, "shape": {"dimensions": [str(n or -1) for n in shape]}}


def _scalar(value: Any) -> str:
    if not isinstance(value, str | bytes):
        return str(value)
    unit = "character" if isinstance(value, str) else "byte"
    start = value[: _LONGEST_TEXT if isinstance(value, str) else _LONGEST_TEXT // 2]
    return repr(value) if start == value else f"{start!r}... ({plural(len(value), unit)})"
