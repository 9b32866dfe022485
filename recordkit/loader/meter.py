"""What a loader has delivered and how long that took, and who else is watching."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeVar

from recordkit import stages
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.stages import STAGES, Spent

Step = TypeVar("Step")

_TIMED_BATCHES = 4  # Of a block. Its others are alike, and a clock for each would be felt.
_QUICK = 1e-4  # Seconds for a batch. Of blocks with such batches, one in `_MOST_BLOCKS` is timed.
_MOST_BLOCKS = 32


class Stats(dict[str, Any]):
    """A dict for JSON, whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Lap:
    """One iteration's figures. Each block leaves a few numbers, which are added up many at a time."""

    def __init__(self) -> None:
        self.started = stages.now()
        self._totals: dict[str, float] = dict.fromkeys(("records", "bytes", "waited", *STAGES), 0.0)
        self._blocks: list[
            tuple[Spent, int, int, float]
        ] = []  # With records, batches and the wait.
        self._times: list[float] = []  # Of some batches of the first of those blocks.

    def begin(self, part: Part, waited: float, steps: Iterable[Step]) -> Iterable[Step]:
        """Count the blocks so far as delivered whole, and return the batches of the next."""
        times = self._times
        if len(times) < _TIMED_BATCHES or times[-1] > _QUICK or len(self._blocks) == _MOST_BLOCKS:
            self._totals, self._blocks, self._times = self.so_far(), [], []
            steps = chain(_timed(islice(rest := iter(steps), _TIMED_BATCHES), self._times), rest)
        self._blocks.append((part.spent, part.records, part.block.steps, waited))
        return steps

    def so_far(self, delivered: int | None = None) -> dict[str, float]:
        """`delivered` is the number of batches of the latest block that the loop has had."""
        totals, blocks, times = self._totals.copy(), self._blocks.copy(), self._times
        if not blocks:
            return totals
        works, records, steps, waits = zip(*blocks, strict=True)
        to_come = 0 if delivered is None else steps[-1] - delivered
        finish = sum(times) + min(times, default=0) * max(0, sum(steps) - to_come - len(times))
        totals["records"] += sum(records) - records[-1] * to_come / steps[-1]
        totals["bytes"] -= works[-1].bytes * to_come / steps[-1]
        totals["waited"] += sum(waits) + finish
        totals["finish"] += finish
        for spent in works:
            totals["bytes"] += spent.bytes
            for name, seconds in spent.spells:
                totals[name] += seconds
        return totals


def _timed(batches: Iterator[Step], times: list[float]) -> Iterator[Step]:
    asked = stages.now()
    for batch in batches:
        times.append(stages.now() - asked)
        yield batch
        asked = stages.now()


class Meter:
    """Adds up the laps of a loader."""

    def __init__(self) -> None:
        self._totals = Counter[str]()
        self._open: dict[Lap, Any] = {}  # With what has the `count` of batches of its latest block.

    def __getstate__(self) -> dict[str, Any]:
        return {"_totals": self.totals(), "_open": {}}

    def start(self, progress: Any) -> Lap:
        self._open[lap := Lap()] = progress
        return lap

    def stop(self, lap: Lap) -> None:
        self._totals.update(_with_time(lap, self._open.pop(lap).count))

    def add(self, part: Part) -> None:
        """Count a block whose batches are handed out where no Python sees them."""
        for name, amount in *part.spent.spells, ("bytes", part.spent.bytes):
            self._totals[name] += amount  # type: ignore[assignment]

    def totals(self) -> Counter[str]:
        totals = self._totals.copy()
        for lap, progress in self._open.copy().items():
            totals.update(_with_time(lap, progress.count))
        return totals

    def stats(self) -> Stats:
        totals = self.totals()
        return Stats(
            records=round(totals["records"]),
            bytes=round(totals["bytes"]),
            seconds=float(totals["seconds"]),
            waiting=min(1.0, totals["waited"] / totals["seconds"]) if totals["seconds"] else 0.0,
            stages={name: float(totals[name]) for name in STAGES},
        )


def _with_time(lap: Lap, delivered: int) -> dict[str, Any]:
    return lap.so_far(delivered) | {"seconds": stages.now() - lap.started}


@dataclass(eq=False)
class Watch:
    """Meters the loaders that start while it is on. If it `pins`, none of them moves on."""

    pins: bool
    meters: dict[Pipeline, Meter] = field(default_factory=dict)

    def meter(self, pipeline: Pipeline) -> Meter:
        return self.meters.setdefault(pipeline, Meter())


_watches: list[Watch] = []


@contextmanager
def watching(pins: bool) -> Iterator[Watch]:
    """Watch all threads, since tf.data starts its iterations on one of its own."""
    _watches.append(watch := Watch(pins))
    try:
        yield watch
    finally:
        _watches.remove(watch)


def current_watch() -> Watch | None:
    return next(reversed(_watches), None)


def is_pinned() -> bool:
    return any(watch.pins for watch in _watches)
