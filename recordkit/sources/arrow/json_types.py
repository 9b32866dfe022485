"""The type of each key in JSON rows, widened as more rows are seen."""

import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recordkit.errors import InputError
from recordkit.sources.arrow.parts import MAX_DEPTH, ColumnPath, Wanted, dotted
from recordkit.text import is_unicode

EXACT = 2**53  # Up to here, float64 holds every whole number.
MAX_KEYS = 2000

_KEYS_IF_UNWANTED = 100
_NUMBERS = "int64", "uint64", "double"  # Each takes the place of those before it.
_WORDS = {"bool": "true or false", "string": "text"} | dict.fromkeys(_NUMBERS, "a number")
_NAN = "float64"  # The kind of a key that has only been NaN, which pandas gives for any gap.


class Misfit(Exception):
    def __init__(self, message: str, remedy: str = "Fix it, leave the key out with --drop") -> None:
        super().__init__(message)
        self.remedy = remedy


class Types:
    """A kind is None, the name of an Arrow type, a list of one kind, or a dict of kinds."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted, self._kinds = wanted, dict[str, Any]()
        self.schema, self.count = pa.schema([]), 0

    def admit(self, row: Any) -> None:
        """Widen the types for a row, or raise. An unwanted value that does not fit becomes null."""
        if not isinstance(row, dict):
            raise Misfit(f"it is {_word(_kind_of(row))}, not an object", "Fix it")
        kinds = self._merged(self._kinds, row, (), 0)
        if kinds is not self._kinds and (count := _keys(kinds)) > MAX_KEYS:
            key = max(kinds, key=lambda key: _keys(kinds[key]))
            raise _too_many_keys(key if 2 * _keys(kinds[key]) > count else None)
        self._kinds = kinds

    def settle(self) -> Any:
        """Bring `schema` up to date, and return it."""
        self.count, schema = _keys(self._kinds), pa.schema(list(_arrow(self._kinds)))
        self.schema = self.schema if schema == self.schema else schema
        return self.schema

    def saw(self, table: Any) -> None:
        """Take note of the numbers in rows that were not admitted one by one."""
        self._kinds = _with_numbers(
            self._kinds, dict(zip(table.column_names, table.columns, strict=True))
        )

    def _merged(self, kind: Any, value: Any, path: ColumnPath, depth: int) -> Any:
        """Return the very same `kind` if the value fits it already."""
        if value is None:
            return kind
        own = _kind_of(value)
        if own == "double" and math.isnan(value) and kind in (None, _NAN):
            return _NAN
        if kind == _NAN:
            kind = "double" if own in _NUMBERS else None
        if depth > MAX_DEPTH:
            raise Misfit(f"{path[0]!r} is nested over {MAX_DEPTH} deep, the limit")
        if kind is not None and _word(kind) != _word(own):
            raise Misfit(f"{dotted(path)!r} is {_word(own)}, and {_word(kind)} in other places")
        if isinstance(value, dict):
            return self._with_members({} if kind is None else kind, value, path, depth)
        if isinstance(value, list):
            inner = first = kind and kind[0]
            for place, item in enumerate(value):
                if _is_gap(item, inner):
                    value[place] = None
                else:
                    inner = self._merged(inner, item, path, depth + 1)
            return kind if kind and inner is first else [inner]
        if own == "string":
            _check_text(value, path)
        if own in _NUMBERS:
            own = max(own, kind or own, key=_NUMBERS.index)
            least, most = {"int64": (-(2**63), 2**63), "uint64": (0, 2**64)}.get(
                own, (-EXACT, EXACT + 1)
            )
            if isinstance(value, int) and not least <= value < most:
                raise Misfit(
                    f"{dotted(path)!r} is {value}, and no type holds that and its other values"
                )
        return kind if kind == own else own

    def _with_members(self, kinds: Any, value: Any, path: ColumnPath, depth: int) -> Any:
        changed: dict[str, Any] = {}
        for key, member in list(value.items()):
            _check_text(key, path)
            own, before = (*path, key), kinds.get(key)
            if (
                key not in kinds
                and len(kinds) + len(changed) >= _KEYS_IF_UNWANTED
                and not self._wanted.inside(own)
            ):
                del value[key]
                continue
            if _is_gap(member, before):
                value[key] = None
                continue
            try:
                after = self._merged(before, member, own, depth + 1)
            except Misfit:
                if self._wanted.inside(own):
                    raise
                after, value[key] = before, None
            if after is not before or key not in kinds:
                changed[key] = after
            if len(changed) > MAX_KEYS:
                raise _too_many_keys(path[0] if path else None)
        return kinds | changed if changed else kinds


def _is_gap(value: Any, kind: Any) -> bool:
    return type(value) is float and math.isnan(value) and kind not in (None, _NAN, *_NUMBERS)


def _with_numbers(kinds: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """Return the kinds, with a number for each key that is no longer only NaN."""
    found: dict[str, Any] = {}
    for key, column in columns.items():
        if kinds[key] == _NAN and pc.any(pc.invert(pc.is_nan(column.cast("double")))).as_py():
            found[key] = "double"
        elif isinstance(kinds[key], dict) and pa.types.is_struct(column.type):
            inside = dict(zip(column.type.names, column.flatten(), strict=True))
            found[key] = _with_numbers(kinds[key], inside)
    return kinds | found


def _too_many_keys(most_in: str | None) -> InputError:
    remedy = (
        f"Most are in {most_in!r}: leave it out with --drop"
        if most_in
        else "Pick some with --fields"
    )
    return InputError(f"The rows have over {MAX_KEYS:,} different keys, the limit. {remedy}.")


def _check_text(text: str, path: ColumnPath) -> None:
    if not is_unicode(text):
        raise Misfit(
            f"{dotted(path) or 'a key'!r} holds half of a surrogate pair, which is not text"
        )


def _kind_of(value: Any) -> Any:
    if type(value) is int:
        return "int64" if value < 2**63 else "uint64"
    return {bool: "bool", float: "double", str: "string"}.get(type(value), value)


def _word(kind: Any) -> str:
    if isinstance(kind, dict | list):
        return "an object" if isinstance(kind, dict) else "a list"
    return _WORDS.get(kind, "null")


def _keys(kind: Any) -> int:
    if isinstance(kind, dict):
        return len(kind) + sum(map(_keys, kind.values()))
    return _keys(kind[0]) if isinstance(kind, list) else 0


def _arrow(kind: Any) -> Any:
    if isinstance(kind, dict):
        return pa.struct({key: _arrow(inner) for key, inner in kind.items()})
    return (
        pa.list_(_arrow(kind[0])) if isinstance(kind, list) else pa.type_for_alias(kind or "null")
    )
