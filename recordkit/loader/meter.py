"""What a loader has delivered and how long that took, and who else is watching."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeVar

from recordkit import stages
from recordkit.loader.pipeline import Part, Pipeline
from recordkit.stages import STAGES

Step = TypeVar("Step")

_TIMED_BATCHES = 4  # Of a block. Its others are alike, and a clock would slow the smallest by 4%.


class Stats(dict[str, Any]):
    """A dict for JSON, whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Lap:
    """One iteration's figures. Those of its latest block are added by how far the loop has got."""

    def __init__(self) -> None:
        self.started = stages.now()
        self.totals: dict[str, float] = dict.fromkeys(("records", "bytes", "waited", *STAGES), 0.0)
        self._part: tuple[int, int, int] = 0, 0, 1  # Its records, bytes and batches.
        self._finishing: list[float] = []

    def begin(self, part: Part, waited: float, steps: Iterable[Step]) -> Iterator[Step]:
        """Count the one block as delivered whole, and return the batches of the next."""
        self.totals = self.so_far(self._part[2])
        self.totals["waited"] += waited
        for name, seconds in part.spent.spells:
            self.totals[name] += seconds
        self._part, self._finishing = (part.records, part.spent.bytes, part.block.steps), []
        return chain(self._timed(islice(batches := iter(steps), _TIMED_BATCHES)), batches)

    def _timed(self, batches: Iterator[Step]) -> Iterator[Step]:
        asked = stages.now()
        for batch in batches:
            self._finishing.append(stages.now() - asked)
            yield batch
            asked = stages.now()

    def so_far(self, delivered: int) -> dict[str, float]:
        (records, size, steps), timed = self._part, self._finishing
        finish = sum(timed) + min(timed, default=0) * max(0, delivered - len(timed))
        added = {"records": records * delivered / steps, "bytes": size * delivered / steps}
        added |= {"waited": finish, "finish": finish}
        return {key: value + added.get(key, 0) for key, value in self.totals.items()}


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
