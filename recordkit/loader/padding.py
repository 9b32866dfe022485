"""`pad=`: lists as rectangles, with their lengths beside them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from recordkit import native
from recordkit.columns import Array, Batch, Ints, Ragged, offsets_of, run_numbers
from recordkit.errors import OptionError, whole_number
from recordkit.format import spans
from recordkit.kinds import kind_of
from recordkit.schema import Field, Schema, array_dtype, is_list

Pad: TypeAlias = bool | str | Iterable[str] | Mapping[str, int | None] | None
Widths: TypeAlias = bool | dict[str, int | None]

_MOST_BLOCK_BYTES = 16_000_000_000
_PACKED = "A packed field is stored with zeros, where its segment ids are 0."


def length_of(name: str) -> str:
    """Return the name of the column that has the lengths of a padded field's rows."""
    return f"{name}_length"


def length_columns(schema: Schema) -> dict[str, str]:
    """Return the columns of lengths that padding could add, each with its field."""
    return {length_of(name): name for name in schema if length_of(name) not in schema}


def parse_pad(pad: Pad) -> Widths:
    """Return True for every list, or else the width of each that is named."""
    if pad is None or isinstance(pad, bool):
        return pad or {}
    if not isinstance(pad, Iterable):
        raise OptionError(
            f"pad takes True, or a length for each field, as in pad={{'tokens': {pad!r}}}."
        )
    if not isinstance(pad, Mapping):
        return dict.fromkeys([pad] if isinstance(pad, str) else pad)
    return {
        name: None if width is None else whole_number(f"pad[{name!r}]", width, 1)
        for name, width in pad.items()
    }


class Padding:
    """Which columns are padded, how far and with what.

    In a block, a column that is padded to each batch's longest row is still a `Ragged`. Its rows
    have one length within a batch, so that cutting the block gives rectangles.
    """

    def __init__(self, widths: Widths, value: Any, schema: Schema) -> None:
        self._all, self._value = widths is True, value
        # Detectors pad boxes and labels with -1, which a flag for each box cannot hold.
        self._flags = {name for name, f in schema.items() if f.follows and f.dtype == "bool"}
        self.widths = {} if isinstance(widths, bool) else widths

    def __bool__(self) -> bool:
        return self._all or bool(self.widths)

    def covers(self, name: str, is_ragged: bool) -> bool:
        return name in self.widths or (self._all and is_ragged)

    def check(self, fields: Schema, has_function: bool) -> None:
        """Refuse what does not fit the fields that are read. A function may change them all."""
        named = [*self.widths, *(self._value if isinstance(self._value, Mapping) else ())]
        if not self and not (isinstance(self._value, int) and self._value == 0):
            raise OptionError(f"pad_value has nothing to fill. For lists, pass pad=True. {_PACKED}")
        for name in named:
            if not self.covers(name, True):
                raise OptionError(f"pad_value names {name!r}, and pad does not. Add it to pad.")
            if not has_function and not (name in fields and _has_rows(fields[name])):
                found = f"is {fields[name]}" if name in fields else "is not among the fields read"
                lists = ", ".join(n for n, field in fields.items() if is_list(field)) or "none"
                raise OptionError(f"{name!r} {found}, so it cannot be padded. The lists: {lists}.")
        if not has_function:
            self._check_values([name for name, field in fields.items() if is_list(field)])
        for name, field in () if has_function else fields.items():
            if self.covers(name, is_list(field)):
                self.filler(name, array_dtype(field), field.dtype == "bytes")
                _check_free(name, fields)

    def _check_values(self, lists: Collection[str]) -> None:
        """Refuse a value that would fill nothing, such as one under a mistyped name."""
        padded = [*dict.fromkeys((*self.widths, *(lists if self._all else ())))]
        for name in self._value if isinstance(self._value, Mapping) else ():
            if name not in padded:
                raise OptionError(
                    f"pad_value names {name!r}, which is not among the padded lists: "
                    f"{', '.join(padded) or 'none'}. {_PACKED}"
                )

    def filler(self, name: str, dtype: np.dtype[Any], is_bytes: bool = False) -> Array:
        """Return a column's padding, as an array of no dimensions. For text, 0 is the empty one."""
        value = self._value.get(name, 0) if isinstance(self._value, Mapping) else self._value
        if (
            name in self._flags
            and dtype.kind == "b"
            and isinstance(value, int | float)
            and value < 0
        ):
            value = False
        if dtype.hasobject and isinstance(value, int) and value == 0:
            value = b"" if is_bytes else ""
        try:
            with np.errstate(all="raise"):
                filler = np.array(value, dtype)
            fits = isinstance(value, str | bytes) == dtype.hasobject and value is not None
            if fits and not filler.ndim and (dtype.kind not in "biu" or filler == value):
                return filler
        except (ArithmeticError, TypeError, ValueError):
            pass
        raise OptionError(
            f"{name!r} holds {'text' if dtype.hasobject else dtype}, which cannot be padded with "
            f"{value!r}. Give each field a value that it can hold: pad_value={{{name!r}: ...}}."
        )

    def as_lists(self, columns: Batch) -> Batch:
        """Return the columns with each that is named as a `Ragged`, even if its rows are alike."""
        for name in self.widths:
            if name not in columns:
                raise OptionError(
                    f"pad names {name!r}, and the transform gives only {', '.join(columns)}."
                )
            if not isinstance(column := columns[name], Ragged):
                if column.ndim < 2:
                    raise OptionError(
                        f"pad names {name!r}, and the transform gives no list for it."
                    )
                rows, width, *rest = column.shape
                values = column.reshape(rows * width, *rest)
                columns[name] = Ragged(values, np.arange(rows + 1) * width)
        return columns

    def apply(self, columns: Batch, steps: int) -> tuple[Batch, dict[str, int]]:
        """Return a block of `steps` batches padded, and how many rows of each column were cut."""
        self._check_values([name for name, column in columns.items() if isinstance(column, Ragged)])
        padded, cut = {}, {}
        for name, column in columns.items():
            if not self.covers(name, isinstance(column, Ragged)):
                padded[name] = column
                continue
            _check_free(name, columns)
            lengths, width, values = column.lengths, self.widths.get(name), column.values
            if width:
                cut[name] = int(np.count_nonzero(lengths > width))
                lengths, widths = np.minimum(lengths, width), np.full(len(lengths), width)
            else:
                size = len(lengths) // steps
                widths = np.repeat(lengths.reshape(steps, size).max(1, initial=0), size)
            is_bytes = bool(values.size) and isinstance(values.flat[0], bytes)
            filled = _filled(
                name, column, lengths, widths, self.filler(name, values.dtype, is_bytes)
            )
            padded[name] = (
                filled.values.reshape(len(lengths), width, *values.shape[1:]) if width else filled
            )
            padded[length_of(name)] = lengths
        return padded, cut


