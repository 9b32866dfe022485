"""From the records that a user's function returns, back to columns of the same form in each batch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Batch, Ragged, cast_exactly, object_array, offsets_of, presence
from recordkit.errors import OptionError
from recordkit.kinds import kind_of
from recordkit.schema import Field, Schema, array_dtype, fixed_shape, is_list


@dataclass(frozen=True)
class ColumnForm:
    """`shape` is that of a value, or in a list that of an item."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_list: bool
    is_guess: bool = False  # Only empty lists of no type were seen.


Forms: TypeAlias = Mapping[str, ColumnForm]
NameOf: TypeAlias = Callable[[int], str]


class Gatherer:
    """The first block settles each column's form, and later ones are held to it.

    `lists` are known to be lists. With `one_at_a_time`, a block is one record of any shapes.
    """

    def __init__(self, fields: Schema, lists: Collection[str], one_at_a_time: bool) -> None:
        self._fields, self._lists, self._one_at_a_time = fields, lists, one_at_a_time
        self.forms: dict[str, ColumnForm] = {}

    def columns(
        self, records: list[Batch], name_of: NameOf, ask_more: Callable[[], Forms] = dict
    ) -> Batch:
        """`ask_more` gives the forms of other records, should these leave one in doubt."""
        for row, record in enumerate(records):
            if record.keys() != records[0].keys():
                raise OptionError(
                    f"The transform gave {name_of(row)} the fields {', '.join(record)}, and another "
                    f"{', '.join(records[0])}. Give every record the same."
                )
        batch, more = dict[str, Any](), None
        for name in records[0]:
            field, values = self._fields.get(name), [record[name] for record in records]
            has = np.array([value is not None for value in values])
            if not has.all() and not (field and field.optional):
                row = int(has.argmin())
                raise OptionError(f"The transform gave {name_of(row)} None for {name!r}.")
            if (texts := _texts(field, values)) is not None:
                batch[name] = texts
            else:
                arrays = [_as_array(name, row, value, name_of) for row, value in enumerate(values)]
                if name not in self.forms:
                    form = self._form(name, values, arrays)
                    if self._is_in_doubt(name, form):
                        more = ask_more() if more is None else more
                        form = _merged(form, more.get(name, form))
                    self.forms.setdefault(name, form)
                batch[name] = self._column(name, arrays, name_of)
            batch |= {presence(name): has} if field and field.optional else {}
        return batch

    def _may_be_list(self, name: str) -> bool:
        field = self._fields.get(name)
        return not (self._one_at_a_time or (field and kind_of(field).is_image))

    def _is_in_doubt(self, name: str, form: ColumnForm) -> bool:
        field = self._fields.get(name)
        is_new = not field or field.shape != form.shape
        may_vary = bool(form.shape) and not form.is_list and is_new and self._may_be_list(name)
        return form.is_guess or may_vary

    def _form(self, name: str, values: list[Any], arrays: list[Array | None]) -> ColumnForm:
        field, given = self._fields.get(name), [a for a in arrays if a is not None]
        stored_list = field if field and is_list(field) else None
        full = [array for array in given if array.size]
        # An empty array tells its type and shape, unless NumPy has only made them up for `[]`.
        telling = full or [a for a in given if a.ndim > 1 or a.dtype != np.float64]
        if not telling and field and (stored_list or not given):
            shape = fixed_shape(field) if stored_list else tuple(n or 1 for n in field.shape)
            return ColumnForm(array_dtype(field), shape, bool(stored_list))
        if not telling:
            return ColumnForm(np.dtype(np.int64), (), True, is_guess=True)
        like, dtype = telling[0], np.result_type(*{array.dtype for array in telling})
        if stored_list and like.ndim and dtype.kind in "iuf":
            dtype = _kept_type(array_dtype(stored_list), dtype, values, full)
        varies = not full or any(array.shape[:1] != like.shape[:1] for array in given)
        named = bool(stored_list) or name in self._lists
        as_list = bool(like.ndim) and (named or (varies and self._may_be_list(name)))
        return ColumnForm(dtype, like.shape[as_list:], as_list)

    def _column(self, name: str, arrays: list[Array | None], name_of: NameOf) -> Any:
        """Return the values of one field as a column. A missing one is zero or empty."""
        form = self.forms[name]
        if form.is_list:
            none = np.zeros((0, *form.shape), form.dtype)
            rows = [none if a is None or a.shape[:1] == (0,) else a for a in arrays]
            for row, array in enumerate(rows):
                if not array.ndim or array.shape[1:] != form.shape:
                    raise _other_shape(name, name_of(row), array.shape, form)
            lengths = np.array([*map(len, rows)])
            return Ragged(np.concatenate(self._typed(name, rows, name_of)), offsets_of(lengths))
        # A function may change the size of its images from one epoch to the next.
        shape = next((array.shape for array in arrays if array is not None), form.shape)
        rows = [np.zeros(shape, form.dtype) if array is None else array for array in arrays]
        for row, array in enumerate(rows):
            if array.shape == shape == form.shape:
                continue
            is_longer = array.shape[1:] == form.shape[1:] or array.shape == (0,)
            if is_longer and form.shape and array.shape != form.shape and self._may_be_list(name):
                raise OptionError(
                    f"The transform gave {name_of(row)} a {name!r} of shape {array.shape}, and all of "
                    f"the first records {form.shape}. If it is a list, name it in pad=, as in "
                    f"pad={{{name!r}: None}}. Otherwise give it one size."
                )
            if array.shape != shape:
                raise _other_shape(name, name_of(row), array.shape, replace(form, shape=shape))
        out = buffers.empty((len(rows), *shape), form.dtype)
        return np.stack(self._typed(name, rows, name_of), out=out)

    def _typed(self, name: str, rows: list[Array], name_of: NameOf) -> list[Array]:
        """Return the rows in the column's type. No whole number changes, and no fraction is lost."""
        dtype = self.forms[name].dtype
        for row, array in enumerate(rows):
            if array.dtype == dtype:
                continue
            fits = (array.dtype.kind in "OUS") == dtype.hasobject
            if fits and (dtype.hasobject or array.dtype.kind == dtype.kind == "f"):
                rows[row] = array.astype(dtype)
            elif fits:
                rows[row], changed = cast_exactly(array, dtype)
                fits = np.can_cast(array.dtype, dtype) or not changed.any()
            if not fits:
                raise OptionError(
                    f"The transform gave {name_of(row)} a {name!r} of {array.dtype}, which does not "
                    f"fit the {dtype} of the first records. Return a NumPy array of one type each "
                    "time, even where it is empty."
                )
        return rows


