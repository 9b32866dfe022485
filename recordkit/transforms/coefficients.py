"""A JPEG's coefficients, and the crops, flips and turns that steps have asked for. All are exact."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from recordkit import native
from recordkit.columns import Array, Ints
from recordkit.errors import BadRecordError
from recordkit.images.dct import Blocks
from recordkit.images.header import ImageError
from recordkit.stages import stage
from recordkit.threads import parallel_map
from recordkit.transforms.render import bad_image

_ODD = np.array([1, -1] * 4, np.int16)  # Mirroring a block negates its odd frequencies.


class InexactError(BadRecordError):
    """The work cannot be done exactly on this image. The reason follows "since"."""


class Coefficients:
    """It takes the calls of `Pictures` that need no pixels."""

    is_mask = channels_first = False
    threads: int | None = None

    def __init__(self, files: Sequence[Blocks], rows: Ints, channels: int) -> None:
        self.rows = rows
        self._each = [_File(*pair, channels) for pair in zip(files, rows.tolist(), strict=True)]

    @property
    def size(self) -> Array:
        return np.array([file.size for file in self._each])

    @property
    def grid(self) -> Array:
        return np.array([file.grid for file in self._each])

    def crop(self, corners: Array, sides: tuple[int, int], fill: float = 0) -> None:
        for file, (top, left) in zip(self._each, corners.tolist(), strict=True):
            file.crop(top, left, *sides)

    def mirror(self, axis: int, chosen: Array) -> None:
        for file in compress(self._each, chosen):
            file.mirror(axis)

    def transpose(self, chosen: Array) -> None:
        for file in compress(self._each, chosen):
            file.transpose()

    def write(self, column: Array) -> None:
        def one(file: _File) -> None:
            try:
                if column.dtype == object:
                    column[file.row] = file.array(self.channels_first)
                else:
                    file.array(self.channels_first, column[file.row])
            except ImageError as error:
                raise bad_image(file.row, error) from None

        with stage("decode"):
            parallel_map(one, self._each, self.threads)

    def write_tables(self, column: Array) -> None:
        for file in self._each:
            column[file.row] = file.tables(self.channels_first)


class _File:
    """A block of subsampled chroma is repeated."""

    def __init__(self, blocks: Blocks, row: int, channels: int) -> None:
        self._blocks, self.row, self.channels = blocks, row, channels
        self.size, self.grid = blocks.shape[:2], blocks.grid
        # Along the file's own axes, the blocks that are kept, in their order.
        self._kept = [range(-(-side // 8)) for side in self.size]
        self._transposed = False

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        for axis, (start, length) in enumerate([(top, height), (left, width)]):
            if start < 0 or start + length > self.size[axis]:
                raise InexactError(
                    self.row, f"it is {self.size[0]}x{self.size[1]}, and would have to be padded"
                )
            own = axis ^ self._transposed
            self._kept[own] = self._kept[own][start // 8 : (start + length) // 8]
        self.size = height, width

    def mirror(self, axis: int) -> None:
        if self.size[axis] % self.grid[axis]:
            raise InexactError(
                self.row,
                f"it is {self.size[0]}x{self.size[1]}, which is no whole number of its "
                f"{self.grid[0]}x{self.grid[1]} blocks. Crop it first",
            )
        self._kept[axis ^ self._transposed] = self._kept[axis ^ self._transposed][::-1]

    def transpose(self) -> None:
        self.size, self.grid = self.size[::-1], self.grid[::-1]
        self._transposed ^= True

    def tables(self, channels_first: bool) -> Array:
        """Return int32 of the shape (8, 8, channels). A grey file has ones for chroma."""
        tables = np.ones((self.channels, 8, 8), np.int32)
        for channel, (table, _) in enumerate(self._blocks.components):
            tables[channel] = table.T if self._transposed else table
        return tables if channels_first else np.ascontiguousarray(tables.transpose(1, 2, 0))

    def array(self, channels_first: bool, out: Array | None = None) -> Array:
        if out is None:
            size = [-(-side // 8) * 8 for side in self.size]
            out = np.empty(
                (self.channels, *size) if channels_first else (*size, self.channels), "i2"
            )
        planes = out if channels_first else out.transpose(2, 0, 1)
        planes[self._blocks.shape[2] :] = 0
        signs = np.outer(*(_ODD if kept.step < 0 else _ODD**2 for kept in self._kept))
        place = tuple(slice(k.start, None if k.stop < 0 else k.stop, k.step) for k in self._kept)
        for channel, (_, blocks) in enumerate(self._blocks.components):
            if (span := self._blocks.spans[channel]) == (1, 1):
                blocks = blocks[place]
            else:
                blocks = blocks[
                    np.ix_(*(np.array(k) // n for k, n in zip(self._kept, span, strict=True)))
                ]
            native.place_blocks(
                blocks, signs, planes[channel].T if self._transposed else planes[channel]
            )
        return out
