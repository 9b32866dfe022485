"""One column of a table: see all its values, choose its field, and then convert them."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from recordkit.columns import Array, Batch, Ragged, offsets_of, presence
from recordkit.dataset.agreement.classes import RenumberLists
from recordkit.errors import OptionError
from recordkit.schema import MAX_CLASSES, Field, fixed_shape, is_list
from recordkit.sources.arrow.arrow_types import (
    ColumnError,
    Peeled,
    as_stored,
    dtype_of,
    outline,
    peeled,
    presence_in,
    widened,
)
from recordkit.sources.labels import check_class_count, find_labels

PRESENT = ".present"  # Ends the name of a field that tells nulls from values.


class TableColumn:
    """`feature` is Hugging Face's description of the column, if there is one."""

    def __init__(self, name: str, is_label: bool, feature: Mapping[str, Any]) -> None:
        self.filled = self.longest = 0
        self._name, self._is_label = name, is_label
        self._kind = pa.null()
        self._lengths: list[set[int]] = []  # At each level, the least and the greatest.
        self._depths: set[int] = set()  # The levels at which there are values, or nulls in a list.
        self._has_gaps = self._is_categorical = False
        self._distinct: Any = None
        self._classes = class_names(feature)
        self._item_classes = class_names(feature.get("feature"))
        self._last_names: Any = None
        self._is_member = (
            False  # Of the objects in a list. Those are lists, whatever their lengths.
        )
        self._gap_kind, self._nans = pa.null(), 0  # Of the batches that were only NaN and nulls.

    @property
    def is_untyped(self) -> bool:
        """Say whether it has held nothing but nulls, and lists of those."""
        return types.is_null(self._kind) and len(self._lengths) < 2

    def as_member(self, name: str, feature: Mapping[str, Any]) -> "TableColumn":
        """Return the column of a member that none of these lists has had so far."""
        member = deepcopy(self)
        member._name, member._is_member = name, True
        member._item_classes = class_names(feature.get("feature"))
        return member

    def _peeled(self, array: Any, feature: Mapping[str, Any]) -> tuple[Any, Peeled]:
        parts = peeled(array)
        if self._classes and types.is_signed_integer(parts.values.type) and not parts.lengths:
            # Hugging Face marks a row with no label by -1.
            array = pc.if_else(pc.less(parts.values, 0), None, parts.values)
            parts = peeled(array)
        if types.is_integer(parts.values.type):
            parts = parts._replace(values=self._renumbered(parts.values, feature))
        return array, parts

    def _renumbered(self, values: Any, feature: Mapping[str, Any]) -> Any:
        """Return a part's class numbers as those of the whole column. A new class comes last."""
        inner = feature.get("feature") if self._item_classes else feature
        known = self._item_classes or self._classes
        if not known or not isinstance(inner, Mapping) or not inner.get("names"):
            return values
        if inner["names"] is not self._last_names:
            own = class_names(inner)
            known = list(dict.fromkeys([*known, *own]))
            self._item_classes, self._classes = (known, []) if self._item_classes else ([], known)
            places = {name: number for number, name in enumerate(known)}
            self._last_names, self._numbers = inner["names"], np.array([places[n] for n in own])
        renumber = RenumberLists(self._name, self._numbers, len(known))
        if np.array_equal(self._numbers, np.arange(len(known))):
            return values
        gaps = values.is_null().to_numpy(zero_copy_only=False)
        return pa.array(renumber(values.fill_null(0).to_numpy()), pa.int64(), mask=gaps)

    def observe(self, array: Any, feature: Mapping[str, Any]) -> None:
        """`feature` describes the column in the part that the array is from."""
        may_be_gaps = types.is_floating(array.type) and not types.is_floating(self._kind)
        if may_be_gaps and not array.is_null(nan_is_null=True).false_count:
            # pandas writes gaps so in a column of any type. The other rows will tell which.
            self._gap_kind = widened(self._gap_kind, array.type)
            self._nans += len(array) - array.null_count
        else:
            self._observe(array, feature)

    def _settle_gaps(self) -> None:
        """Among numbers, NaN is one. Elsewhere it is a missing value."""
        if (
            types.is_null(self._gap_kind)
            or self._lengths
            or not widened(self._kind, self._gap_kind)
        ):
            return
        self._observe(pa.array([math.nan] * bool(self._nans)).cast(self._gap_kind), {})
        self.filled += max(0, self._nans - 1)

    def _observe(self, array: Any, feature: Mapping[str, Any]) -> None:
        array, (lengths, values, has_null_lists) = self._peeled(array, feature)
        self.filled += int(presence_in(array).sum())
        if (kind := widened(self._kind, values.type)) is None:
            raise ColumnError(f"is {outline(values.type)}, and {outline(self._kind)} elsewhere")
        self._kind = kind
        self._has_gaps |= bool(lengths and values.null_count)
        if not types.is_null(values.type) or (lengths and len(values)):
            self._depths.add(len(lengths))
        self._lengths += [set() for _ in lengths[len(self._lengths) :]]
        for seen, found in zip(self._lengths, lengths, strict=False):
            seen |= {int(found.min()), int(found.max())} if len(found) else set()
            seen &= {min(seen, default=0), max(seen, default=0)}
        if self._depths - {len(self._lengths)}:
            raise ColumnError("holds lists in some places, and single values or nulls in others")
        if has_null_lists or any(len(seen) > 1 or 0 in seen for seen in self._lengths[1:]):
            raise ColumnError("holds lists of lists that differ in length, which no field can hold")
        if types.is_large_string(values.type) and len(values):
            try:
                values.validate(full=True)
            except pa.ArrowInvalid:
                raise ColumnError("holds text that is not UTF-8") from None
            self.longest = max(self.longest, pc.max(pc.binary_length(values)).as_py() or 0)
        if lengths and self._is_label:
            raise OptionError(f"{self._name!r} holds lists, and a label is one value.")
        if not lengths and not types.is_null(values.type):
            self._observe_classes(array, values)

    def _observe_classes(self, array: Any, values: Any) -> None:
        if types.is_dictionary(array.type) and not self._classes:
            self._is_categorical, values = True, peeled(array.dictionary).values
        elif not (self._is_label or self._classes or self._is_categorical):
            return
        if self._distinct is None or len(self._distinct) <= MAX_CLASSES:
            known = [] if self._distinct is None else [self._distinct.cast(self._kind)]
            both = pa.concat_arrays([*known, values.cast(self._kind)])
            self._distinct = pc.unique(both).drop_null()

    def settle(
        self, name: str, rows: int, whole: Any = None
    ) -> tuple[dict[str, Field], dict[str, Any]]:
        """Return the fields, given the number of rows in all, and the note on the first.

        `whole` is the type for floats that are known to be whole numbers.
        """
        self._settle_gaps()
        if whole:
            self._kind, self._distinct = whole, self._distinct and self._distinct.cast(whole)
        self._name, optional = name, self.filled < rows
        note: dict[str, Any] = {}
        if field := self._class_field(optional, note):
            self.fields = {name: field}
            return self.fields, note
        dtype, sizes = dtype_of(self._kind), [max(seen, default=1) for seen in self._lengths]
        # Lists of one length are an array, unless they hold text, or most rows would be zeros.
        even = sizes and self._lengths[0] == {sizes[0]} != {0} and self.filled > max(1, rows // 10)
        fixed = even and dtype not in ("string", "bytes") and not self._is_member
        shape = sizes if fixed or not sizes else [None, *sizes[1:]]
        self.fields = {name: Field(dtype, shape, optional=optional)}
        if self._has_gaps:
            self.fields[name + PRESENT] = Field("bool", shape, optional=optional)
            note["nulls"] = name + PRESENT
        if outline(self._kind) not in ("string", "binary", "bool", *_NUMBERS):
            note["type"] = str(self._kind)
        return self.fields, note | ({"names": self._item_classes} if self._item_classes else {})

    def _class_field(self, optional: bool, note: dict[str, Any]) -> Field | None:
        """Choose the classes, and in `_codes` the class of each of the `_distinct` values."""
        distinct = self._distinct
        if distinct is None or not len(distinct):
            if self._is_label:
                raise OptionError(f"{self._name!r} has no values, so it cannot be the label.")
            if not self._classes or self._lengths:
                return None
            self._distinct, self._codes = pa.array([0]), np.zeros(1, np.int64)
            return Field("int64", classes=self._classes, optional=optional)
        if self._classes and types.is_integer(self._kind):
            self._codes = distinct.to_numpy().astype(np.int64)
            if self._codes.max() >= len(self._classes):
                raise ColumnError(
                    f"holds {self._codes.max()}, and names {len(self._classes)} classes"
                )
            return Field("int64", classes=self._classes, optional=optional)
        if self._is_categorical and len(distinct) <= MAX_CLASSES and (names := _texts(distinct)):
            self._codes, note["categories"] = np.arange(len(names)), str(self._kind)
            return Field("int64", classes=names, optional=optional)
        if not self._is_label:
            return None
        check_class_count(self._name, len(distinct))
        is_number = outline(self._kind) in ("bool", *_NUMBERS)
        values = (distinct if is_number else distinct.cast(pa.string())).to_numpy(False)
        labels = find_labels(self._name, [values])
        self._codes = labels.encode(values)
        return Field(labels.field.dtype, classes=labels.field.classes, optional=optional)

    def convert(self, array: Any, feature: Mapping[str, Any]) -> Batch:
        if types.is_floating(array.type) and (self._lengths or not widened(self._kind, array.type)):
            array = pa.nulls(len(array))
        array, (lengths, values, _) = self._peeled(array, feature)
        has, field = presence_in(array), self.fields[self._name]
        if field.classes:
            places = pc.index_in(values.cast(self._distinct.type), self._distinct)
            return {self._name: self._codes[places.fill_null(0)], presence(self._name): has}
        if field.shape and not lengths:  # Nothing but nulls.
            lengths, values = [np.zeros(0, np.int64)], values[:0]
        parts = {self._name: as_stored(values, self._kind)}
        parts |= {self._name + PRESENT: presence_in(values)} if self._has_gaps else {}
        batch = {n: _shaped(field, part, lengths, has) for n, part in parts.items()}
        return batch | {presence(name): has for name in parts}


_NUMBERS = [
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
    "halffloat",
    "float",
    "double",
]


def class_names(feature: Any) -> list[str]:
    is_label = isinstance(feature, Mapping) and feature.get("_type") == "ClassLabel"
    names = (
        [*map(str, feature["names"])] if is_label and isinstance(feature.get("names"), list) else []
    )
    # ImageNet has two classes called crane.
    first = {name: place for place, name in reversed(list(enumerate(names)))}
    return [name if first[name] == n else f"{name} ({n})" for n, name in enumerate(names)]


def _texts(values: Any) -> list[str] | None:
    """Return each value as text from which it can be had again, if there is such."""
    try:
        texts = values.cast(pa.string())
        return texts.to_pylist() if texts.cast(values.type).equals(values) else None
    except pa.ArrowException:
        return None


def _shaped(field: Field, values: Any, lengths: list[Array], has: Array) -> Any:
    if not field.shape:
        return values
    if len(field.shape) > 1 and not isinstance(values, np.ndarray):
        values = values.to_numpy(zero_copy_only=False)
    if isinstance(values, np.ndarray):
        values = values.reshape(len(values) // math.prod(fixed_shape(field)), *fixed_shape(field))
    if not is_list(field) and has.all():
        return values
    if is_list(field):
        counts = np.zeros(len(has), np.int64)
        counts[has] = lengths[0]
        return Ragged(values, offsets_of(counts))
    column = np.zeros((len(has), *values.shape[1:]), values.dtype)
    column[has] = values
    return column
