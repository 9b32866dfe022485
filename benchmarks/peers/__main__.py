"""Write ARRAYS.npz in a format, then time an epoch of each loader that is named on standard input.

python -m benchmarks.peers FORMAT ARRAYS.npz FOLDER BATCH_SIZE
"""

import importlib
import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np


def _sorted_rows(columns: dict[str, np.ndarray]) -> list[bytes]:
    rows = zip(*(columns[name] for name in sorted(columns)), strict=True)
    return sorted(b"".join(value.tobytes() for value in row) for row in rows)


def main(name: str, file: str, folder: str, batch_size: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The libraries print their progress.
    warnings.simplefilter("ignore")
    peer, arrays = importlib.import_module(f"benchmarks.peers.{name}"), dict(np.load(file))
    peer.write(arrays, Path(folder))
    loaders = peer.loaders(arrays, Path(folder), int(batch_size))
    first, count = next(iter(arrays)), len(next(iter(arrays.values())))
    for tuning, loader in loaders.items():
        batches = [{n: np.array(batch[n], a.dtype) for n, a in arrays.items()} for batch in loader]
        epoch = {n: np.concatenate([batch[n] for batch in batches]) for n in arrays}
        assert _sorted_rows(epoch) == _sorted_rows(arrays), f"{tuning} gives other records"
        assert not np.array_equal(epoch[first], arrays[first]), f"{tuning} does not shuffle"
    print(json.dumps(list(loaders)), file=answers)
    for line in sys.stdin:
        started = time.perf_counter()
        assert sum(len(batch[first]) for batch in loaders[line.strip()]) == count
        print(count / (time.perf_counter() - started), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
