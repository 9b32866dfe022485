"""WebDataset: tar shards, shuffled and batched in the workers. Raw bytes decode faster than .npy."""

from pathlib import Path
from typing import Any

import boto3
import numpy as np
import webdataset as wds
from botocore.config import Config

from benchmarks.peers import Arrays, from_bytes, stacked


def write(arrays: Arrays, folder: Path) -> None:
    folder.mkdir()
    count = len(next(iter(arrays.values())))
    with wds.ShardWriter(str(folder / "%04d.tar"), maxcount=-(-count // 8)) as writer:
        for row in range(count):
            values = {
                n: a[row] if a.dtype.hasobject else a[row].tobytes() for n, a in arrays.items()
            }
            writer.write({"__key__": str(row)} | values)


def _batches(arrays: Arrays, urls: list[str], batch_size: int) -> Any:
    def decode(sample: dict[str, Any]) -> dict[str, np.ndarray]:
        return {name: from_bytes(sample[name], like) for name, like in arrays.items()}

    shards = wds.WebDataset(urls, shardshuffle=8)
    samples = shards.shuffle(1000).map(decode)
    return samples.batched(
        batch_size, lambda part: stacked([{n: s[n] for n in arrays} for s in part])
    )


def remote(arrays: Arrays, url: str, cache: str, batch_size: int, **options: Any) -> Any:
    """It reads signed URLs through curl, which starts far sooner than the AWS command."""
    client = boto3.client("s3", config=Config(signature_version="s3v4"))
    bucket, _, folder = url.removeprefix("s3://").partition("/")
    keys = [{"Bucket": bucket, "Key": f"{folder}/{number:04d}.tar"} for number in range(8)]
    urls = [f"pipe:curl -sf '{client.generate_presigned_url('get_object', key)}'" for key in keys]
    batches = _batches(arrays, urls, batch_size)
    if "num_workers" not in options:
        return batches
    as_they_are = {"collate_fn": dict} if "collate_fn" in options else {}
    return wds.WebLoader(batches, batch_size=None, **options | as_they_are)
