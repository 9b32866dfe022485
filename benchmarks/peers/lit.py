"""LitData: `optimize` into chunks of 64 MB, and its own DataLoader."""

from functools import partial
from pathlib import Path
from typing import Any

import litdata

from benchmarks.peers import Arrays, torch_loaders


def _record(arrays: Arrays, row: int) -> dict[str, Any]:
    return {
        name: a[row] if a.ndim > 1 or a.dtype.hasobject else a[row].item()
        for name, a in arrays.items()
    }


def write(arrays: Arrays, folder: Path) -> None:
    rows = list(range(len(next(iter(arrays.values())))))
    litdata.optimize(
        partial(_record, arrays),
        rows,
        str(folder),
        chunk_bytes="64MB",
        num_workers=2,
        start_method="fork",
        verbose=False,
    )


def loaders(arrays: Arrays, folder: Path, batch_size: int) -> dict[str, Any]:
    def make(**options: Any) -> Any:
        dataset = litdata.StreamingDataset(str(folder), shuffle=True)
        return litdata.StreamingDataLoader(dataset, batch_size=batch_size, **options)

    return torch_loaders(make)


def remote(arrays: Arrays, url: str, cache: str, batch_size: int, **options: Any) -> Any:
    # Its fast client refuses plain HTTP, which the local server speaks, and has no setting for it.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    dataset = litdata.StreamingDataset(url, cache_dir=cache, shuffle=True)
    return litdata.StreamingDataLoader(dataset, batch_size=batch_size, **options)
