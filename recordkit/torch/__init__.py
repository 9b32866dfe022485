"""Datasets as PyTorch DataLoaders. TensorFlow need not be installed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from recordkit.columns import Batch, check_packed_size
from recordkit.dataset.split import Split
from recordkit.errors import whole_number
from recordkit.loader.iterations import Iterations
from recordkit.loader.options import LANES
from recordkit.loader.padding import Pad
from recordkit.loader.targets import Names, Targets
from recordkit.transforms.check_steps import Transform
from recordkit.transforms.pairs import unpaired

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "recordkit.torch needs PyTorch: pip install torch", name="torch"
    ) from error

from recordkit.torch.detection import detection_targets
from recordkit.torch.loader import Batches, DataLoader, process_group

__all__ = ["detection_targets", "load", "unpack_bits", "unpair"]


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
    pin_memory: bool = False,
) -> DataLoader:
    """Return a DataLoader of the `Loader`'s batches, in its order for any `num_workers`.

    Batches are dicts of tensors, or with `x` and `y` tuples, which end in the mask if rows are
    padded. Text comes in lists. `rank` and `world_size` are taken from `torch.distributed` when
    an iteration starts. The result has the Loader's `set_epoch`, `state_dict` and
    `load_state_dict`. Images are decoded on `threads`, so workers are mainly for a transform of your
    own that holds the GIL. `pin_memory` gives page-locked tensors, if there is a GPU.
    """
    iterations = Iterations.for_framework(locals(), process_group)
    workers = whole_number("num_workers", num_workers)
    return DataLoader(
        Batches(iterations, Targets(x, y, bool(pad)), workers),
        num_workers=workers,
        pin_memory=pin_memory,
    )


def unpack_bits(packed: Any, shape: Sequence[int]) -> Any:
    """Return the bits along the last axis as float32 0 and 1, in `shape`, on the same device."""
    packed = torch.as_tensor(packed)
    check_packed_size(packed.shape[-1], shape)
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=packed.device)
    bits = (packed.to(torch.uint8)[..., None] >> shifts & 1).flatten(-2)[..., : math.prod(shape)]
    return bits.to(torch.float32).reshape(*packed.shape[:-1], *shape)


def unpair(batch: Batch) -> Batch:
    """Do what `recordkit.unpair` does, for a batch of tensors on any device."""
    return unpaired(
        batch, torch.stack, lambda array: torch.as_tensor(array).to(batch["cover"].device)
    )
