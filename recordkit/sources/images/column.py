"""What the image sources share: reading headers, choosing how to store them, and loading them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, object_array
from recordkit.errors import InputError, OptionError, one_of
from recordkit.images import formats, png
from recordkit.images.header import Header, ImageError
from recordkit.images.resize import Size, cropped, parse_image_size, resized, with_channels
from recordkit.parallel.threads import SHORT_STEPS, parallel_map
from recordkit.schema import Field
from recordkit.sources.source import digest
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural

# So that progress shows, and Ctrl-C answers, when small records are slow to make.
ROWS_AT_ONCE = 128
_HEADER_BYTES = (512, 1 << 17, 1 << 31)


@dataclass(frozen=True)
class Found:
    """An image file whose header has been read."""

    file: InputFile
    header: Header


class Treatment:
    """The options for pixels, checked."""

    def __init__(
        self, crop: Size | None, resize: Size | None, channels: int | None, store: str | None
    ) -> None:
        one_of("channels", channels, (None, 1, 2, 3, 4))
        one_of("store", store, (None, "pixels", "encoded"))
        self.crop, self.resize = parse_image_size("crop", crop), parse_image_size("resize", resize)
        self.channels, self.store = channels, store

    def read_headers(self, paths: Sequence[PathLike]) -> list[Found | str]:
        """Read each file's header; or say, with the file's name, why it cannot be used."""

        def attempt(path: PathLike) -> Found | str:
            try:
                return self._read_header(path)
            except InputError as error:
                return str(error)

        return medium_of(*paths).each(attempt, paths)

    def _read_header(self, path: PathLike) -> Found:
        file = InputFile.of(path)
        for size in _HEADER_BYTES:
            data = file.start(size)
            kind, whole = formats.kind_of(data), size >= file.size or size == _HEADER_BYTES[-1]
            # Pillow takes a cut file of the other formats for a different image, or warns.
            if whole or kind in ("png", "pnm", None) or (kind == "jpeg" and size > 512):
                try:
                    header = formats.probe(data)
                    break
                except ImageError as error:
                    if whole or not kind or "limit" in str(error):
                        raise InputError(f"{path}: {error}.") from None
        if self.crop and (header.height < self.crop[0] or header.width < self.crop[1]):
            raise InputError(
                f"{path}: it is {header.height}x{header.width}, smaller than the crop."
            )
        return Found(file, header)

    def settle(
        self, found: Sequence[Found], passed_over: int
    ) -> tuple[Field, list[str], list[str]]:
        """Return the field that holds all these images without loss, with notes and warnings."""
        kinds = Counter(image.header for image in found)
        sizes = {self.resize or self.crop or header.shape[:2] for header in kinds}
        counts = {header.channels for header in kinds}
        channels = self.channels or (3 if max(counts) >= 3 else 1) + any(n % 2 == 0 for n in counts)
        dtypes = sorted({header.dtype for header in kinds})
        dtype = np.result_type(*dtypes).name
        untouched = not (self.crop or self.resize) and channels >= max(counts)
        jpeg = untouched and any(header.kind == "jpeg" for header in kinds)
        store = self.store or ("encoded" if jpeg or len(sizes) > 1 else "pixels")
        if store == "pixels" and len(sizes) > 1:
            raise OptionError(
                f"The images come in {len(sizes):,} sizes, and pixels are stored at one. "
                "Pass --crop or --resize, or --store encoded."
            )
        if store == "encoded" and dtype not in ("uint8", "uint16"):
            raise InputError(
                f"PNG cannot hold {dtype} values, so these images can only be stored as pixels "
                "of one size. Pass --store pixels, with --crop or --resize if they differ."
            )
        size = sizes.pop() if len(sizes) == 1 else (None, None)
        field = Field(
            dtype, (*size, channels), encoding="image" if store == "encoded" else "pixels"
        )
        remarks = Counter(image.header.remark for image in found if image.header.remark)
        notes = [f"{plural(count, 'image')}: {remark}." for remark, count in remarks.items()]
        if None in size:
            notes.append("The images differ in size. To batch them, read with image_size.")
        if passed_over:
            notes.append(f"Passed over {plural(passed_over, 'file')}: hidden, or not images.")
        warnings = []
        if len(counts) > 1 and not self.channels:
            warnings.append(
                f"The images have {' or '.join(map(str, sorted(counts)))} channels, and all are "
                f"stored with {channels}. Pass --channels to choose."
            )
        if len(dtypes) > 1:
            warnings.append(
                f"The images are {' or '.join(dtypes)}, and all are stored as {dtype} with their "
                "values unchanged, so their ranges differ."
            )
        return field, notes, warnings


class ImageColumn:
    """The files of one field."""

    def __init__(self, found: Sequence[Found], treatment: Treatment, field: Field) -> None:
        self._treatment, self._field = treatment, field
        self._paths = MemoryTable(np.array([os.fsencode(image.file.path) for image in found]))
        self._versions = MemoryTable(np.array([(i.file.size, i.file.modified) for i in found]))
        self._medium = medium_of(*(image.file.path for image in found))
        # Copying a PGM's pixels is quicker than handing it to another thread.
        self._slow = bool(treatment.resize) or any(i.header.kind != "pnm" for i in found)

    def _files(self, rows: Ints) -> list[InputFile]:
        files = zip(
            self._paths.take(rows).tolist(), self._versions.take(rows).tolist(), strict=True
        )
        return [InputFile(os.fsdecode(path), *version) for path, version in files]

    def fingerprint(self) -> object:
        identities = [file.identity() for file in self._files(np.arange(len(self._paths)))]
        return digest(identities), vars(self._treatment)

    def load(self, rows: Ints, keep_pixels: bool = False) -> tuple[Array, Any]:
        """Decode the files whole. Return the column to store, and each image's pixels if asked."""
        files = self._files(rows)
        as_pixels = self._field.encoding == "pixels"
        shape = tuple(n or 0 for n in self._field.shape)
        block = buffers.empty((len(rows) * as_pixels, *shape), self._field.dtype)

        def one(i: int) -> tuple[bytes, Array | None]:
            file = files[i]
            data = file.start(file.size)
            try:
                header, original = formats.decode(data, strict=True)
            except ImageError as error:
                raise InputError(f"{file.path}: {error}.") from None
            pixels = self._treated(original)
            if as_pixels:
                block[i] = pixels
                return b"", None
            # Readers add channels as `with_channels` does, so a file with fewer can stay as it is.
            same = pixels.shape[:2] == original.shape[:2] and pixels.dtype == original.dtype
            narrower = header.channels in (1, pixels.shape[2]) or pixels.shape[2] == 4
            keep = header.portable and same and narrower and not self._treatment.crop
            return data if keep else png.encode(pixels), pixels if keep_pixels else None

        places = range(len(rows))
        if self._medium.has_latency:
            loaded = self._medium.each(one, places)
        elif self._slow:
            loaded = parallel_map(one, places)
        else:
            with SHORT_STEPS:
                loaded = list(map(one, places))
        if as_pixels:
            return block, block
        return object_array([data for data, _ in loaded]), [pixels for _, pixels in loaded]

    def _treated(self, pixels: Array) -> Array:
        if self._treatment.crop:
            pixels = cropped(pixels, self._treatment.crop)
        pixels = with_channels(pixels, self._field.shape[2] or 0)
        if self._treatment.resize:
            pixels = resized(pixels, self._treatment.resize)
        return np.ascontiguousarray(pixels, self._field.dtype)


class Names:
    """A column of names that pickles small."""

    def __init__(self, names: Sequence[str]) -> None:
        self.table = MemoryTable(np.array([name.encode() for name in names]))
        self.longest = self.table.dtype.itemsize

    def take(self, rows: Ints) -> Array:
        return object_array([name.decode() for name in self.table.take(rows).tolist()])


def every_kind_first(faults: dict[str, list[str]]) -> list[str]:
    """Order faults so that a report which is cut short still shows some of each kind."""
    parts = [(kind[:6], kind[6:]) for kind in faults.values()]
    return [fault for which in (0, 1) for part in parts for fault in part[which]]
