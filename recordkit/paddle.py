"""Datasets as PaddlePaddle DataLoaders and reader creators."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.dataset.split import BLOCK_BYTES, Split, view_of
from recordkit.errors import InputError, whole_number
from recordkit.format.batches import records_of
from recordkit.kinds import kinds_of
from recordkit.loader.iterations import Iterations, read_blocks
from recordkit.loader.loader import Loader, Resumable
from recordkit.loader.options import LANES
from recordkit.loader.padding import Pad
from recordkit.loader.targets import Names, Targets, as_tensors
from recordkit.transforms.check_steps import Transform
from recordkit.transforms.pairs import unpaired

try:
    import paddle
except ModuleNotFoundError as error:
    message = "recordkit.paddle needs Paddle: pip install paddlepaddle setuptools"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["load", "reader", "unpair"]

# Paddle has no such types, and would take uint16 for the bits of a bfloat16.
_WIDER = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}


def load(
    split: Split,
    batch_size: int,
    *,
    shuffle: bool | str = False,
    seed: int = 0,
    epochs: int | None = 1,
    fields: Sequence[str] | None = None,
    unpack: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: str = "keep",
    image_size: int | Sequence[int] | None = None,
    check_crc: bool = True,
    lanes: int = LANES,
    transform: Transform = None,
    decode: bool | str = True,
    threads: int | None = None,
    pad: Pad = None,
    pad_value: Any = 0,
    bucket_by: str | None = None,
    x: Names = None,
    y: Names = None,
    state: Mapping[str, Any] | None = None,
    num_workers: int = 0,
) -> "_DataLoader":
    """Return a `paddle.io.DataLoader` of the `Loader`'s batches, as `recordkit.torch.load` does.

    `rank` and `world_size` are taken from `paddle.distributed`. Workers are threads. Unsigned
    integers wider than a byte come as the next signed type.
    """
    iterations = Iterations.for_framework(locals(), _process_group)
    return _DataLoader(
        iterations, Targets(x, y, bool(pad)), whole_number("num_workers", num_workers)
    )


def reader(
    split: Split, *, fields: Sequence[str] | None = None, shuffle: bool | str = False, seed: int = 0
) -> Callable[[], Iterator[tuple[Any, ...]]]:
    """Return a reader creator, for `paddle.batch` and the reader decorators.

    Each call of it yields the next epoch: a tuple of NumPy values for each record, in the order of
    `fields`, with None for a missing one.
    """
    store, schema = view_of(split).store, split.schema
    kinds = kinds_of(schema).values()
    large = any(kind.is_image or kind.stays_packed for kind in kinds)
    mixed = any(kind.varies_in_size for kind in kinds)
    size = min(64 if large else 1024, BLOCK_BYTES // store.mean_read_bytes)
    loader = Loader(split, 1 if mixed else max(1, size), fields=fields, shuffle=shuffle, seed=seed)

    def read() -> Iterator[tuple[Any, ...]]:
        for batch in loader:
            yield from (tuple(record.values()) for record in records_of(schema, batch))

    return read


def unpair(batch: Batch) -> Batch:
    """Do what `recordkit.unpair` does, for a batch of tensors."""
    return unpaired(batch, paddle.stack, _to_tensor)


def _process_group() -> tuple[int, int]:
    return paddle.distributed.get_rank(), paddle.distributed.get_world_size()


def _to_tensor(array: Array) -> Any:
    if array.dtype == np.uint64 and array.size and array.max() >= 2**63:
        raise InputError(f"Paddle has no type that holds {array.max()}. Leave that field out.")
    return paddle.to_tensor(array.astype(_WIDER.get(array.dtype.name, array.dtype), copy=False))


class _DataLoader(Resumable, paddle.io.DataLoader):  # type: ignore[misc]
    def __init__(self, iterations: Iterations, targets: Targets, workers: int) -> None:
        pipeline = iterations.pipeline
        paddle.io.DataLoader.__init__(self, pipeline.split, batch_size=pipeline.options.batch_size)
        super().__init__(iterations)
        self._batches, self._targets, self._threads = iterations.batches, targets, workers

    def __iter__(self) -> Iterator[Any]:
        read = partial(read_blocks, self._threads)
        return self._batches(read, lambda batch: self._targets(as_tensors(batch, _to_tensor)))
