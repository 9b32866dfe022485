"""Parquet files, a few megabytes at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recordkit.sources.arrow.arrow_types import column_types, outline
from recordkit.sources.arrow.parts import (
    BATCH_BYTES,
    MAX_ROW_BYTES,
    BadFileError,
    Part,
    Wanted,
    dotted,
)
from recordkit.sources.files import SplitFiles
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import reading, unreadable
from recordkit.text import format_size

_FIRST_ROWS, _MOST_ROWS = 16, 1 << 16


def hugging_face_features(schema: Any) -> dict[str, Any]:
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def parquet_parts(files: SplitFiles, wanted: Wanted) -> list[Part]:
    first: dict[str, tuple[str, dict[str, str]]] = {}  # By split, the file to compare with.
    sizes: dict[InputFile, int] = {}

    def batches(file: InputFile, split: str, features: dict[str, Any]) -> Iterator[Any]:
        with _opened(file) as parquet:
            schema = parquet.schema_arrow
            kept = {path: kind for path, kind in column_types(schema) if wanted.column(path)}
            kinds = {dotted(path): outline(kind) for path, kind in kept.items()}
            _check_alike(file.path, kinds, *first.setdefault(split, (file.path, kinds)))
            features |= hugging_face_features(schema)
            tops = list(dict.fromkeys(path[0] for path in kept))
            columns = None if len(tops) == len(schema) else tops
            sizes[file] = sizes.get(file) or _batch_size(file, parquet, columns)
            rows = 0
            for batch in parquet.iter_batches(sizes[file], columns=columns):
                rows += len(batch)
                yield batch
            if rows != sum(group.num_rows for group in _groups(parquet)) and columns != []:
                raise BadFileError(f"{file.path} is damaged: its pages end after row {rows:,}.")

    parts = []
    for file, split in zip(files.files, files.splits, strict=True):
        read = partial(batches, file, split, features := dict[str, Any]())
        parts.append(Part(file.path, split, read, file.medium.has_latency, features=features))
    return parts


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    with reading(file.path), file.open() as stream:
        try:
            # Without these, Arrow would hold a whole row group, which can be the whole file.
            options = {"buffer_size": file.medium.read_bytes // 16, "pre_buffer": False}
            source = pa.OSFile(file.path) if file.medium.can_map else stream
            with source:
                yield pq.ParquetFile(source, page_checksum_verification=True, **options)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise unreadable(file.path, error) from None
            if isinstance(error, MemoryError):
                raise
            raise BadFileError(f"{file.path} is not a whole Parquet file ({error}).") from None
        finally:
            file.check()


def _check_alike(name: str, kinds: dict[str, str], first: str, known: dict[str, str]) -> None:
    for column in kinds | known:
        ours, theirs = kinds.get(column, "missing"), known.get(column, "missing")
        if ours != theirs and ("missing" in (ours, theirs) or "null" not in ours + theirs):
            raise BadFileError(
                f"{name}: the column {column!r} is {ours}, and in {first} it is {theirs}.",
                "Give the files one schema, leave the column out with --drop",
            )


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