def _texts(field: Field | None, values: list[Any]) -> Array | None:
    """Return a column of text or bytes, if that is what the values are."""
    first = next((value for value in values if value is not None), None)
    if first is None and field and field.dtype in ("string", "bytes") and not field.shape:
        first = "" if field.dtype == "string" else b""
    if not isinstance(first, str | bytes):
        return None
    return object_array([first[:0] if value is None else value for value in values])


def _as_array(name: str, row: int, value: Any, name_of: NameOf) -> Array | None:
    try:
        array = None if value is None else np.asarray(value)
    except ValueError:
        raise OptionError(
            f"The transform gave {name_of(row)} a {name!r} whose items differ in length. Only the "
            "first dimension can vary. Give the items one length, or return them end to end."
        ) from None
    # NumPy's own strings lose the zeros at their ends.
    return np.array(value, object) if array is not None and array.dtype.kind in "US" else array


def _kept_type(
    stored: np.dtype[Any], found: np.dtype[Any], values: list[Any], full: list[Array]
) -> np.dtype[Any]:
    """Python's numbers have no width, so a list of them keeps the stored type if they fit it."""
    typed = (value for value in values if isinstance(value, np.ndarray) and value.size)
    if stored.kind not in "iuf" or any(value.dtype != stored for value in typed):
        return found
    if stored.kind == found.kind == "f":
        return stored
    fits = found.kind != "f" and not any(cast_exactly(array, stored)[1].any() for array in full)
    return stored if fits else found


def _merged(form: ColumnForm, other: ColumnForm) -> ColumnForm:
    """Return a form for the values of both, or else the first."""
    if form.is_guess or other.is_guess:
        known = other if form.is_guess else form
        return known if known.is_list else ColumnForm(known.dtype, known.shape[1:], True)
    item = other.shape if other.is_list else other.shape[1:]
    if item != form.shape[1:] or not (other.is_list or other.shape):
        return form
    varies = other.is_list or other.shape != form.shape
    return ColumnForm(
        np.result_type(form.dtype, other.dtype), item if varies else form.shape, varies
    )


def _other_shape(name: str, record: str, shape: tuple[int, ...], form: ColumnForm) -> OptionError:
    if not form.is_list:
        return OptionError(
            f"The transform gave {record} a {name!r} of shape {shape}, and another record "
            f"{form.shape}. End it with a crop to one size, or use a batch size of 1."
        )
    return OptionError(
        f"The transform gave {record} a {name!r} of shape {shape}, and another record a list with "
        f"items of shape {form.shape}. Only the first dimension can vary. End it with a crop to one "
        "size, or use a batch size of 1. Give an empty list its shape, as np.zeros((0, 4)) does."
    )
