"""Small generated datasets that a model can learn from."""

import struct
from pathlib import Path

import numpy as np

from recordkit.columns import Array

# Seven segments as (top, bottom, left, right) on a 28x28 page, and those that each digit lights.
_SEGMENTS = [
    (5, 8, 9, 19),
    (5, 15, 16, 19),
    (13, 23, 16, 19),
    (20, 23, 9, 19),
    (13, 23, 9, 12),
    (5, 15, 9, 12),
    (13, 16, 9, 19),
]
_DIGITS = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]


def digits(count: int, seed: int) -> tuple[Array, Array]:
    """Return noisy, shifted seven-segment digits, and their labels."""
    random = np.random.default_rng(seed)
    glyphs = np.zeros((10, 28, 28))
    for glyph, lit in zip(glyphs, _DIGITS, strict=True):
        for top, bottom, left, right in (_SEGMENTS[int(segment)] for segment in lit):
            glyph[top:bottom, left:right] = 1
    labels = random.integers(0, 10, count)
    rows, columns = (np.arange(28) + random.integers(-3, 4, (2, count, 1))) % 28
    images = glyphs[labels[:, None, None], rows[:, :, None], columns[:, None, :]]
    images = images * random.uniform(120, 255, (count, 1, 1)) + random.normal(0, 25, images.shape)
    return images.clip(0, 255).astype(np.uint8), labels.astype(np.uint8)


def write_digits(folder: Path, train: int, test: int) -> None:
    """Write digits as MNIST's four IDX files."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (split, count) in enumerate((("train", train), ("t10k", test))):
        for part, array in zip(("images", "labels"), digits(count, seed), strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{split}-{part}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def embed(cover: Array, share: float, random: np.random.Generator) -> Array:
    """Return the image with 1 added to or taken from about this share of its pixels."""
    draws = random.random(cover.shape, np.float32)
    changes = (draws < share / 2).astype(np.int16) - (draws > 1 - share / 2)
    stego: Array = (cover + changes).clip(0, 255).astype(np.uint8)
    return stego


def write_pairs(folder: Path, counts: dict[str, int], side: int) -> None:
    """Write distinct, smooth PGM covers, their stego versions, and a list for each split."""
    random, first = np.random.default_rng(0), 1
    header, axis = b"P5\n%d %d\n255\n" % (side, side), np.arange(side, dtype=np.float32)
    for half in ("cover", "stego"):
        (folder / half).mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        names = [f"{number}.pgm" for number in range(first, first + count)]
        (folder / f"{split}.txt").write_text("\n".join(names) + "\n")
        for name in names:
            down, across = np.sin(
                axis * random.uniform(0, 0.2, (2, 1)) + random.uniform(0, 7, (2, 1))
            )
            cover = (random.uniform(80, 170) + 70 * np.outer(down, across)).astype(np.uint8)
            (folder / "cover" / name).write_bytes(header + cover.tobytes())
            (folder / "stego" / name).write_bytes(header + embed(cover, 0.4, random).tobytes())
        first += count


def shape_parameters(count: int, seed: int) -> Array:
    """Return 14 floats for each shape: the centre, radii and exponent of two superellipsoids."""
    low, high = [-0.4] * 3 + [0.25] * 3 + [2], [0.4] * 3 + [0.55] * 3 + [4]
    return np.random.default_rng(seed).uniform(low * 2, high * 2, (count, 14)).astype("<f4")


def shape_grid(parameters: Array, side: int) -> Array:
    """Return which cells of the cube from -1 to 1 lie inside either superellipsoid."""
    axis = np.linspace(-1, 1, side, dtype=np.float32)
    grid = np.zeros((side, side, side), bool)
    for body in parameters.reshape(2, 7):
        x, y, z = np.abs((axis - body[:3, None]) / body[3:6, None]) ** body[6]
        grid |= z <= (1 - x[:, None] - y)[:, :, None]
    return grid


def write_shapes(path: Path, count: int, side: int, seed: int) -> str:
    """Write records of 14 floats and a packed grid. Return their layout."""
    with open(path, "wb") as file:
        for parameters in shape_parameters(count, seed):
            file.write(parameters.tobytes() + np.packbits(shape_grid(parameters, side)).tobytes())
    return f"features:float32[14],label:bits[{side},{side},{side}]"
