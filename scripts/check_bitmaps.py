"""Convert the bitmap collection, report peak memory, and compare every label with the source.

Run it as: python -m scripts.check_bitmaps RAW OUT
"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

import recordkit as rk
from scripts.make_bitmaps import LAYOUT, RECORD, RECORDS_IN_A_FILE


def main(raw: str, out: str) -> None:
    command = [sys.executable, "-m", "recordkit", "convert", "binary", raw, "--layout", LAYOUT]
    subprocess.run([*command, "-o", out, "--overwrite"], check=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000:.0f} MB")

    import recordkit.tensorflow as rktf  # Only now, or the child's peak would count our pages.

    files = [np.memmap(path, RECORD, "r") for path in sorted(Path(raw).iterdir())]
    for engine in ("indexed", "graph"):
        seen = []
        for split in rk.open(out).values():
            for features, labels in rktf.load(split, 8, x="features", y="label", engine=engine):
                for floats, label in zip(np.asarray(features), np.asarray(labels), strict=True):
                    seen.append(int(floats[0]))
                    record = files[seen[-1] // RECORDS_IN_A_FILE][seen[-1] % RECORDS_IN_A_FILE]
                    assert np.array_equal(floats, record["features"])
                    assert label.dtype == np.float32
                    assert np.array_equal(label.reshape(-1), np.unpackbits(record["label"]))
        assert sorted(seen) == list(range(sum(map(len, files))))
        print(f"{engine}: {len(seen):,} records, each once and equal to the source")


if __name__ == "__main__":
    main(*sys.argv[1:])
