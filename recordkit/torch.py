"""Datasets as PyTorch DataLoaders. TensorFlow need not be installed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.columns import Batch, check_packed_size
from recordkit.errors import whole_number
from recordkit.read.feed import Block, Feed, Tour, check_split
from recordkit.read.loader import Loader, LoaderInside
from recordkit.read.split import Split
from recordkit.read.targets import Names, Targets, as_tensors

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "recordkit.torch needs PyTorch: pip install torch", name="torch"
    ) from error

__all__ = ["load", "unpack_bits"]


def load(
    split: Split,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    epochs: int | None = 1,
    fields: Sequence[str] | None = None,
    unpack: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: str = "keep",
    image_size: int | Sequence[int] | None = None,
    check_crc: bool = True,
    x: Names = None,
    y: Names = None,
    state: Mapping[str, Any] | None = None,
    num_workers: int = 0,
) -> "_DataLoader":
    """Return a DataLoader of the `Loader`'s batches, in its order for any `num_workers`.

    Batches are dicts of tensors, or with `x` and `y` tuples, which end in the mask if rows are
    padded. Text comes in lists. `rank` and `world_size` are taken from `torch.distributed`.
    The result has the Loader's `state_dict` and `load_state_dict`. Workers help only with images
    that have to be decoded.
    """
    group = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        world_size = torch.distributed.get_world_size() if group else 1
    if rank is None:
        rank = torch.distributed.get_rank() if group and world_size != 1 else 0
    targets = Targets(x, y)
    loader = Loader(
        split,
        batch_size,
        shuffle=shuffle,
        seed=seed,
        epochs=epochs,
        fields=targets.fields(check_split(split).schema, fields),
        unpack=unpack,
        rank=rank,
        world_size=world_size,
        remainder=remainder,
        image_size=image_size,
        check_crc=check_crc,
    )
    if state is not None:
        loader.load_state_dict(state)
    return _DataLoader(loader, targets, whole_number("num_workers", num_workers))


def unpack_bits(packed: Any, shape: Sequence[int]) -> Any:
    """Return the bits along the last axis as float32 0 and 1, in `shape`, on the same device."""
    packed = torch.as_tensor(packed)
    check_packed_size(packed.shape[-1], shape)
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    bits = (packed.to(torch.uint8)[..., None] >> shifts & 1).flatten(-2)[..., : math.prod(shape)]
    return bits.to(torch.float32).reshape(*packed.shape[:-1], *shape)


class _Blocks:
    """The dataset that workers see. They hold no position: each request says what to read."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return len(self._feed.split)  # Training loops divide by len(loader.dataset).

    def __getitem__(self, block: Block) -> Batch:
        return self._feed.read(block)


class _Requests:
    """The sampler, which runs in the main process: the blocks of the present iteration."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self.tour = feed, feed.tour(0)

    def __iter__(self) -> Iterator[Block]:
        return self._feed.blocks(self.tour)

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, for loops written for DistributedSampler: epochs advance by themselves."""


def _shared(columns: Batch) -> Batch:
    """Tensors leave a worker through shared memory; arrays would go through a pipe."""
    return {
        name: torch.from_numpy(c) if isinstance(c, np.ndarray) and c.dtype != object else c
        for name, c in columns.items()
    }


class _DataLoader(LoaderInside, torch.utils.data.DataLoader):  # type: ignore[misc]
    def __init__(self, loader: Loader, targets: Targets, workers: int) -> None:
        self._loader, self._targets, self._requests = loader, targets, _Requests(loader._feed)
        super().__init__(
            _Blocks(loader._feed),
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            collate_fn=_shared,
            persistent_workers=workers > 0,
        )

    def __iter__(self) -> Iterator[Any]:
        batches = self._loader._deliver(self._from_workers) if self.num_workers else self._loader
        return (self._targets(as_tensors(batch, torch.from_numpy)) for batch in batches)

    def _from_workers(self, tour: Tour) -> Iterator[Batch]:
        self._requests.tour = tour
        for columns in super().__iter__():
            # Each shared tensor holds a descriptor, which a batch that is kept should not.
            yield {n: c.numpy().copy() if torch.is_tensor(c) else c for n, c in columns.items()}
