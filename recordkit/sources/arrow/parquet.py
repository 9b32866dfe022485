"""Parquet files, a few megabytes at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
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
    classes: dict[str, tuple[str, Any]] = {}  # By column, a file and the classes that it names.

    def batches(file: InputFile, split: str, features: dict[str, Any]) -> Iterator[Any]:
        with _opened(file) as parquet:
            schema = parquet.schema_arrow
            kept = {path: kind for path, kind in column_types(schema) if wanted.column(path)}
            kinds = {dotted(path): outline(kind) for path, kind in kept.items()}
            _check_alike(file.path, kinds, *first.setdefault(split, (file.path, kinds)))
            features |= hugging_face_features(schema)
            for name in (path[0] for path in kept if isinstance(features.get(path[0]), Mapping)):
                names = features[name].get("names")
                other, known = classes.setdefault(name, (file.path, names))
                if names != known:
                    raise BadFileError(
                        f"{file.path}: {name!r} has other class names than in {other}.",
                        "Save the files with one list of classes",
                    )
            tops = list(dict.fromkeys(path[0] for path in kept))
            yield from _batches(file, parquet, None if len(tops) == len(schema) else tops)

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


def _batches(file: InputFile, parquet: Any, columns: list[str] | None) -> Iterator[Any]:
    metadata, rows = parquet.metadata, 0
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    row_bytes = 1
    for number, group in enumerate(groups):
        chunks = (group.column(place) for place in range(group.num_columns))
        for chunk in (c for c in chunks if not columns or c.path_in_schema.startswith((*columns,))):
            size = max(chunk.total_uncompressed_size, chunk.num_values) // max(1, group.num_rows)
            if size > MAX_ROW_BYTES:
                raise BadFileError(
                    f"{file.path}: {chunk.path_in_schema!r} takes {format_size(size)} a row in row "
                    f"group {number}, and the limit is {format_size(MAX_ROW_BYTES)}.",
                    "Leave the column out with --drop",
                )
            row_bytes = max(row_bytes, size)
    # A value that repeats is stored once, so only reading shows what a row takes in memory.
    few = max(1, min(_FIRST_ROWS, BATCH_BYTES // row_bytes))
    sample = next(parquet.iter_batches(few, columns=columns), None)
    row_bytes = max(row_bytes, _dense_bytes(sample) // len(sample) if sample else 1)
    size = max(1, min(_MOST_ROWS, BATCH_BYTES // row_bytes))
    for batch in parquet.iter_batches(size, columns=columns):
        rows += len(batch)
        yield batch
    if rows != sum(group.num_rows for group in groups) and columns != []:
        raise BadFileError(f"{file.path} is damaged: its pages end after row {rows:,}.")


def _dense_bytes(batch: Any) -> int:
    return sum(c.indices.nbytes if hasattr(c, "indices") else c.nbytes for c in batch.columns)
