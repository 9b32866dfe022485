"""Hugging Face's audio, video and documents, where a cell has only the path of a local file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from recordkit.sources.arrow.arrow_types import ColumnError
from recordkit.sources.arrow.parts import MAX_ROW_BYTES, ColumnPath, items_of
from recordkit.storage.snapshot import note_followed

ROWS_WITH_FILES = 16  # Read at once, since a path says nothing of its file's size.

_MEDIA = "Audio", "Video", "Pdf", "Nifti"
# A table from elsewhere must not be able to copy just any local file into a dataset.
_ENDING = re.compile(
    r"(?i).*\.(wave?|flac|mp[234]|mpe?g|og[gav]|opus|m4[abv]|aac|aif[fc]?|au|caf|sph|wma|amr|w64"
    r"|webm|mk[av]|avi|mov|wmv|pdf|nii(\.gz)?|png|jpe?g|gif|bmp|tiff?|webp)"
)


def media_columns(
    features: Any, path: ColumnPath = (), in_list: bool = False
) -> Iterator[ColumnPath]:
    """Yield the columns for the bytes of files. `ImageCells` reads an image that is not in a list."""
    if (items := items_of(features)) is not None:
        yield from media_columns(items, path, True)
    elif isinstance(features, Mapping) and isinstance(kind := features.get("_type"), str):
        yield from [(*path, "bytes")] if kind in _MEDIA or (in_list and kind == "Image") else []
    elif isinstance(features, Mapping):
        for name in features:
            yield from media_columns(features[name], (*path, name), in_list)


def with_files(cells: Any, paths: Any, table: str) -> Any:
    """Return the cells, with the file's bytes wherever there is only a path."""
    if paths is None or not cells.null_count or paths.null_count == len(paths):
        return cells
    pairs = zip(cells.to_pylist(), paths.to_pylist(), strict=True)
    files = [_read(path, table) if cell is None and path else cell for cell, path in pairs]
    return pa.array(files, pa.large_binary())


def _read(path: str, table: str) -> bytes:
    with suppress(OSError, ValueError, TypeError):
        file = Path(os.path.dirname(table), path)
        note_followed(file)
        if _ENDING.fullmatch(path) and file.is_file() and file.stat().st_size < MAX_ROW_BYTES:
            return file.read_bytes()
    raise ColumnError(f"has only the path {path!r}, and no such media file under 256 MB is here")
