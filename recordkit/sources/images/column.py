"""What the image sources share: loading the files of a field, and their names."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, object_array
from recordkit.errors import InputError
from recordkit.images import png
from recordkit.images.header import ImageError
from recordkit.images.resize import (
    cropped,
    resized,
    with_channels,
)
from recordkit.images.tiles import tiled
from recordkit.kinds import kind_of
from recordkit.schema import Field
from recordkit.sources.images.treatment import JPEG_QUALITY, Found, Treatment
from recordkit.sources.source import digest
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.tables import MemoryTable
from recordkit.threads import SHORT_STEPS, parallel_map

# So that progress shows, and Ctrl-C answers, when small records are slow to make.
ROWS_AT_ONCE = 128
_LONGEST_JPEG_SIDE = 65_500


class ImageColumn:
    """The files of one field."""

    def __init__(self, found: Sequence[Found], treatment: Treatment, field: Field) -> None:
        self._treatment, self._field = treatment, field
        self._paths = MemoryTable(np.array([os.fsencode(image.file.path) for image in found]))
        self._versions = MemoryTable(np.array([(i.file.size, i.file.modified) for i in found]))
        self._medium = medium_of(*(image.file.path for image in found))
        # Copying a PGM's pixels is quicker than handing it to another thread.
        self._slow = bool(treatment.resize or treatment.wants_jpeg) or any(
            i.header.kind != "pnm" for i in found
        )

    def _files(self, rows: Ints) -> list[InputFile]:
        files = zip(
            self._paths.take(rows).tolist(), self._versions.take(rows).tolist(), strict=True
        )
        return [InputFile(os.fsdecode(path), *version) for path, version in files]

    def fingerprint(self) -> object:
        identities = [file.identity() for file in self._files(np.arange(len(self._paths)))]
        return digest(identities), self._treatment.fingerprint()

    def paths(self) -> list[str]:
        return [*map(os.fsdecode, self._paths.take(np.arange(len(self._paths))).tolist())]

    def changed_at(self, rows: Ints) -> Ints:
        """No program can set back the time of an inode's last change. A store tells no time."""
        if not self._medium.can_map:
            return np.full(len(rows), np.iinfo(np.int64).max)
        return np.array([file.changed_at() for file in self._files(rows)], np.int64)

    def load(self, rows: Ints, keep_pixels: bool = False) -> tuple[Array, Any]:
        """Decode the files whole. Return the column to store, and each image's pixels if asked."""
        files = self._files(rows)
        as_pixels = not kind_of(self._field).holds_files
        shape = tuple(n or 0 for n in self._field.shape)
        block = buffers.empty((len(rows) * as_pixels, *shape), self._field.dtype)

        def one(i: int) -> tuple[bytes, Array | None]:
            try:
                data, pixels = stored(files[i].start(files[i].size), self._treatment, self._field)
            except ImageError as error:
                raise InputError(f"{files[i].path}: {error}.") from None
            if as_pixels:
                block[i] = pixels
            return data, pixels if keep_pixels and not as_pixels else None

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


def stored(data: bytes, treatment: Treatment, field: Field) -> tuple[bytes, Array | None]:
    """Decode a file whole. Return the file to store, if the field holds files, and exact pixels."""
    data, pixels = _treated(data, treatment, field)
    return tiled(data) if treatment.store == "tiled" else data, pixels


def _treated(data: bytes, treatment: Treatment, field: Field) -> tuple[bytes, Array | None]:
    header, original = treatment.decode(data)
    pixels = cropped(original, treatment.crop) if treatment.crop else original
    pixels = with_channels(pixels, field.shape[2] or 0)
    pixels = resized(pixels, treatment.size_of((pixels.shape[0], pixels.shape[1])))
    pixels = np.ascontiguousarray(pixels, field.dtype)
    if not kind_of(field).holds_files:
        return b"", pixels
    if treatment.wants_jpeg and pixels.dtype == np.uint8 and pixels.shape[2] % 2:
        if not treatment.keeps_file(header):
            grey = header.channels < 3  # Readers repeat it.
            quality = treatment.jpeg_quality or JPEG_QUALITY
            data = _as_jpeg(pixels[..., :1] if grey else pixels, quality)
        return data, None
    # Readers add channels as `with_channels` does, so a file with fewer can stay as it is.
    same = pixels.shape[:2] == original.shape[:2] and pixels.dtype == original.dtype
    narrower = header.channels in (1, pixels.shape[2]) or pixels.shape[2] == 4
    keep = header.portable and same and narrower and not treatment.crop
    return data if keep else png.encode(pixels), pixels


def _as_jpeg(pixels: Array, quality: int) -> bytes:
    import simplejpeg

    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise ImageError(f"JPEG cannot hold a side of over {_LONGEST_JPEG_SIDE:,} pixels")
    colours = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    data: bytes = simplejpeg.encode_jpeg(
        np.ascontiguousarray(pixels), quality, *colours, fastdct=False
    )
    return data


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
