"""What tells a stego from its cover, for the summary."""

from collections.abc import Mapping

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.format.framing import crc32c
from recordkit.threads import parallel_map


def pixel_hash(pixels: Array) -> int:
    data = pixels.reshape(-1).view(np.uint8)
    half = len(data) // 2
    return (crc32c(data[:half]) << 31) ^ crc32c(data[half:])


def changes_in(cover: Array, stego: Array) -> tuple[int, float]:
    """Return how many values differ, and by how much at most."""
    gaps = np.maximum(cover, stego)
    gaps -= np.minimum(cover, stego)
    return int(np.count_nonzero(gaps)), float(gaps.max())


def jpeg_changes(files: Mapping[str, Array]) -> Batch:
    """Compare the coefficients of each pair. One that is not JPEG counts as having none."""
    from recordkit.images.dct import Blocks, NotJpegError

    names = list(files)[1:]

    def compared(cover: Blocks, stego: Blocks) -> tuple[int, int, float, bool]:
        pairs = list(zip(cover.components, stego.components, strict=False))
        size = sum(blocks.size for _, blocks in cover.components)
        if cover.spans != stego.spans:
            return size, size, 0, True
        counts, largest = zip(*(changes_in(a[1], b[1]) for a, b in pairs), strict=True)
        return size, sum(counts), max(largest), any((a[0] != b[0]).any() for a, b in pairs)

    def one(row: int) -> list[tuple[int, int, float, bool]]:
        try:
            cover = Blocks(files["cover"][row])
            return [compared(cover, Blocks(files[name][row])) for name in names]
        except NotJpegError:
            return [(0, 0, 0, False)] * len(names)

    found = np.array(parallel_map(one, range(len(files["cover"]))))
    keys = "coefficients", "dct changed", "dct largest", "other tables"
    return {f"{n} {key}": found[:, i, k] for i, n in enumerate(names) for k, key in enumerate(keys)}
