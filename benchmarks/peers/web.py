"""WebDataset: tar shards, shuffled and batched in the workers. Raw bytes decode faster than .npy."""

from pathlib import Path
from typing import Any

import numpy as np
import webdataset as wds

from benchmarks.peers import Arrays, from_bytes, stacked


def write(arrays: Arrays, folder: Path) -> None:
    folder.mkdir()
    count = len(next(iter(arrays.values())))
    with wds.ShardWriter(str(folder / "%04d.tar"), maxcount=-(-count // 8)) as writer:
        for row in range(count):
            writer.write({"__key__": str(row)} | {n: a[row].tobytes() for n, a in arrays.items()})


def loaders(arrays: Arrays, folder: Path, batch_size: int) -> dict[str, Any]:
    def decode(sample: dict[str, Any]) -> dict[str, np.ndarray]:
        return {name: from_bytes(sample[name], like) for name, like in arrays.items()}

    shards = wds.WebDataset(sorted(map(str, folder.iterdir())), shardshuffle=8)
    samples = shards.shuffle(1000).map(decode)
    batches = samples.batched(
        batch_size, lambda part: stacked([{n: s[n] for n in arrays} for s in part])
    )
    workers = wds.WebLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    return {"in process": batches, "2 workers": workers}
