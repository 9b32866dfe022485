"""The DataLoader, and what Lightning, Accelerate and Keras expect of one."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler, SequentialSampler

from recordkit.columns import Batch
from recordkit.errors import OptionError
from recordkit.loader.blocks import Block
from recordkit.loader.callers import (
    LIGHTNING,
    calling_lightning_trainer,
    direct_caller,
    inside_a_trainer,
)
from recordkit.loader.iterations import Iterations
from recordkit.loader.loader import Resumable
from recordkit.loader.pipeline import Pipeline
from recordkit.loader.read_ahead import ProcessReader
from recordkit.loader.targets import Targets, as_tensors
from recordkit.torch.accelerate import WAY_ROUND, accelerated, on_device
from recordkit.torch.lightning import LightningEpochs
from recordkit.torch.workers import Workers

# Lightning reads a batch ahead of a loader with no length, and a checkpoint would then skip it.
_ENDLESS_LENGTH = 10**9


def process_group() -> tuple[int, int]:
    """Return this process's rank, and the world size."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class Batches:
    """The dataset. It holds what all DataLoaders that a framework rebuilds from it must share."""

    def __init__(self, iterations: Iterations, targets: Targets, workers: int) -> None:
        self.iterations, self.targets, self.workers = iterations, targets, Workers(workers)
        self._reader = ProcessReader()

    def __len__(self) -> int:
        return len(self.iterations.pipeline.split)  # Training loops divide by len(loader.dataset).

    def __getitem__(self, request: tuple[Pipeline, Block]) -> Any:
        return self.__getitems__(request)

    def __getitems__(self, request: tuple[Pipeline, Block]) -> Any:
        if not isinstance(request, tuple):
            raise OptionError(
                "Something rebuilt a recordkit loader with a sampler of its own, and the loader "
                f"reads only in its own order. For another sampler, use the Split. {WAY_ROUND}"
            )
        pipeline, block = request
        part = self._reader.read(pipeline, block)
        pipeline.count_cut(part, self.iterations.cut_rows)
        (batch,) = pipeline.batches(part)
        return self.targets(as_tensors(batch, torch.from_numpy))


class Steps(DistributedSampler, BatchSampler):  # type: ignore[misc]
    """The sampler: this rank's steps. Its bases tell frameworks to add no sampler of their own.

    Only a plain DataLoader that is built from it, as by `skip_first_batches`, iterates over it.
    """

    def __init__(self, iterations: Iterations) -> None:
        self._iterations = iterations
        self.lightning = LightningEpochs(iterations)

    def __len__(self) -> int:
        return len(self._iterations)

    def __iter__(self) -> Iterator[tuple[Pipeline, Block]]:
        return self._iterations.requests()

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration start at this epoch. A restored position within it is kept."""
        caller = direct_caller()
        if caller in LIGHTNING and (trainer := calling_lightning_trainer()):
            self.lightning.set_epoch(epoch, trainer)
        # Keras and Fabric count looks as epochs, and start from 0 again after a resume.
        elif caller not in ("keras", *LIGHTNING):
            self._iterations.set_epoch(epoch)

    @property
    def batch_size(self) -> int:
        """Whoever asks a sampler for this is about to deal its batches out to ranks again."""
        raise OptionError(
            "A recordkit loader deals records to ranks by itself, so its sampler cannot be "
            f"sharded again. With Accelerate, pass the loader to Accelerator.prepare. {WAY_ROUND}"
        )


def _pinned(array: Any) -> Any:
    return torch.from_numpy(array).pin_memory()


def _unchanged(batch: Any) -> Any:
    return batch


class DataLoader(Resumable, torch.utils.data.DataLoader):  # type: ignore[misc]
    """It has the arguments of its base, since Lightning builds it again from them."""

    _accelerated = False

    def __init__(self, dataset: Batches, **options: Any) -> None:
        # That is how Lightning's `overfit_batches` turns shuffling off.
        in_order = isinstance(options.get("sampler"), SequentialSampler)
        if in_order and dataset.iterations.pipeline.options.shuffle:
            workers = options.get("num_workers", 0)
            dataset = Batches(dataset.iterations.unshuffled(), dataset.targets, workers)
        Resumable.__init__(self, dataset.iterations)
        persistent = options.get("num_workers", 0) > 0
        ours = {"batch_size": None, "collate_fn": _unchanged, "persistent_workers": persistent}
        torch.utils.data.DataLoader.__init__(
            self, dataset, **options | ours | {"sampler": Steps(dataset.iterations)}
        )

    def __len__(self) -> int:
        # A trainer asks once, and cuts every epoch to that length. After a resume too.
        if inside_a_trainer():
            return self.dataset.iterations.pipeline.plan.whole_steps or _ENDLESS_LENGTH
        return super().__len__()

    def __iter__(self) -> Iterator[Any]:
        self.sampler.lightning.begin()
        iterations, dataset, moves = self.dataset.iterations, self.dataset, self._accelerated
        to_tensor = _pinned if self.pin_memory and torch.cuda.is_available() else torch.from_numpy

        def convert(batch: Batch) -> Any:
            tensors = dataset.targets(as_tensors(batch, to_tensor))
            return on_device(tensors) if moves else tensors

        batches = iterations.batches(dataset.workers.read if self.num_workers else None, convert)
        yield from accelerated(batches, iterations.cursor) if moves else batches

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered, whatever the workers have read ahead."""
        by_lightning = direct_caller() in LIGHTNING
        return dict(self.sampler.lightning.state(super().state_dict(batches), by_lightning))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one."""
        super().load_state_dict(state)
        self.sampler.lightning.restore(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare` asks this, and on True keeps the loader.

        Its own wrapper would shard the records again, and hide how many batches were consumed.
        """
        self._accelerated |= direct_caller() == "accelerate"
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, prepared: bool) -> None:
        self._accelerated = prepared

    @property
    def batch_size(self) -> None:
        """None, since the dataset gives batches. Accelerate reads it to wrap a loader."""
        if not self._accelerated and direct_caller() == "accelerate":
            raise OptionError(f"Accelerate cannot wrap a recordkit loader. {WAY_ROUND}")

    @batch_size.setter
    def batch_size(self, size: None) -> None:
        self.__dict__.update(batch_size=size)  # Lightning and Fabric copy a loader from there.
