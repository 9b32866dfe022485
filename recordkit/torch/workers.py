"""Reading blocks in worker processes, which outlive an iteration but serve one at a time."""

import signal
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch

from recordkit.loader.blocks import Block, Span
from recordkit.loader.iterations import read_blocks
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.loader.read_ahead import ProcessReader, Reader


class _Blocks:
    """The dataset that workers see. They hold no position: each request says what to read."""

    def __init__(self, pipeline: Pipeline) -> None:
        # Unless told otherwise, a worker needs no threads: the processes share the cores.
        self._pipeline = pipeline.changed(threads=pipeline.options.threads or 0)
        self._reader = ProcessReader()

    def __getitem__(self, block: Block) -> Part:
        return self._reader.read(self._pipeline, block)


class _Requests:
    """The sampler, which runs in the main process."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.span = pipeline, pipeline.plan.span(0)

    def __iter__(self) -> Iterator[Block]:
        return islice(self.pipeline.plan.blocks(self.span), 1, None)


def _shared(part: Part) -> Part:
    """Tensors leave a worker through shared memory; arrays would go through a pipe."""
    columns = {
        name: torch.from_numpy(c) if isinstance(c, np.ndarray) and c.dtype != object else c
        for name, c in part.columns.items()
    }
    return part._replace(columns=columns)


def _unshared(part: Part) -> Part:
    """Each shared tensor holds a descriptor, which a batch that is kept should not."""
    own = {n: c.numpy().copy() if torch.is_tensor(c) else c for n, c in part.columns.items()}
    return part._replace(columns=own)


def _ignore_ctrl_c(worker: int) -> None:
    """A terminal sends it to the workers too, and the main process may want to go on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Workers:
    """Iterations that overlap each get `count` processes of their own. One set is kept."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: Any = None
        # A trainer holds its loader in a cycle. Collected with that, a pool's queues would close
        # before its workers are told to stop, and PyTorch would wait five seconds for each.
        self._pools: set[Any] = set()
        weakref.finalize(self, self._pools.clear).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._count,)

    def read(self, reader: Reader, span: Span) -> Iterator[Part]:
        """Yield the blocks of an iteration. The first is read here, so a look starts no process."""
        if (pipeline := reader.pipeline).streams:  # Each process would fetch all the rank's lanes.
            yield from read_blocks(self._count, reader, span)
            return
        yield from map(reader.read, islice(pipeline.plan.blocks(span), 1))
        pool, self._idle = self._idle, None
        if pool is None or pool.sampler.pipeline is not pipeline:
            self._pools.discard(pool)
            pool = torch.utils.data.DataLoader(
                _Blocks(pipeline),
                batch_size=None,
                sampler=_Requests(pipeline),
                num_workers=self._count,
                collate_fn=_shared,
                worker_init_fn=_ignore_ctrl_c,
                persistent_workers=True,
            )
        pool.sampler.span = span
        self._pools.add(pool)
        try:
            with suppress(GeneratorExit):
                yield from map(_unshared, pool)
        except BaseException:  # From inside PyTorch, after which the queues are not to be trusted.
            self._pools.discard(pool)
            raise
        self._pools.discard(self._idle)
        self._idle = pool
