"""Masks at conversion: class numbers that go through the same geometry as their images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from recordkit.columns import Array, Ints, object_array
from recordkit.errors import InputError
from recordkit.images import mask_files, orientation, png
from recordkit.images.header import Header, ImageError
from recordkit.images.resize import Resizing, cropped
from recordkit.schema import Field
from recordkit.sources.images.column import ImageColumn
from recordkit.sources.images.treatment import Found, Treatment
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike
from recordkit.storage.tables import MemoryTable
from recordkit.threads import parallel_map

_PNG_START = 4096


def read_masks(
    paths: Sequence[PathLike], images: Sequence[Found], treatment: Treatment
) -> list[Found | str]:
    """Read the header of each image's mask; or say, with the file's name, why it cannot be used.

    `images` come from `treatment.read_headers`, one for each path. A mask of another size than
    its image is refused here, and so is a JPEG file. One of true colours is refused on loading.
    """

    def attempt(i: int) -> Found | str:
        try:
            file = InputFile.of(paths[i])
            return Found(file, beside(_header(file), images[i].header, treatment))
        except ImageError as error:
            return f"{paths[i]}, the mask of {images[i].file.path}: {error}."
        except InputError as error:
            return str(error)

    return medium_of(*paths).each(attempt, range(len(paths))) if paths else []


def _header(file: InputFile) -> Header:
    start = file.start(_PNG_START)
    is_enough = start.startswith(png.SIGNATURE) and b"IDAT" in start
    return mask_files.probe(start if is_enough else file.start(file.size))


def beside(mask: Header, image: Header, treatment: Treatment) -> Header:
    """Return a mask's header with the turn that it needs, to lie on its image as that is stored.

    A mask of the size of the image's file turns with it. One that only fits the upright image was
    drawn on that, and stays as it is.
    """
    size = mask.shape[:2]
    if size == image.shape[:2]:
        return replace(mask, turn=image.turn if treatment.upright else 1)
    if size == treatment.as_shown(image).shape[:2]:
        return replace(mask, turn=1)
    fits_upright = orientation.swaps_sides(image.turn) and size[::-1] == image.shape[:2]
    raise ImageError(
        f"it is {mask.height}x{mask.width}, and its image {image.height}x{image.width}. "
        + (
            "It fits the image as its EXIF orientation turns it, so pass --upright"
            if fits_upright
            else "A mask must have its image's size: resize it by the nearest neighbour"
        )
    )


def mask_field(headers: Sequence[Header], treatment: Treatment) -> Field:
    """Return the field for masks whose headers come from `beside`."""
    sizes = {treatment.size_of(treatment.as_shown(header).shape[:2]) for header in {*headers}}
    size = sizes.pop() if len(sizes) == 1 else (None, None)
    dtype = "uint16" if any(header.dtype == "uint16" for header in headers) else "uint8"
    return Field(dtype, (*size, 1), encoding="image", role="mask")


def treated_mask(data: bytes, turn: int, treatment: Treatment, field: Field) -> bytes:
    """Return a mask file as a grey PNG of class numbers, turned, cropped and resized."""
    header, original = mask_files.decode(data)
    pixels = orientation.upright(original, turn)
    pixels = cropped(pixels, treatment.crop) if treatment.crop else pixels
    size = treatment.size_of((pixels.shape[0], pixels.shape[1]))
    if turn == 1 and size == pixels.shape[:2] == original.shape[:2]:
        if header.portable and header.dtype == field.dtype:
            return data
    else:
        pixels = Resizing(size, is_mask=True)(pixels)
    return png.encode(mask_files.class_numbers(pixels, field.dtype))


class MaskColumn(ImageColumn):
    """The mask files of one field. `found` comes from `read_masks`, less its faults.

    Put `field` in the schema, and `load(rows)[0]` in a batch, as for an `ImageColumn`.
    """

    def __init__(self, found: Sequence[Found], treatment: Treatment) -> None:
        self.field = mask_field([mask.header for mask in found], treatment)
        super().__init__(found, treatment, self.field)
        self._turns = MemoryTable(np.array([mask.header.turn for mask in found], np.uint8))

    def load(self, rows: Ints, keep_pixels: bool = False) -> tuple[Array, None]:
        files, turns = self._files(rows), self._turns.take(rows).tolist()

        def one(i: int) -> bytes:
            try:
                data = files[i].start(files[i].size)
                return treated_mask(data, turns[i], self._treatment, self.field)
            except ImageError as error:
                raise InputError(f"{files[i].path}: {error}.") from None

        each = self._medium.each if self._medium.has_latency else parallel_map
        return object_array(each(one, range(len(rows)))), None
