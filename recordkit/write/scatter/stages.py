"""The scatter stage: shuffle a source that is slow to seek in, while reading it in order.

A task reads one stretch of the source and writes it as a run. A shard then takes one slice of
every run. Where there are so many runs that those slices would be tiny, further passes first
regroup them into runs that each hold a narrower span of places. The bytes are those of the direct
route.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np

from recordkit import buffers
from recordkit.columns import Ints, Ragged, offsets_of
from recordkit.parallel.runner import Call, Tick
from recordkit.permutation import Stretch, inverse
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location
from recordkit.write.divide import Pool
from recordkit.write.scatter.sorted_files import (
    CELLS,
    Placed,
    cells_of,
    damaged,
    read_cells,
    write_run,
)
from recordkit.write.take_rows import Fetch, Log

# The size of a run, and the most runs that one task reads from. Their ratio is the smallest read.
RUN_BYTES, MOST_RUNS = 32_000_000, 256
REMOTE_RUN_BYTES, MOST_REMOTE_RUNS = 160_000_000, 128
_BOOKKEEPING = 64  # Bytes of memory for each record, beside its frame.

Skipped = list[tuple[int, str]]  # The place of each record that was left out, and why.


@dataclass(frozen=True)
class Stage:
    """The runs of a pool after `level` passes: `fan ** level` spans, with `groups` runs in each."""

    folder: Location
    pool: int
    length: int
    room: int  # The bytes that a task holds at once,
    step: int  # and the records.
    fan: int
    passes: int
    level: int = 0

    @classmethod
    def first(cls, folder: Location, pool: int, length: int, record_bytes: int) -> "Stage":
        local = not medium_of(folder).has_latency
        room, most = (RUN_BYTES, MOST_RUNS) if local else (REMOTE_RUN_BYTES, MOST_REMOTE_RUNS)
        step = max(1, room // (record_bytes + _BOOKKEEPING))
        runs = -(-length // step)
        levels = next(n for n in count(1) if most**n >= runs)
        fan = next(n for n in count(1) if n**levels >= runs)
        return cls(folder, pool, length, room, step, fan, levels - 1)

    @property
    def spans(self) -> int:
        return int(self.fan**self.level)

    @property
    def groups(self) -> int:
        return -(-self.length // (self.step * self.spans))

    def span(self, number: int) -> range:
        return range(self.length * number // self.spans, self.length * (number + 1) // self.spans)

    @property
    def place(self) -> Location:
        return self.folder / f"{self.pool}-{self.level}"

    def path(self, span: int, group: int) -> Location:
        return self.place / f"{span}-{group}.run"

    def stretches(self, pool: Pool) -> Iterator[tuple[range, Stretch | Ints]]:
        """Yield the members of each first run, and the place of each of them."""
        listed = None if pool.listed is None else inverse(pool.listed)
        for start in range(0, self.length, self.step):
            part = range(self.length)[start : start + self.step]
            keyed = Stretch(self.length, pool.key, part, inverse=True)
            yield part, keyed if listed is None else listed[part.start : part.stop]

    def next(self) -> "Stage":
        return replace(self, level=self.level + 1)

    def regrouping(self) -> Iterator[Call[None]]:
        """Yield the tasks that make the next stage. Neighbours read the same runs."""
        for span, group, part in product(*map(range, (self.spans, self.next().groups, self.fan))):
            groups = range(self.groups)[group * self.fan :][: self.fan]
            size = self.step * len(groups) // self.fan
            yield Call(size, _regroup, self, span * self.fan + part, group, groups, size)


def scatter(tick: Tick, fetch: Fetch, targets: Stretch | Ints, stage: Stage, group: int) -> Skipped:
    """Write a stretch of the source as a run. `targets` has the place of each of its records."""
    log = Log()
    kept, lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    # One buffer of the usual size, which the next task reuses: joining parts would take twice that.
    values, size = buffers.empty((stage.room,)), 0
    for members, frames in fetch.chunks(log, tick):
        kept.append(np.arange(members.start, members.stop))
        lengths.append(frames.lengths)
        end = size + len(frames.values)
        values = values if end <= len(values) else np.pad(values[:size], (0, 2 * end - size))
        values[size:end], size = frames.values, end
    places, read = targets[:], np.concatenate(kept)
    placed = Placed(Ragged(values[:size], offsets_of(np.concatenate(lengths))), places[read])
    write_run(stage.path(0, group), stage.span(0), placed)
    return list(zip(np.delete(places, read).tolist(), log.skipped, strict=True))


def _regroup(tick: Tick, stage: Stage, span: int, group: int, groups: range, size: int) -> None:
    """Write a run of the stage after `stage`, from one slice of a run of each of `groups`."""
    after, parent = stage.next(), span // stage.fan
    if wanted := after.span(span):
        paths = [stage.path(parent, each) for each in groups]
        placed = read_cells(paths, cells_of(stage.span(parent), wanted), stage.room)
        write_run(after.path(span, group), wanted, placed)
    tick(size)


@dataclass(frozen=True)
class Merge:
    """Some places of a pool, to be read from the runs of its last stage."""

    stage: Stage
    places: range
    skipped: Skipped

    def chunks(self, log: Log, tick: Tick) -> Iterator[tuple[range, Ragged]]:
        """Yield the frames in order."""
        stage, gone = self.stage, np.array([place for place, _ in self.skipped], np.int64)
        for number, cells, wanted in self._pieces():
            paths = [stage.path(number, group) for group in range(stage.groups)]
            placed = read_cells(paths, cells, stage.room)
            order, expected = placed.order(wanted), np.arange(wanted.start, wanted.stop)
            if not np.array_equal(placed.places[order], expected[~np.isin(expected, gone)]):
                raise damaged(paths[0])
            for frames in placed.chunks(order):
                yield wanted, frames
            del placed  # So that the next piece can have its buffer.
            tick(len(wanted))
        log.skipped += [message for _, message in self.skipped]

    def _pieces(self) -> Iterator[tuple[int, range, range]]:
        """Yield a span, as many of its cells as a task can hold, and the places wanted of them."""
        stage, at = self.stage, self.places.start
        while at < self.places.stop:
            number = ((at + 1) * stage.spans - 1) // stage.length
            span = stage.span(number)
            stop = min(span.stop, self.places.stop)
            cells = cells_of(span, range(at, stop))[: max(1, stage.step * CELLS // len(span))]
            stop = min(stop, span.start + cells.stop * len(span) // CELLS)
            yield number, cells, range(at, stop)
            at = stop
