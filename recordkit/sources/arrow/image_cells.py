"""A column whose cells may be image files."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from recordkit.columns import Array, Batch, object_array, presence
from recordkit.images.header import Header, ImageError
from recordkit.images.mask_files import has_palette
from recordkit.kinds import kind_of
from recordkit.schema import Field, fixed_shape
from recordkit.sources.arrow.parts import MAX_ROW_BYTES
from recordkit.sources.images.column import stored
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.untiled import untiled_among, untiled_notes
from recordkit.storage.snapshot import note_followed
from recordkit.threads import parallel_map

Files: TypeAlias = list[bytes | str | None]  # Each cell's file, why it has none, or a gap.


def files_in(cells: Any, paths: Any, folder: str) -> Files:
    """Return each cell's file, or why there is none. Hugging Face may give just a local path."""
    files = cells.to_pylist()
    for row, path in enumerate(paths.to_pylist() if paths is not None and cells.null_count else ()):
        if files[row] is None and isinstance(path, str):
            files[row] = f"it is only the path {path!r}, and no such image is here"
            with suppress(OSError, ValueError):
                note_followed(file := Path(folder, path))
                if file.is_file() and os.path.getsize(file) < MAX_ROW_BYTES:
                    files[row] = file.read_bytes()
    return list(files)


class ImageCells:
    def __init__(self, treatment: Treatment, declared: bool) -> None:
        self._treatment, self._declared = treatment, declared
        self.headers, self._filled = Counter[Header](), 0
        self._untiled = np.zeros(2, np.int64)
        self.has_palette = False

    def observe(self, files: Files) -> None:
        self._filled += len(files) - files.count(None)
        for file in files:
            with suppress(ImageError):  # It is reported when it is converted.
                if isinstance(file, bytes):
                    self.headers[header := self._header(file)] += 1
                    self.has_palette |= header.channels > 1 and has_palette(file)

    def _header(self, file: bytes) -> Header:
        header = self._treatment.probe(file)
        if misfit := self._treatment.misfit(header):
            raise ImageError(misfit)
        return header

    @property
    def is_image(self) -> bool:
        return self._filled > 0 and (self._declared or 2 * self.headers.total() > self._filled)

    def settle(self, name: str, rows: int) -> tuple[list[str], list[str]]:
        """Choose the `field`. Return notes and warnings."""
        kinds = self.headers or Counter([Header("png", *self._treatment.crop or (1, 1), 1)])
        field, notes, warnings = self._treatment.settle(kinds)
        optional = self._filled < rows
        self._name = name
        self.field = Field(field.dtype, field.shape, optional=optional, encoding=field.encoding)
        return [f"{name}: {note}" for note in notes], [f"{name}: {each}" for each in warnings]

    def notes_after(self) -> list[str]:
        """Return what is known only once the cells are converted."""
        return [f"{self._name}: {note}" for note in untiled_notes(self._untiled)]

    def convert(self, files: Files) -> tuple[Batch, dict[int, str]]:
        """Return the column, and what is wrong with each row that must be left out."""
        as_pixels, faults = not kind_of(self.field).holds_files, dict[int, str]()
        block: Array = np.zeros(
            (len(files) * as_pixels, *fixed_shape(self.field)), self.field.dtype
        )

        def one(row: int) -> bytes:
            if (file := files[row]) is None:
                return b""
            try:
                if isinstance(file, str):
                    raise ImageError(file)
                if self._treatment.crop:
                    self._header(file)
                data, pixels = stored(file, self._treatment, self.field)
            except ImageError as error:
                faults[row] = f"{self._name!r} is a bad image: {error}"
                return b""
            if as_pixels:
                block[row] = pixels
            return data

        encoded = object_array(parallel_map(one, range(len(files))))
        if self._treatment.store == "tiled":
            self._untiled += untiled_among(encoded).sum(axis=0)
        has = np.array([file is not None for file in files], bool)
        return {self._name: block if as_pixels else encoded, presence(self._name): has}, faults
