"""Train `xunet` on JPEG pairs from a public simulator, and on pairs with nothing hidden in them.

Run it as: python -m benchmarks.detector DATA WORK. It needs conseal: pip install conseal
"""

import json
import sys
from pathlib import Path

import conseal
import jpeglib

from benchmarks.training import recordkit

PAYLOAD, BLOCKS = 1.0, 8  # In bits for each AC coefficient that is not zero; the side of a tile.


def write_tiles(data: Path, work: Path) -> None:
    """Embed in the luma of whole covers, and cut both into tiles. A fifth of the covers are test."""
    for number, path in enumerate(sorted((data / "stego/alaska2").iterdir())):
        image, split = (
            jpeglib.read_dct(str(path)),
            {0: "test", 1: "test", 2: "val"}.get(number % 10),
        )
        stego = conseal.nsF5.simulate_single_channel(image.Y, PAYLOAD, seed=number)
        for half, luma in ("cover", image.Y), ("copy", image.Y), ("nsF5", stego):
            (folder := work / half / (split or "train")).mkdir(parents=True, exist_ok=True)
            for top in range(0, len(luma), BLOCKS):
                for left in range(0, luma.shape[1], BLOCKS):
                    tile = luma[top : top + BLOCKS, left : left + BLOCKS].astype("i2")
                    file = folder / f"{path.stem}-{top}-{left}.jpg"
                    jpeglib.from_dct(tile, qt=image.qt[:1]).write_dct(str(file))


def main(data: Path, work: Path) -> None:
    write_tiles(data, work)
    longer = "--max-steps", 1200, "--batch-size", 64, "--eval-every", 100
    for version, steps in ("nsF5", longer), ("copy", ("--max-steps", 200)):
        folders = "--cover", work / "cover", "--stego", f"{version}={work / version}"
        print(recordkit("convert", "stego", *folders, "-o", work / "pairs", "--overwrite"))
        options = "--decode", "ycbcr", *steps, "--overwrite"
        recordkit("train", work / "pairs", "-o", work / f"run-{version}", *options)
        print(
            version,
            json.loads(recordkit("evaluate", work / f"run-{version}", "--json")),
            flush=True,
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