def _has_rows(field: Field) -> bool:
    kind = kind_of(field)
    return bool(field.shape) and not (kind.is_image or kind.stays_packed)


def _check_free(name: str, taken: Mapping[str, Any]) -> None:
    if length_of(name) in taken:
        raise OptionError(
            f"Padding {name!r} adds the column {length_of(name)!r}, and there is a field of that "
            "name. Leave it out with fields=, or rename it in a view."
        )


def _filled(name: str, column: Ragged, kept: Ints, widths: Ints, filler: Array) -> Ragged:
    """Return the first `kept` items of each row, filled up to its width."""
    values, offsets = np.ascontiguousarray(column.values), offsets_of(widths)
    shape, starts = (int(offsets[-1]), *values.shape[1:]), column.offsets[:-1]
    item = values.itemsize * int(np.prod(shape[1:]))
    if widths.sum(dtype=float) * item > _MOST_BLOCK_BYTES:
        raise OptionError(
            f"Rows of {name!r} padded to {widths.max():,} would take over 16 GB at once. "
            "Give pad a smaller length, or use a smaller batch."
        )
    if values.dtype.hasobject or not (native.copy_spans and values.size):
        filled = np.full(shape, filler, values.dtype)
        filled[run_numbers(offsets[:-1], kept)] = values[run_numbers(starts, kept)]
        return Ragged(filled, offsets)
    # Each row is two copies: its own items, and then a part of one row of padding.
    padding = np.full((widths.max(initial=0), *shape[1:]), filler, values.dtype)
    edges = np.zeros((2, len(kept), 2), np.int64)
    edges[0, :, 0], edges[1, :, 0], edges[1, :, 1] = starts, starts + kept, widths - kept
    sources = tuple(each.reshape(-1).view(np.uint8) for each in (values, padding))
    owners = np.arange(2 * len(kept)) & 1
    copied = spans.gathered(sources, owners, *(edges.reshape(2, -1) * item))
    return Ragged(copied.values.view(values.dtype).reshape(shape), offsets)
