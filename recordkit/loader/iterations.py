"""Runs a pipeline for one iterator after another, and counts what each delivers."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from recordkit import stages
from recordkit.columns import Batch
from recordkit.dataset.split import Split
from recordkit.errors import whole_number
from recordkit.loader.blocks import Block, Span
from recordkit.loader.callers import keras_is_looking
from recordkit.loader.cursor import Cursor
from recordkit.loader.cut_rows import CutRows
from recordkit.loader.meter import Lap, Meter, current_watch, is_pinned
from recordkit.loader.options import LoaderOptions
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.loader.read_ahead import Reader, reader_for
from recordkit.loader.state import dump_state, restore_state
from recordkit.loader.targets import Targets
from recordkit.threads import ordered_map

Step = TypeVar("Step")


@dataclass(frozen=True)
class Ranks:
    """What was given of `rank` and `world_size`, and how to ask a framework for the rest."""

    rank: int | None
    world_size: int | None
    process_group: Callable[[], tuple[int, int]]

    def now(self) -> dict[str, int]:
        rank, size = self.process_group()
        size = size if self.world_size is None else self.world_size
        rank = (rank if size != 1 else 0) if self.rank is None else self.rank
        return {"rank": rank, "world_size": size}


def read_blocks(threads: int, reader: Reader, span: Span) -> Iterator[Part]:
    """Return an iteration's blocks: read in turn, or ahead of the consumer on some threads."""
    threads = max(threads, reader.pipeline.blocks_ahead)
    blocks, reader.at_once = reader.pipeline.plan.blocks(span), threads + 1
    if threads:
        yield from map(reader.read, islice(blocks, 1))  # A look starts no thread.
    yield from ordered_map(reader.read, blocks, threads) if threads else map(reader.read, blocks)


class Iterations:
    """With `ranks`, it asks for them at each use: frameworks make their process group late."""

    def __init__(self, split: Split, options: LoaderOptions, ranks: Ranks | None = None) -> None:
        self._pipeline, self._ranks = Pipeline(split, options), ranks
        self._said: set[str] = set()
        self.meter = Meter()
        self._pipeline.advise(self._said)
        self._first = self._pipeline.plan.span(0)
        self.cursor, self.cut_rows = Cursor(self._first), CutRows(self._pipeline.padding.widths)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release's pickle has neither.
        vars(self).update({"meter": Meter(), "cut_rows": CutRows({})} | state)

    @classmethod
    def for_framework(
        cls, arguments: Mapping[str, Any], process_group: Callable[[], tuple[int, int]]
    ) -> "Iterations":
        """Start from the arguments of a framework's `load`, at their state if they have one."""
        split, ranks = (
            arguments["split"],
            Ranks(arguments["rank"], arguments["world_size"], process_group),
        )
        fields = Targets(arguments["x"], arguments["y"], bool(arguments["pad"])).fields(
            split, arguments["fields"], arguments["transform"]
        )
        iterations = cls(split, LoaderOptions.of(arguments, fields=fields, **ranks.now()), ranks)
        if arguments["state"] is not None:
            iterations.restore(arguments["state"])
        return iterations

    def unshuffled(self) -> "Iterations":
        """Return new iterations over the same split, in its stored order."""
        pipeline = self.pipeline
        return Iterations(pipeline.split, replace(pipeline.options, shuffle=False), self._ranks)

    @property
    def pipeline(self) -> Pipeline:
        options = vars(self._pipeline.options)
        if self._ranks and not (now := self._ranks.now()).items() <= options.items():
            self._pipeline = self._pipeline.changed(**now)
            self._pipeline.advise(self._said)
        return self._pipeline

    def __len__(self) -> int:
        running = self.cursor.running
        steps = self.pipeline.plan.steps(running.span if running else self.cursor.next)
        if steps is None:
            raise TypeError("With epochs=None a loader never ends, so it has no length.")
        return steps

    def batches(
        self,
        read: Callable[[Reader, Span], Iterator[Part]] | None = None,
        convert: Callable[[Batch], Any] | None = None,
    ) -> Iterator[Any]:
        """Return the next iteration. `read` gives its blocks in order, and may read ahead.

        A batch counts as delivered only after `convert`, which may fail or be interrupted.
        """

        def blocks(
            pipeline: Pipeline, span: Span, lap: Lap
        ) -> Iterator[tuple[Block, Iterable[Any]]]:
            def cut(part: Part) -> Iterable[Any]:
                pipeline.count_cut(part, self.cut_rows)
                batches = (
                    map(convert, pipeline.batches(part)) if convert else pipeline.batches(part)
                )
                return lap.begin(part, stages.now() - asked, batches)

            asked = stages.now()
            # The reader stops first, so that no thread of `parts` goes on waiting for a store.
            reader = reader_for(pipeline, span.until)
            parts = (read or partial(read_blocks, 0))(reader, span)
            with reader:
                for part in parts:
                    yield part.block, cut(part)
                    for rest in part.rest:
                        asked = stages.now()
                        yield rest, cut(reader.read(rest, whole=True))
                    asked = stages.now()

        return self._counted(blocks)

    def requests(self) -> Iterator[tuple[Pipeline, Block]]:
        """Return the next iteration unread: a block for each batch."""

        def singly(pipeline: Pipeline, span: Span, lap: Lap) -> Iterator[tuple[Block, list[Any]]]:
            for block in pipeline.plan.blocks(span):
                steps = range(block.step, block.step + block.steps)
                yield block, [(pipeline, block._replace(step=step, steps=1)) for step in steps]

        return self._counted(singly)

    def _counted(
        self, blocks: Callable[[Pipeline, Span, Lap], Iterator[tuple[Block, Iterable[Step]]]]
    ) -> Iterator[Step]:
        pipeline = self.pipeline
        cursor = Cursor(self.cursor.next) if is_pinned() or keras_is_looking() else self.cursor
        iteration, finished = cursor.begin(pipeline.plan), False
        meter = watch.meter(pipeline) if (watch := current_watch()) else self.meter
        lap = meter.start(iteration)
        try:
            for block, steps in blocks(pipeline, iteration.span, lap):
                if iteration.count or pipeline.plan.whole_steps == 1:
                    cursor.enter(iteration, block.epoch)
                for count, step in enumerate(steps, 1):
                    cursor.deliver(iteration, block, count)
                    yield step
            finished = True
        except BaseException as error:
            # It failed, or Ctrl-C came, after it was asked for another batch. So it is no look.
            if iteration.count and not isinstance(error, GeneratorExit):
                cursor.enter(iteration, iteration.block.epoch)
            raise
        finally:
            cursor.end(iteration, finished)
            meter.stop(lap)
            if cursor is self.cursor:
                self.cut_rows.tell()

    def set_epoch(self, epoch: int) -> None:
        span, restored = self.pipeline.plan.span(whole_number("epoch", epoch)), self.cursor.next
        within = span.epoch <= restored.epoch < (span.until or math.inf)
        self.cursor.move(restored if within and restored == self._first else span)

    def state(self, batches: int | None) -> dict[str, Any]:
        pipeline, rest = self.pipeline, self.cursor.place
        if batches is not None:
            rest = pipeline.plan.after(self._first, whole_number("batches", batches))
        return dump_state(pipeline, rest)

    def restore(self, state: Mapping[str, Any]) -> None:
        self._pipeline, self._first = restore_state(self.pipeline, state)
        self.cursor.move(self._first, forget=True)
