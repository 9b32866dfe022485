"""Mosaic Streaming: MDS shards with fixed-shape arrays."""

from pathlib import Path
from typing import Any

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset

from benchmarks.peers import Arrays


def write(arrays: Arrays, folder: Path) -> None:
    columns = {
        name: f"ndarray:{a.dtype}:{','.join(map(str, a.shape[1:]))}" if a.ndim > 1 else "int"
        for name, a in arrays.items()
    }
    columns |= {name: "bytes" for name, a in arrays.items() if a.dtype.hasobject}
    with MDSWriter(out=str(folder / "shards"), columns=columns) as writer:
        for row in zip(*(a if a.ndim > 1 else a.tolist() for a in arrays.values()), strict=True):
            writer.write(dict(zip(arrays, row, strict=True)))


def remote(arrays: Arrays, url: str, cache: str, batch_size: int, **options: Any) -> Any:
    dataset = StreamingDataset(
        remote=f"{url}/shards", local=cache, shuffle=True, batch_size=batch_size
    )
    return StreamingDataLoader(dataset, batch_size, **options)
