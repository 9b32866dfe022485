"""The NumPy loader: a pipeline, and how far it has been delivered."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from recordkit.columns import Batch
from recordkit.dataset.split import Split
from recordkit.errors import whole_number
from recordkit.loader.callers import keras_is_looking
from recordkit.loader.cursor import Cursor
from recordkit.loader.pipeline import Block, Part, Pipeline, Span

Step = TypeVar("Step")


@dataclass(frozen=True)
class Ranks:
    """What was given of `rank` and `world_size`, and how to ask a framework for the rest."""

    rank: int | None
    world_size: int | None
    process_group: Callable[[], tuple[int, int]]

    def now(self) -> tuple[int, int]:
        rank, size = self.process_group()
        size = size if self.world_size is None else self.world_size
        return (rank if size != 1 else 0) if self.rank is None else self.rank, size


def _read_in_turn(pipeline: Pipeline, span: Span) -> Iterator[Part]:
    return map(pipeline.read, pipeline.blocks(span))


class Loader:
    """Batches of a split, as dicts of NumPy arrays that own their memory.

    An epoch visits each record once over all ranks, and every rank takes the same number of
    steps. The order depends only on `seed` and the epoch. Each iteration runs `epochs` epochs
    (None never ends), and the next iteration goes on to the next epoch; but one that is dropped
    after its first batch is only a look, and moves nothing. `batch_size` is for one
    rank. `remainder` settles the end of an epoch: "keep" gives smaller batches, "drop" leaves the
    rest out, and "pad" fills up with zeros and adds the bool column `__mask__`. `image_size`
    resizes images to one side, or to (height, width).
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        fields: Sequence[str] | None = None,
        unpack: bool = True,
        rank: int = 0,
        world_size: int = 1,
        remainder: str = "keep",
        image_size: int | Sequence[int] | None = None,
        check_crc: bool = True,
    ) -> None:
        self._ranks: Ranks | None = None
        self._latest_pipeline = Pipeline(
            split,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            epochs=epochs,
            fields=fields,
            unpack=unpack,
            rank=rank,
            world_size=world_size,
            remainder=remainder,
            image_size=image_size,
            check_crc=check_crc,
        )
        self._first = self._pipeline.span(0)
        self._cursor = Cursor(self._first)

    def _follow(self, ranks: Ranks) -> None:
        """Take the ranks anew at each use, since frameworks make their process group late."""
        self._ranks = ranks
        self._pipeline.schedule()

    @property
    def _pipeline(self) -> Pipeline:
        pipeline = self._latest_pipeline
        if self._ranks and (now := self._ranks.now()) != (pipeline.rank, pipeline.world_size):
            pipeline = self._latest_pipeline = replace(pipeline, rank=now[0], world_size=now[1])
        return pipeline

    def __len__(self) -> int:
        """Return the batches in the iteration under way, or else in the next one."""
        running = self._cursor.running
        steps = self._pipeline.steps(running.span if running else self._cursor.next)
        if steps is None:
            raise TypeError("With epochs=None a loader never ends, so it has no length.")
        return steps

    def __iter__(self) -> Iterator[Batch]:
        return self._deliver(_read_in_turn)

    def _deliver(self, read: Callable[[Pipeline, Span], Iterator[Part]]) -> Iterator[Batch]:
        def blocks(pipeline: Pipeline, span: Span) -> Iterator[tuple[Block, Iterable[Batch]]]:
            for part in read(pipeline, span):
                yield part.block, pipeline.cut(part.block, part.columns)
                for rest in part.rest:
                    yield rest, pipeline.cut(rest, pipeline.read(rest, whole=True).columns)

        return self._counted(blocks)

    def _steps(self) -> Iterator[tuple[Pipeline, Block]]:
        """Yield what to read for each batch, and count it as delivered."""

        def singly(
            pipeline: Pipeline, span: Span
        ) -> Iterator[tuple[Block, list[tuple[Pipeline, Block]]]]:
            for block in pipeline.blocks(span):
                steps = range(block.step, block.step + block.steps)
                yield block, [(pipeline, block._replace(step=step, steps=1)) for step in steps]

        return self._counted(singly)

    def _counted(
        self, blocks: Callable[[Pipeline, Span], Iterator[tuple[Block, Iterable[Step]]]]
    ) -> Iterator[Step]:
        pipeline = self._pipeline
        cursor = Cursor(self._cursor.next) if keras_is_looking() else self._cursor
        iteration, finished = cursor.begin(pipeline), False
        several = pipeline.steps(pipeline.span(0)) != 1
        try:
            for block, steps in blocks(pipeline, iteration.span):
                if iteration.count or not several:
                    cursor.enter(iteration, block.epoch)
                for count, step in enumerate(steps, 1):
                    cursor.deliver(iteration, block, count)
                    yield step
            finished = True
        finally:
            cursor.end(iteration, finished)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration start at this epoch. A restored position within it is kept."""
        span, restored = self._pipeline.span(whole_number("epoch", epoch)), self._cursor.next
        within = span.epoch <= restored.epoch < (span.until or math.inf)
        self._cursor.move(restored if within and restored == self._first else span)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered so far. It is the same on every rank.

        With `batches`, return the state after that many, counted over all epochs from the
        loader's start or from the state that it loaded. That serves frameworks that prefetch.
        """
        if batches is not None:
            return self._pipeline.state(
                self._pipeline.after(self._first, whole_number("batches", batches))
            )
        return self._pipeline.state(self._cursor.place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one. Batch size and ranks may differ."""
        self._first = self._pipeline.restore(state)
        self._cursor.move(self._first, forget=True)


class LoaderInside:
    """For a framework's DataLoader that is built on a Loader: its length and its state."""

    _loader: Loader

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration start at this epoch. A restored position within it is kept."""
        self._loader.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the state after the batches delivered, whatever the workers have read ahead."""
        return self._loader.state_dict(batches)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration the rest of the saved one."""
        self._loader.load_state_dict(state)
