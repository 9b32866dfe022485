"""Parquet files, a few megabytes at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordkit.account import left_out
from recordkit.errors import InputError
from recordkit.sources.arrow.arrow_types import column_types, outline
from recordkit.sources.arrow.parquet_values import far_dates, floats_are, has_nanoseconds
from recordkit.sources.arrow.parts import (
    BATCH_BYTES,
    MAX_ROW_BYTES,
    BadFileError,
    ColumnPath,
    Part,
    Wanted,
    dotted,
    is_unnamed_index,
)
from recordkit.sources.stream import Faults
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import reading, unreadable
from recordkit.text import format_size

_FIRST_ROWS, _MOST_ROWS = 16, 1 << 16


def hugging_face_features(schema: Any) -> dict[str, Any]:
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


class ParquetFiles:
    """Reads files as parts of one table. What one file cannot settle is looked up in them all."""

    def __init__(self, files: Sequence[InputFile], wanted: Wanted, faults: Faults) -> None:
        self._files, self._wanted, self._faults = files, wanted, faults
        self._first: dict[str, tuple[InputFile, dict[ColumnPath, Any]]] = {}  # By split.
        self._sizes: dict[InputFile, int] = {}
        self._whole: dict[ColumnPath, Any] = {}
        self._floats: dict[ColumnPath, dict[InputFile, str]] = {}

    def part(self, file: InputFile, split: str) -> Part:
        read = partial(self._batches, file, split, features := dict[str, Any]())
        return Part(
            file.path, split, read, file.medium.has_latency, features=features, whole=self._whole
        )

    def _batches(self, file: InputFile, split: str, features: dict[str, Any]) -> Iterator[Any]:
        with _opened(file, lambda: self._int96_unit) as parquet:
            schema, kept = parquet.schema_arrow, self._kept(parquet)
            self._check_alike(file, kept, *self._first.setdefault(split, (file, kept)))
            features |= hugging_face_features(schema)
            tops = list(dict.fromkeys(path[0] for path in kept))
            columns = None if len(tops) == len(schema) else tops
            if file not in self._sizes:
                self._sizes[file] = _batch_size(file, parquet, columns)
                ranges = _named_ranges(schema)
                self._faults.account += left_out(
                    "column", "that pandas saved only as a range", ranges
                )
            rows = 0
            for batch in parquet.iter_batches(self._sizes[file], columns=columns):
                rows += len(batch)
                yield batch
            if rows != sum(group.num_rows for group in _groups(parquet)) and columns != []:
                raise BadFileError(f"{file.path} is damaged: its pages end after row {rows:,}.")

    def _kept(self, parquet: Any) -> dict[ColumnPath, Any]:
        found = column_types(parquet.schema_arrow)
        return {path: kind for path, kind in found if self._wanted.column(path)}

    def _check_alike(
        self,
        file: InputFile,
        kinds: dict[ColumnPath, Any],
        first: InputFile,
        known: dict[ColumnPath, Any],
    ) -> None:
        for path in kinds | known:
            ours, theirs = (
                outline(each[path]) if path in each else "missing" for each in (kinds, known)
            )
            if "missing" in (ours, theirs):
                fits = is_unnamed_index(path)
            else:
                fits = ours == theirs or "null" in ours + theirs
                fits = fits or self._differ_by_gaps(path, {file: kinds[path], first: known[path]})
            if not fits:
                raise BadFileError(
                    f"{file.path}: the column {dotted(path)!r} is {ours}, and in {first.path} "
                    f"it is {theirs}.",
                    "Give the files one schema, leave the column out with --drop",
                )

    def _differ_by_gaps(self, path: ColumnPath, kinds: dict[InputFile, Any]) -> bool:
        """pandas gives floats for whole numbers with a gap, and for a column that is all gaps."""
        floats = [file for file, kind in kinds.items() if pa.types.is_floating(kind)]
        if not floats:
            return False
        found = self._floats_in(path)
        integers = [kind for kind in kinds.values() if pa.types.is_integer(kind)]
        if integers and "fractional" not in found.values():
            self._whole[path] = pa.uint64() if integers[0] == pa.uint64() else pa.int64()
            return True
        return any(found.get(file) == "empty" for file in floats)

    def _floats_in(self, path: ColumnPath) -> dict[InputFile, str]:
        if path not in self._floats:
            found = self._floats[path] = {}
            for file in self._files:
                with suppress(BadFileError), _opened(file) as parquet:  # It is told of in its turn.
                    kind = dict(column_types(parquet.schema_arrow)).get(path)
                    if kind and pa.types.is_floating(kind):
                        found[file] = floats_are(parquet, path)
        return self._floats[path]

    @cached_property
    def _int96_unit(self) -> str:
        """Nanoseconds wrap around outside the years 1677 to 2262, and Spark has 9999 for no end."""
        far, columns = list[str](), dict[InputFile, list[str]]()
        for file in self._files:
            with suppress(BadFileError), _opened(file, lambda: "ms") as parquet:
                columns[file] = self._int96_columns(parquet)
                for name, fits in far_dates(parquet, columns[file]):
                    if not fits:
                        raise InputError(
                            f"{file.path}: the column {name!r} holds a date too far off for a "
                            "timestamp in microseconds. Leave it out with --drop."
                        )
                    far.append(name)
        for file, names in columns.items() if far else ():
            with (
                suppress(BadFileError),
                _opened(file, lambda: "us") as coarse,
                _opened(file) as fine,
            ):
                for name in (name for name in names if has_nanoseconds(coarse, fine, name)):
                    raise InputError(
                        f"{file.path}: the column {name!r} has nanoseconds, and {far[0]!r} has dates "
                        "outside the years 1677 to 2262. No one unit holds both. Leave one out with --drop."
                    )
        return "us" if far else "ns"

    def _int96_columns(self, parquet: Any) -> list[str]:
        kept = {".".join(path) for path in self._kept(parquet)}
        return [
            leaf
            for leaf in _int96_leaves(parquet)
            if any(f"{leaf}.".startswith(f"{name}.") for name in kept)
        ]


def _int96_leaves(parquet: Any) -> list[str]:
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    return [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]


def _named_ranges(schema: Any) -> list[str]:
    """Return the names of a pandas index that is in the metadata alone."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        levels = json.loads(schema.metadata[b"pandas"])["index_columns"]
        names = [level["name"] for level in levels if isinstance(level, dict)]
        return [str(name) for name in names if name is not None and name not in schema.names]
    return []


