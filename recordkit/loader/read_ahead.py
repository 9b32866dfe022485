"""The order is a function, so the bytes that an iteration will need can be asked for early."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

from recordkit import stages
from recordkit.dataset.fetch.ahead import AheadFetcher
from recordkit.dataset.fetch.loaded import Limits, Loaded
from recordkit.loader.blocks import Block
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.parallel.forks import unforked
from recordkit.storage.local import disk_reads

STRETCH_BYTES = 100_000_000  # One is read while the next is loaded, and a block may straddle two.
_GROWTH = 4  # The first stretch is small, so that the first batch comes soon.
_UNEVEN = 2  # Stretches are planned by the mean record, and may take this many times their bytes.
_SCATTERED = 6  # A stretch of scattered records is this many times smaller.
_LEAST_RECORD_BYTES = 122  # A smaller record takes more room in the arrays that describe it.
_LEAVING_SECONDS = 2  # A request that takes longer than this to end is left to end by itself.


class Reader:
    """Reads the blocks of one iteration, which ends before the epoch `until`, on any threads."""

    def __init__(self, pipeline: Pipeline, until: int | None) -> None:
        self.pipeline, self._until = pipeline, until
        self.at_once = 1  # The blocks that the caller may have under way, in any order.

    def read(self, block: Block, whole: bool = False) -> Part:
        return self.pipeline.read(block, whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop all work on what has not been asked for."""


class _Stretch(NamedTuple):
    """Positions that are loaded together, in an epoch that was entered at `start`."""

    epoch: int
    start: int
    positions: range
    loaded: Future[list[Loaded]]


class _AheadReader(Reader):
    """Loads the stretch after the one that is being read. Each has a thread, which ends with it."""

    def __init__(self, pipeline: Pipeline, until: int | None) -> None:
        super().__init__(pipeline, until)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._stretches: list[_Stretch] = []
        self._fetcher, order = pipeline.view.store.range_fetcher, pipeline.order
        each = max(pipeline.view.store.mean_record_bytes, _LEAST_RECORD_BYTES)
        # Runs need a stretch that holds a long piece of each. Scattered records only queue up.
        room = STRETCH_BYTES if order.in_runs else STRETCH_BYTES // _SCATTERED
        self._most = max(1, room // each) * order.shares

    def read(self, block: Block, whole: bool = False) -> Part:
        fetcher = self._fetcher
        if fetcher.may_be_cold:
            asked = stages.now()
            ahead = AheadFetcher(fetcher, self._loaded(block))
            return self.pipeline.read(block, whole, ahead, stages.now() - asked)
        # Files that are in memory are read fastest from their maps, until that finds one missing.
        self._stretches, before = [], disk_reads()
        part = self.pipeline.read(block, whole)
        fetcher.may_be_cold |= disk_reads() != before
        return part

    def _load(self, epoch: int, start: int, positions: range) -> list[Loaded]:
        pipeline, view = self.pipeline, self.pipeline.view.at(epoch)
        records = pipeline.order.needed(pipeline.plan.schedule(start), epoch, positions)
        if not len(records):
            return []
        most_bytes = _UNEVEN * max(STRETCH_BYTES, len(records) * view.store.mean_record_bytes)
        limits = Limits(most_bytes, skip_gaps=view.rows.is_dense, stop=self._stop)
        with unforked():
            return self._fetcher.load(view.stored_rows(records), limits)

    def _loaded(self, block: Block) -> list[Loaded]:
        """Wait for the stretches that hold a block."""
        schedule = self.pipeline.plan.schedule(block.start)
        at, stop = (schedule.position(step) for step in (block.step, block.step + block.steps))
        used: list[_Stretch] = []
        with self._lock:
            is_first = not self._stretches  # A look must not start on more than it needs.
            self._keep_near(block.epoch * schedule.length + at)
            while at < stop:
                used.append(self._stretch(block.epoch, block.start, at, stop - at))
                at = used[-1].positions.stop
            size = min(_GROWTH * len(used[-1].positions), self._most)
            goes_on = at < schedule.length
            place = (block.epoch, block.start, at) if goes_on else (block.epoch + 1, 0, 0)
            if not is_first and place[0] != self._until:
                self._stretch(*place, size)
        try:
            return [loaded for stretch in used for loaded in stretch.loaded.result()]
        except Exception:
            with self._lock:
                self._stretches = [stretch for stretch in self._stretches if stretch not in used]
            raise

    def _keep_near(self, place: int) -> None:
        """Drop the stretches that no thread can need. A `place` counts positions over all epochs."""
        options, length = self.pipeline.options, len(self.pipeline.view)
        block = self.pipeline.plan.block_steps * options.batch_size * options.world_size
        behind, ahead = place - (self.at_once - 1) * block, place + self.at_once * block
        self._stretches = [
            each
            for each in self._stretches
            if behind < each.epoch * length + each.positions.stop
            and each.epoch * length + each.positions.start
            <= ahead + 2 * max(self._most, len(each.positions))
        ]

    def _stretch(self, epoch: int, start: int, position: int, size: int) -> _Stretch:
        """Return the stretch that holds a position. A new one fits between those that there are."""
        others = [each for each in self._stretches if (each.epoch, each.start) == (epoch, start)]
        for stretch in others:
            if position in stretch.positions:
                return stretch
        positions = self.pipeline.order.stretch(
            self.pipeline.plan.schedule(start), epoch, position, size
        )
        later = [each.positions.start for each in others if each.positions.start > position]
        positions = range(positions.start, min([positions.stop, *later]))
        thread = ThreadPoolExecutor(1)
        loaded = thread.submit(self._load, epoch, start, positions)
        self._stretches.append(stretch := _Stretch(epoch, start, positions, loaded))
        thread.shutdown(wait=False)
        return stretch

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        stretches, self._stretches = self._stretches, []
        wait([stretch.loaded for stretch in stretches], _LEAVING_SECONDS)


def reader_for(pipeline: Pipeline, until: int | None = None) -> Reader:
    """Return a reader that reads ahead, unless the system or the shard cache does that better."""
    store = pipeline.view.store
    scattered = pipeline.options.shuffle and not (store.cached or store.compressed)
    return (_AheadReader if pipeline.streams or scattered else Reader)(pipeline, until)


class ProcessReader:
    """For whoever is handed single blocks, such as a worker. Each process gets its own reader."""

    def __init__(self) -> None:
        self._known: tuple[object, Reader] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessReader, ()

    def read(self, pipeline: Pipeline, block: Block) -> Part:
        options = pipeline.options
        key = os.getpid(), options.rank, options.world_size, options.resumed_epoch
        if not self._known or self._known[0] != key:
            self._known = key, reader_for(pipeline)
        return self._known[1].read(block)
