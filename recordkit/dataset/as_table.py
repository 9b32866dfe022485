"""Records as Arrow tables, with what the schema's notes say they once were."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.columns import Array, Batch, Ragged, offsets_of, presence
from recordkit.dataset.view import View
from recordkit.errors import DamagedDatasetError
from recordkit.kinds import kind_of
from recordkit.schema import (
    Field,
    Schema,
    fixed_shape,
    is_list,
    label_classes,
    notes_of,
    value_count,
)

_TABLE_BYTES, _TABLE_ROWS = 32_000_000, 1 << 17


class _Column(NamedTuple):
    array: Any
    feature: Any = None  # Hugging Face's description, where the type alone does not do.


class _Member(NamedTuple):
    """Of the objects in a list. A `path` that ends in None says where that struct is not null."""

    lists: _Column
    path: list[str | None]


def arrow_tables(view: View, categorical: bool = False) -> Iterator[Any]:
    """Yield the records in order, in tables of one schema. Classes are numbers unless `categorical`."""
    schema = view.store.layout.schema
    # What the shards do not show: bits take a byte each on the way, and a missing array its size.
    hidden = sum(value_count(f) for f in schema.values() if f.optional or kind_of(f).stays_packed)
    hidden += view.store.mean_read_bytes - view.store.mean_record_bytes
    for start in range(0, max(1, len(view)), _TABLE_ROWS):
        records = np.arange(start, min(start + _TABLE_ROWS, len(view)))
        tables = np.cumsum(view.sizes(records) + hidden) // _TABLE_BYTES
        for part in np.split(records, np.flatnonzero(np.diff(tables)) + 1):
            batch = view.columns(part, list(schema))
            try:
                yield _table(schema, batch, categorical)
            except (pa.ArrowInvalid, KeyError, TypeError, ValueError) as error:
                raise DamagedDatasetError(
                    f"The records do not fit what the manifest says of their table ({error})."
                ) from None


def _table(schema: Schema, batch: Batch, categorical: bool) -> Any:
    notes, tree, rules = notes_of(schema), dict[str, Any](), dict[tuple[str, ...], Any]()
    paths = {note.get("path_of"): n for n, note in notes.items() if note.get("path_of") in schema}
    marks = {m for note in notes.values() for m in (note.get("nulls"), *note.get("structs", ()))}
    lists = {tuple(note["path"][:-1]) for note in notes.values() if "member" in note}
    for name, field in schema.items():
        if name in marks or name in paths.values():
            continue
        note, place = notes.get(name, {}), tree
        column = _column(name, field, note, batch, categorical)
        if column.feature == _IMAGE:
            named = paths.get(name)
            path = _column(named, schema[named], {}, batch, False).array if named else None
            column = _Column(_as_image(column.array, path), _IMAGE)
        *structs, own = note.get("path", [name])
        if any(key in schema for key in structs[:1]):  # A plain field has taken the struct's name.
            structs, own = [], name
        for depth, key in enumerate(structs):
            place = place.setdefault(key, {})
            rules[tuple(structs[: depth + 1])] = note["structs"][depth]
        if tuple(structs) in lists and ("member" in note or "marks" in note):
            place[own] = _Member(column, note.get("member") or [*note["marks"], None])
        else:
            place[own] = column
    columns = {name: _nested((name,), node, rules, batch) for name, node in tree.items()}
    table = pa.table({name: column.array for name, column in columns.items()})
    features = {name: column.feature for name, column in columns.items() if column.feature}
    described = {"huggingface": {"info": {"features": features}}} if features else {}
    # Otherwise pandas makes floats of whole numbers that may be missing.
    nullable = {
        name: str(kind).title().replace("Ui", "UI")
        for name, kind in zip(table.column_names, table.schema.types, strict=True)
        if pa.types.is_integer(kind) and name in schema and schema[name].optional
    }
    if nullable:
        listed = [
            {
                "name": n,
                "field_name": n,
                "pandas_type": t.lower(),
                "numpy_type": t,
                "metadata": None,
            }
            for n, t in nullable.items()
        ]
        described["pandas"] = {"index_columns": [], "column_indexes": [], "columns": listed}  # type: ignore[dict-item]
    return table.replace_schema_metadata({key: json.dumps(each) for key, each in described.items()})


_IMAGE = {"_type": "Image"}


def _nested(path: tuple[str, ...], node: Any, rules: Mapping[Any, Any], batch: Batch) -> _Column:
    if isinstance(node, _Column):
        return node
    if members := [each for each in node.values() if isinstance(each, _Member)]:
        return _object_lists(members)
    inner = {key: _nested((*path, key), child, rules, batch) for key, child in node.items()}
    arrays, rule = [column.array for column in inner.values()], rules[path]
    if isinstance(rule, str) and rule in batch:
        mask = pa.array(~batch[rule])
    else:
        empty = np.all([array.is_null().to_numpy(False) for array in arrays], 0)
        mask = pa.array(empty) if rule else None
    return _struct(inner, mask)


def _struct(inner: Mapping[str, _Column], mask: Any) -> _Column:
    arrays = [column.array for column in inner.values()]
    described = {key: c.feature or _feature(c.array.type) for key, c in inner.items()}
    special = any(column.feature for column in inner.values())
    return _Column(pa.StructArray.from_arrays(arrays, [*inner], mask=mask), special and described)


def _object_lists(members: list[_Member]) -> _Column:
    tree: dict[str | None, Any] = {}
    for (array, feature), (*structs, own) in members:
        place = reduce(lambda node, key: node.setdefault(key, {}), structs, tree)
        place[own] = _Column(array.flatten(), feature and feature["feature"])
    items, lists = _items(tree), members[0].lists.array
    offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy()).astype(np.int32)
    array = pa.ListArray.from_arrays(offsets, items.array, mask=lists.is_null())
    # A plain list, since "Sequence" around a struct means a struct of lists.
    return _Column(array, items.feature and [items.feature])


def _items(node: Any) -> _Column:
    if isinstance(node, _Column):
        return node
    inner = {
        key: _items(child) for key, child in node.items() if key is not None and not _is_mark(child)
    }
    return _struct(inner, pc.invert(node[None].array) if None in node else None)


def _is_mark(node: Any) -> bool:
    """Say whether a view has kept a struct's mark and none of its members."""
    return isinstance(node, dict) and all(key is None or _is_mark(node[key]) for key in node)


