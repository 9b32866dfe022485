"""The order is a function, so the bytes that an iteration will need can be asked for early."""

import math
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.fetch.ahead import Fetched
from recordkit.dataset.fetch.disk import ColdShards
from recordkit.loader.blocks import Block
from recordkit.loader.orders.stream import MOST_WINDOW_RECORDS, WINDOW_BYTES, StreamOrder
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.parallel.forks import unforked
from recordkit.storage.local import disk_reads

STRETCH_BYTES = 100_000_000  # One is read while the next is loaded, and a block may straddle two.
_GROWTH = 4  # The first stretch is small, so that the first batch comes soon.
_UNEVEN = 2  # Stretches are planned by the mean record, and may take this many times their bytes.
_SCATTERED = 6  # A stretch of scattered records is this many times smaller.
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
    loaded: Future[list[Fetched]]


class _AheadReader(Reader):
    """Loads the stretch after the one that is being read. Each has a thread, which ends with it."""

    def __init__(self, pipeline: Pipeline, until: int | None) -> None:
        super().__init__(pipeline, until)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._stretches: list[_Stretch] = []
        self._lanes = pipeline.order if isinstance(pipeline.order, StreamOrder) else None
        # A tiny record takes more room in the arrays that describe it than it does itself.
        each = max(pipeline.view.store.mean_record_bytes, WINDOW_BYTES // MOST_WINDOW_RECORDS)
        ranks = pipeline.options.world_size
        if self._lanes:
            ranks = math.gcd(ranks, pipeline.options.lanes)
        # Lanes need a stretch that holds a chunk of each. Scattered records only have to queue up.
        room = STRETCH_BYTES if self._lanes else STRETCH_BYTES // _SCATTERED
        self._most = max(1, room // each) * ranks

    def read(self, block: Block, whole: bool = False) -> Part:
        fetcher = self.pipeline.view.store.fetcher
        if not isinstance(fetcher, ColdShards) or fetcher.may_be_cold:
            return self.pipeline.read(block, whole, self._loaded(block))
        # Files that are in memory are read fastest from their maps, until that finds one missing.
        self._stretches, before = [], disk_reads()
        part = self.pipeline.read(block, whole)
        fetcher.may_be_cold |= disk_reads() != before
        return part

    def _extent(self, start: int, position: int, size: int) -> range:
        """Return the stretch of about `size` that holds a position."""
        if self._lanes:
            return self._lanes.stretch(position, size)
        schedule = self.pipeline.plan.schedule(start)
        step = schedule.step_at(position)
        return range(position, schedule.position(max(schedule.step_at(position + size), step + 1)))

    def _needed(self, epoch: int, start: int, positions: range) -> Ints:
        """Return this rank's records in a stretch, in ascending order."""
        if self._lanes:
            return self._lanes.needed(epoch, positions)
        pipeline, schedule = self.pipeline, self.pipeline.plan.schedule(start)
        first, stop = schedule.step_at(positions.start), schedule.step_at(positions.stop)
        full = max(first, min(stop, schedule.full_steps))
        parts = [(first, full - first), *((step, 1) for step in range(full, stop))]
        mine = np.concatenate([pipeline.positions(Block(epoch, start, *part)) for part in parts])
        return np.sort(pipeline.order.records(epoch, mine))

    def _load(self, epoch: int, start: int, positions: range) -> list[Fetched]:
        view, records = self.pipeline.view.at(epoch), self._needed(epoch, start, positions)
        most_bytes = _UNEVEN * max(STRETCH_BYTES, len(records) * view.store.mean_record_bytes)
        if not len(records):
            return []
        with unforked():
            rows = view.stored_rows(records)
            if view.span is None:  # They may come in any order, and more than once.
                rows = np.sort(rows, kind="stable")
                rows = rows[np.diff(rows, prepend=-1) > 0]
            return [view.store.fetcher.fetch(rows, view.rows.is_dense, most_bytes, self._stop)]

    def _loaded(self, block: Block) -> list[Fetched]:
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
            return [fetched for stretch in used for fetched in stretch.loaded.result()]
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
        positions, thread = self._extent(start, position, size), ThreadPoolExecutor(1)
        later = [each.positions.start for each in others if each.positions.start > position]
        positions = range(positions.start, min([positions.stop, *later]))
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
        key = os.getpid(), pipeline.options.rank, pipeline.options.world_size
        if not self._known or self._known[0] != key:
            self._known = key, reader_for(pipeline)
        return self._known[1].read(block)
