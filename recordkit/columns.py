"""A batch is a dict of columns: each an ndarray, or a `Ragged` where lengths differ."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recordkit.errors import OptionError, whole_number

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Batch: TypeAlias = dict[str, Any]

MASK = "__mask__"


def presence(name: str) -> str:
    """Return the name of the bool column that says which rows have the optional field `name`."""
    return f"__has_{name}__"


def offsets_of(lengths: Array) -> Ints:
    """Return 0 and the running totals of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_numbers(starts: Ints, lengths: Ints) -> Ints:
    """Return the numbers of each run, end to end."""
    offsets = offsets_of(lengths)
    numbers: Ints = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return numbers


def object_array(items: list[Any]) -> Array:
    """Return a flat array of the items, without NumPy looking inside them."""
    return np.fromiter(items, object, len(items))


@dataclass(eq=False)  # Lightning casts a batch by setting its parts, and refuses a frozen one.
class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `offsets` starts at 0 and ends at `len(values)`. An integer index gives one row; a slice or a
    list of rows gives a `Ragged`.
    """

    values: Array
    offsets: Ints

    @property
    def lengths(self) -> Ints:
        """The number of values in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            edges = self.offsets[start : max(start, stop) + 1]
            return Ragged(self.values[edges[0] : edges[-1]], edges - edges[0])
        if isinstance(index, slice) or np.ndim(index):
            offsets, index = _as_array(self.offsets), _as_array(index)
            starts, lengths = offsets[:-1][index], (offsets[1:] - offsets[:-1])[index]
            rows = _like(self.offsets, run_numbers(starts, lengths))
            return Ragged(self.values[rows], _like(self.offsets, offsets_of(lengths)))
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def pad(self, value: Any = 0, length: int | None = None) -> Array:
        """Return a rectangle: each row filled up with `value` to `length`, or to the longest row.

        A row that is longer than `length` is cut. Lists of text need text for `value`.
        """
        if _is_tensor(self.values):
            arrays = Ragged(_as_array(self.values), _as_array(self.offsets))
            return _like(self.values, arrays.pad(value, length))  # type: ignore[no-any-return]
        width = self.lengths.max(initial=0) if length is None else whole_number("length", length)
        dtype, kept = self.values.dtype, np.minimum(self.lengths, width)
        try:
            padded = np.full((len(self), width, *self.values.shape[1:]), np.array(value, dtype))
            if dtype.kind in "biu" and np.array(value, dtype) != value:
                raise ValueError
        except (OverflowError, TypeError, ValueError):
            raise OptionError(f"Rows of {dtype} cannot be padded with {value!r}.") from None
        padded[np.arange(width) < kept[:, None]] = self.values[run_numbers(self.offsets[:-1], kept)]
        return padded

    def copy(self) -> "Ragged":
        """Return the same rows in memory of their own."""
        parts: Any = self.values, self.offsets
        return Ragged(*(part.clone() if _is_tensor(part) else part.copy() for part in parts))

    def to(self, device: Any, non_blocking: bool = False) -> "Ragged":
        """Return the rows on a device, as a tensor's `to` does. Text and NumPy arrays stay put."""
        if not _is_tensor(self.values):
            return self
        parts: Any = self.values, self.offsets
        values = parts[0].to(device, non_blocking=non_blocking)
        return Ragged(values, parts[1].to(values.device, non_blocking=non_blocking))

    def pin_memory(self) -> "Ragged":
        """Return the rows in page-locked tensors. Text and NumPy arrays stay put."""
        parts: Any = self.values, self.offsets
        return Ragged(*(part.pin_memory() if _is_tensor(part) else part for part in parts))


def _is_tensor(value: object) -> bool:
    """Say whether this is a tensor of PyTorch or Paddle."""
    return hasattr(value, "cpu")


def _as_array(value: Any) -> Any:
    """Return a tensor as a NumPy array, and anything else as it is."""
    if not _is_tensor(value):
        return value
    # NumPy has no bfloat16, to which a trainer may have cast the batch.
    return (value.float() if "bfloat16" in str(value.dtype) else value).cpu().numpy()


def _like(model: Any, array: Array) -> Any:
    """Return an array as a tensor if `model` is one."""
    return getattr(model, "new_tensor", type(model))(array) if _is_tensor(model) else array


def count_rows(batch: Batch) -> int:
    """Return the number of records in a batch."""
    return len(next(iter(batch.values())))


def blank(shape: tuple[int, ...], dtype: np.dtype[Any], text: bool) -> Array:
    """Return zeros; or, for an object column, empty strings if `text` and empty bytes if not."""
    return (
        np.full(shape, "" if text else b"", object) if dtype.hasobject else np.zeros(shape, dtype)
    )


def cast_exactly(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Return numbers in another dtype, and which of them that changed."""
    with np.errstate(all="ignore"):
        cast = (values if dtype.kind == "c" else values.real).astype(dtype)
        back = (cast if values.dtype.kind == "c" else cast.real).astype(values.dtype)
    # A sign that wraps survives the way back, and a rounded integer compares equal as a float.
    return cast, ((back != values) | (cast != values)) & ((values == values) | (cast == cast))


def concatenate(parts: list[Any]) -> Any:
    """Join the columns of one field, end to end."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Ragged):
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))
    return np.concatenate(parts)


def check_packed_size(found: int | None, shape: Sequence[int]) -> None:
    """Refuse to unpack rows of `found` bytes into a shape that needs another number."""
    count = math.prod(shape)
    if found not in (None, (count + 7) // 8):
        raise OptionError(
            f"{count:,} bits of shape {tuple(shape)} pack into {(count + 7) // 8:,} bytes, not "
            f"{found:,}. Check the shape, and load with unpack=False."
        )