@contextmanager
def _opened(file: InputFile, int96_unit: Callable[[], str] | None = None) -> Iterator[Any]:
    """The unit is asked for only if the file has such a column."""
    with reading(file.path), file.open() as stream:
        try:
            # Without these, Arrow would hold a whole row group, which can be the whole file.
            options = {"buffer_size": file.medium.read_bytes // 16, "pre_buffer": False}
            source = pa.OSFile(file.path) if file.medium.can_map else stream
            with source:
                read = partial(pq.ParquetFile, source, page_checksum_verification=True, **options)
                parquet = read()
                if int96_unit and _int96_leaves(parquet):
                    parquet = read(coerce_int96_timestamp_unit=int96_unit())
                yield parquet
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise unreadable(file.path, error) from None
            if isinstance(error, MemoryError):
                raise
            raise BadFileError(f"{file.path} is not a whole Parquet file ({error}).") from None
        finally:
            file.check()


def _groups(parquet: Any) -> list[Any]:
    return [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]


def _batch_size(file: InputFile, parquet: Any, columns: list[str] | None) -> int:
    """Return how many rows take a few megabytes, or refuse rows that are past the limit."""
    groups, leaves = _groups(parquet), map(parquet.schema.column, range(len(parquet.schema)))
    row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=1)
    # A long list of equal values takes next to no room in the file.
    suspects = {
        place: leaf.path
        for place, leaf in enumerate(leaves)
        if (leaf.max_repetition_level or row_bytes > MAX_ROW_BYTES)
        and (columns is None or leaf.path.startswith((*columns,)))
    }
    if suspects:  # On a damaged footer, `column` ends the process. This raises instead.
        parquet.scan_contents(list(suspects.values()))
    for (number, group), (place, name) in product(enumerate(groups), suspects.items()):
        chunk = group.column(place)
        size = max(chunk.total_uncompressed_size, 8 * chunk.num_values) // max(1, group.num_rows)
        if size > MAX_ROW_BYTES:
            raise BadFileError(
                f"{file.path}: {name!r} takes {format_size(size)} a row in row group {number}, and "
                f"the limit is {format_size(MAX_ROW_BYTES)}.",
                "Leave the column out with --drop",
            )
        row_bytes = max(row_bytes, size // 2)
    # A value that repeats is stored once, so only reading shows what a row takes in memory.
    few = max(1, min(_FIRST_ROWS, BATCH_BYTES // max(1, row_bytes)))
    sample = next(parquet.iter_batches(few, columns=columns), None)
    row_bytes = max(row_bytes, 1, _dense_bytes(sample) // len(sample) if sample else 1)
    return max(1, min(_MOST_ROWS, BATCH_BYTES // row_bytes))


def _dense_bytes(batch: Any) -> int:
    return sum(c.indices.nbytes if hasattr(c, "indices") else c.nbytes for c in batch.columns)
