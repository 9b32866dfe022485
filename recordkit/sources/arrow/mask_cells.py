"""A column whose cells are the files of masks."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from recordkit.columns import Batch, object_array, presence
from recordkit.images import mask_files
from recordkit.images.header import Header, ImageError
from recordkit.schema import Field
from recordkit.sources.arrow.image_cells import Files, ImageCells
from recordkit.sources.images.masks import beside, mask_field, treated_mask
from recordkit.threads import parallel_map


class MaskCells(ImageCells):
    def _header(self, file: bytes) -> Header:
        return mask_files.probe(file)

    def settle_beside(self, name: str, rows: int, image: Field | None) -> None:
        """Choose the `field`. Only its image says how a mask is turned, and so what size it has."""
        field = mask_field([replace(h, turn=1) for h in self.headers], self._treatment)
        size = (None, None) if image and image.optional else (image or field).shape[:2]
        self._name = name
        self.field = replace(field, shape=(*size, 1), optional=self._filled < rows)

    def convert_beside(self, files: Files, images: Files) -> tuple[Batch, dict[int, str]]:
        """Return the column, and what is wrong with each row that must be left out."""
        faults = dict[int, str]()

        def one(row: int) -> bytes:
            try:
                if isinstance(file := files[row], str):
                    raise ImageError(file)
                return b"" if file is None else self._stored(file, images[row])
            except ImageError as error:
                faults[row] = f"{self._name!r} is a bad mask: {error}"
                return b""

        stored = object_array(parallel_map(one, range(len(files))))
        has = np.array([file is not None for file in files], bool)
        return {self._name: stored, presence(self._name): has}, faults

    def _stored(self, file: bytes, image: bytes | str | None) -> bytes:
        header = under = replace(self._header(file), turn=1)
        if isinstance(image, bytes):
            with suppress(ImageError):  # Its own column reports that.
                under = self._treatment.probe(image)
        header = beside(header, under, self._treatment)
        if misfit := self._treatment.misfit(header):
            raise ImageError(misfit)
        return treated_mask(file, header.turn, self._treatment, self.field)