def _feature(kind: Any, names: Any = None) -> Any:
    if pa.types.is_struct(kind):
        return {field.name: _feature(field.type) for field in kind}
    if pa.types.is_list(kind) and pa.types.is_struct(kind.value_type):
        return [_feature(kind.value_type)]
    if pa.types.is_list(kind):
        return {"_type": "Sequence", "feature": _feature(kind.value_type, names)}
    if names:
        return {"_type": "ClassLabel", "names": list(names)}
    spelled = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return {
        "_type": "Value",
        "dtype": spelled.get(str(kind), re.sub(r"^(date..).*", r"\1", str(kind))),
    }


def _as_image(files: Any, paths: Any) -> Any:
    paths = pa.nulls(len(files), pa.string()) if paths is None else paths
    return pa.StructArray.from_arrays([files, paths], ["bytes", "path"], mask=files.is_null())


def _column(
    name: str, field: Field, note: Mapping[str, Any], batch: Batch, categorical: bool
) -> _Column:
    column, gaps = batch[name], ~batch[presence(name)] if field.optional else None
    if label_classes(field):
        codes, names = pa.array(column.astype(np.int64), mask=gaps), pa.array(field.classes)
        if not categorical and "categories" not in note:
            return _Column(codes, _feature(codes.type, field.classes))
        names = _categories(names, _type(note.get("categories", "string")))
        return _Column(pa.DictionaryArray.from_arrays(codes.cast(pa.int32()), names))
    kind = kind_of(field)
    if (files := kind.image_files(column)) is not None:
        return _Column(pa.array(files, pa.binary(), mask=gaps), _IMAGE)
    values, shape = kind.for_table(column.values if is_list(field) else column), fixed_shape(field)
    if "complex" in field.dtype:  # Arrow has no such type, so each becomes a pair.
        values, shape = np.stack([values.real, values.imag], -1), (*shape, 2)
    known = batch.get(note.get("nulls", ""))
    known = known.values if isinstance(known, Ragged) else known
    if not shape and not is_list(field):
        return _Column(_values(field, values, gaps, note))
    array = _values(field, values.reshape(-1), None if known is None else ~known.reshape(-1), note)
    levels = [np.arange(len(array) // size + 1) * size for size in shape[-1:]]
    for size in shape[-2::-1]:
        levels.append(np.arange((len(levels[-1]) - 1) // size + 1) * size)
    for offsets in [*levels, *([column.offsets] if is_list(field) else [])]:
        array = pa.ListArray.from_arrays(offsets.astype(np.int32), array)
    if gaps is not None and gaps.any():
        array = array.take(pa.array(np.arange(len(gaps)), mask=gaps))
    has_names = field.classes and field.dtype == "int64"
    return _Column(array, _feature(array.type, field.classes) if has_names else None)


def _categories(names: Any, kind: Any) -> Any:
    """Return class names in the type that they had, unless later ones, such as 3+, need text."""
    with suppress(pa.ArrowInvalid):
        if (values := names.cast(kind)).cast(pa.string()).equals(names):
            return values
    return names


def _values(field: Field, values: Array, gaps: Array | None, note: Mapping[str, Any]) -> Any:
    array = pa.array(values, {"string": pa.string(), "bytes": pa.binary()}.get(field.dtype), gaps)
    if "type" not in note:
        return array
    kind = _type(note["type"])
    return pa.nulls(len(array)) if pa.types.is_null(kind) else pc.cast(array, kind)


def _type(text: str) -> Any:
    """Undo `str` for an Arrow type of plain values."""
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.*)\]", text):
        return pa.timestamp(*match.groups())
    if match := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", text):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"fixed_size_binary\[(\d+)\]", text):
        return pa.binary(int(match[1]))
    return pa.type_for_alias(text.removeprefix("large_"))
