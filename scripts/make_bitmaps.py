"""Write the bitmap collection: files of features:float32[14],label:bits[80,80,80].

Every record is distinct, and its first feature is its row number.
"""

import argparse
from pathlib import Path

import numpy as np

from recordkit.demo.data import shape_grid, shape_parameters

RECORD = np.dtype([("features", "<f4", 14), ("label", "u1", 64_000)])
LAYOUT = "features:float32[14],label:bits[80,80,80]"
RECORDS_IN_A_FILE = 5_000


def write_collection(
    folder: Path, records: int = 100_000, seed: int = 0, shapes: bool = False
) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for first in range(0, records, RECORDS_IN_A_FILE):
        paths.append(folder / f"run{first // RECORDS_IN_A_FILE:04d}.bin")
        last = min(first + RECORDS_IN_A_FILE, records)
        with open(paths[-1], "wb") as file:
            for start in range(first, last, 250):
                random = np.random.default_rng([seed, start])
                block = np.empty(min(250, last - start), RECORD)
                block["features"] = random.random((len(block), 14))
                block["features"][:, 0] = np.arange(start, start + len(block))
                block["label"] = random.bit_generator.random_raw((len(block), 8_000)).view("u1")
                for row, parameters in enumerate(
                    shape_parameters(len(block) * shapes, seed + start)
                ):
                    block["label"][row] = np.packbits(shape_grid(parameters, 80))
                block.tofile(file)
    return paths


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--records", type=int, default=100_000, help="100,000 take 6.4 GB")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", action="store_true", help="The demo's shapes, not noise")
    write_collection(**vars(parser.parse_args()))
