"""Files of fixed-size records, described by a layout."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from recordkit.account import of_columns
from recordkit.columns import Array, Batch, Ints
from recordkit.errors import InputError, OptionError, one_of, whole_number
from recordkit.schema import (
    Field,
    Schema,
    array_dtype,
    fixed_shape,
    layout_items,
    parse_field,
    value_bytes,
    value_count,
)
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.selection import Names, Selection
from recordkit.sources.source import digest
from recordkit.sources.traits import Traits
from recordkit.storage.paths import Location
from recordkit.storage.tables import ChainedTable, FileTable
from recordkit.text import plural

_REVERSED = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


class Binary(PathSource):
    """Records that lie end to end in one or more files, after `header_bytes` in each.

    `layout` lists the values in order: `features:float32[14],skip[8],label:bits[80,80,80]`.
    `skip[N]` passes over N bytes, and a `bool` takes a byte. `bits` fill whole bytes: the first
    is the high bit (`bit_order="big"`) or the low one, and the spare bits come at the "end" or
    the "start" (`bit_padding`).
    """

    def __init__(
        self,
        files: SplitPaths,
        *,
        layout: str | Schema,
        byte_order: str = "little",
        bit_order: str = "big",
        bit_padding: str = "end",
        header_bytes: int = 0,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "files"))

    def _open(
        self,
        files: SplitPaths,
        layout: str | Schema,
        byte_order: str,
        bit_order: str,
        bit_padding: str,
        header_bytes: int,
        **selection: Any,
    ) -> None:
        one_of("byte_order", byte_order, ("little", "big"))
        one_of("bit_order", bit_order, ("big", "little"))
        one_of("bit_padding", bit_padding, ("end", "start"))
        header_bytes = whole_number("header_bytes", header_bytes)
        self._byte_order, self._bit_order, self._bit_padding = byte_order, bit_order, bit_padding
        schema, places, size = _read_layout(layout)
        names = Selection(**selection).apply(list(schema))
        self.schema = Schema({new: schema[old] for old, new in names.items()})
        self._places = {new: places[old] for old, new in names.items()}
        tables, faults, found = [], [], SplitFiles(files)
        for path, input_file in zip(found.paths, found.files, strict=True):
            count = max(0, input_file.size - header_bytes) // size
            if not count or count * size != input_file.size - header_bytes:
                faults.append(_arithmetic(path, input_file.size, header_bytes, size))
            tables.append(FileTable(input_file, header_bytes, (count, size), np.dtype(np.uint8)))
        self._table = ChainedTable(tables)
        if not len(self._table):
            raise InputError(f"{faults[0]}\nCheck --layout and --header-bytes.")
        traits = Traits(
            account=of_columns(schema, names),
            slow_to_seek=self._table.slow_to_seek,
            faults=faults,
            remedy="Check --layout and --header-bytes, "
            "or pass --on-error skip to leave out the partial record.",
        )
        self._traits = found.describe(traits, map(len, tables))

    def __len__(self) -> int:
        return len(self._table)

    def take(self, rows: Ints) -> Batch:
        block = self._table.take(rows)
        return {n: self._column(f, block[:, self._places[n]]) for n, f in self.schema.items()}

    def fingerprint(self) -> str:
        options = self._byte_order, self._bit_order, self._bit_padding
        splits = [self._traits.splits] if self._traits.splits else []
        return digest(self.schema, self._places, options, self._table.fingerprint(), *splits)

    def _column(self, field: Field, data: Array) -> Array:
        if field.dtype == "bits":
            return self._bits(data, -value_count(field) % 8)
        dtype = array_dtype(field).newbyteorder(">" if self._byte_order == "big" else "<")
        values: Array = data != 0 if field.dtype == "bool" else data.view(dtype)
        return values.reshape(len(data), *fixed_shape(field))

    def _bits(self, data: Array, spare: int) -> Array:
        if self._bit_order == "little":
            data = _REVERSED[data]
        if spare and self._bit_padding == "start":
            data, following = data << spare, data[:, 1:] >> (8 - spare)
            data[:, :-1] |= following
        elif spare:
            data[:, -1] &= 0xFF << spare & 0xFF
        return data


def _read_layout(layout: str | Schema) -> tuple[Schema, dict[str, slice], int]:
    fields, places, size = {}, {}, 0
    for name, kind in layout_items(layout) if isinstance(layout, str) else layout.items():
        if isinstance(kind, str) and (skip := re.fullmatch(r"skip\s*\[\s*([0-9]{1,9})\s*\]", kind)):
            size += int(skip[1])
            continue
        if not name:
            raise OptionError(f"Cannot read {kind!r} in the layout. Write it like skip[8].")
        field = fields[name] = parse_field(name, kind) if isinstance(kind, str) else kind
        if None in field.shape or field.optional or field.dtype in ("string", "bytes"):
            raise OptionError(
                f"{name}:{field} has no fixed size. For N bytes of text or data, write uint8[N]."
            )
        width = value_count(field) if field.dtype == "bool" else value_bytes(field)
        places[name], size = slice(size, size + width), size + width
    return Schema(fields), places, size


def _arithmetic(path: Location, size: int, header: int, record: int) -> str:
    if size <= header:
        after = f" after its header of {header:,}" if header else ""
        return f"{path}: {plural(size, 'byte')} leaves no records{after}."
    count, rest = divmod(size - header, record)
    after = f", less a header of {header:,}," if header else ""
    return (
        f"{path}: {size:,} bytes{after} is {plural(count, 'record')} of {record:,} bytes, "
        f"with {rest:,} left over."
    )
