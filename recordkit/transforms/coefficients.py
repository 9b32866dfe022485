"""A JPEG's coefficients, and the crops, flips and turns that steps have asked for. All are exact."""

import numpy as np

from recordkit import native
from recordkit.columns import Array
from recordkit.images.dct import Blocks

_ODD = np.array([1, -1] * 4, np.int16)  # Mirroring a block negates its odd frequencies.


class InexactError(Exception):
    """The work cannot be done exactly on this image. The message follows "since"."""


class Coefficients:
    """It takes the calls of a `Picture` that need no pixels. A block of subsampled chroma is repeated."""

    is_mask = channels_first = False

    def __init__(self, blocks: Blocks, channels: int) -> None:
        self._blocks, self.channels = blocks, channels
        self.size, self.grid = blocks.shape[:2], blocks.grid
        # Along the file's own axes, the blocks that are kept, in their order.
        self._kept = [range(-(-side // 8)) for side in self.size]
        self._transposed = False

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        for axis, (start, length) in enumerate([(top, height), (left, width)]):
            if start < 0 or start + length > self.size[axis]:
                raise InexactError(
                    f"it is {self.size[0]}x{self.size[1]}, and would have to be padded"
                )
            own = axis ^ self._transposed
            self._kept[own] = self._kept[own][start // 8 : (start + length) // 8]
        self.size = height, width

    def mirror(self, axis: int) -> None:
        if self.size[axis] % self.grid[axis]:
            raise InexactError(
                f"it is {self.size[0]}x{self.size[1]}, which is no whole number of its "
                f"{self.grid[0]}x{self.grid[1]} blocks. Crop it first"
            )
        self._kept[axis ^ self._transposed] = self._kept[axis ^ self._transposed][::-1]

    def transpose(self) -> None:
        self.size, self.grid = self.size[::-1], self.grid[::-1]
        self._transposed ^= True

    def tables(self) -> Array:
        """Return int32 of the shape (8, 8, channels). A grey file has ones for chroma."""
        tables = np.ones((self.channels, 8, 8), np.int32)
        for channel, (table, _) in enumerate(self._blocks.components):
            tables[channel] = table.T if self._transposed else table
        return tables if self.channels_first else np.ascontiguousarray(tables.transpose(1, 2, 0))

    def array(self, out: Array | None = None) -> Array:
        if out is None:
            size = [-(-side // 8) * 8 for side in self.size]
            out = np.empty(
                (self.channels, *size) if self.channels_first else (*size, self.channels), "i2"
            )
        planes = out if self.channels_first else out.transpose(2, 0, 1)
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
