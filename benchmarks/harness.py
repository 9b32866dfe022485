"""Timing shared by the benchmarks: contenders take turns, and the median counts."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Setting:
    data: Path  # Real data.
    work: Path  # Scratch space. Generated inputs are kept here between runs.
    repeats: int

    def fresh(self, name: str) -> Path:
        """Return a path in the scratch space with nothing at it."""
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name


@dataclass(frozen=True)
class Row:
    """Rates in `unit`, one for each round. A peer that takes minutes has one for all rounds."""

    work: str
    peer: str
    unit: str
    ours: list[float]
    theirs: list[float]

    def __str__(self) -> str:
        ours, theirs = statistics.median(self.ours), statistics.median(self.theirs)
        ratios = [a / b for a, b in zip(self.ours, cycle(self.theirs))]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if ratios[1:] else ""
        ratio = f"**{ours / theirs:.2f}x**{spread}"
        return line(self.work, self.peer, f"{ours:,.0f}", f"{theirs:,.0f}", self.unit, ratio)


def line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*names: str, words: int = 1) -> str:
    """Return the top of a table. After `words` columns of text come those of numbers."""
    return f"{line(*names)}\n|{'---|' * words}{'--:|' * (len(names) - words)}"


HEADER = heading("Work", "Beside", "recordkit", "Peer", "Unit", "Ratio (range)", words=2)


def timed(work: Callable[[], object], amount: float) -> float:
    """Return `amount` a second."""
    started = time.perf_counter()
    work()
    return amount / (time.perf_counter() - started)


def timed_for(seconds: float, work: Callable[[], object], amount: float) -> float:
    """Return `amount` a second, of work that is repeated until this much time has passed."""
    started, done = time.perf_counter(), 0.0
    while (passed := time.perf_counter() - started) < seconds:
        work()
        done += amount
    return done / passed


def take_turns(
    contenders: Mapping[str, Callable[[], float]], repeats: int, warm_up: bool = True
) -> dict[str, list[float]]:
    """Return each contender's rates, after a round that warms up and is not counted.

    Names that start with the same words before a comma are tunings of one peer. After the first
    round that counts, only those within a tenth of the best go on, for each allocator setting.
    """
    warm = {name: measure() if warm_up else 0 for name, measure in contenders.items()}
    rates = {name: [measure()] for name, measure in contenders.items()}
    best = {name: max(warm[name], *rates[name]) for name in rates}
    rates = {name: found for name, found in rates.items() if not _behind(name, best)}
    for _ in range(repeats - 1):
        for name, found in rates.items():
            found.append(contenders[name]())
    return rates


def _behind(name: str, rates: Mapping[str, float]) -> bool:
    def peer(tuning: str) -> tuple[str, bool]:
        return tuning.partition(",")[0], "tuned malloc" in tuning

    return any(rates[name] < 0.9 * rates[other] for other in rates if peer(other) == peer(name))


def row(
    work: str,
    rates: Mapping[str, list[float]],
    peer: str,
    *,
    ours: str = "recordkit",
    unit: str = "records/s",
) -> Row:
    """Compare `ours` with the fastest contender whose name starts with `peer`."""
    variants = {n: statistics.median(r) for n, r in rates.items() if n.startswith(peer)}
    best = max(variants, key=variants.__getitem__)
    return Row(work, peer, unit, rates[ours], rates[best])


def read_through(path: str) -> None:
    buffer = bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def in_memory(
    files: Sequence[str], contenders: Mapping[str, Callable[[], float]]
) -> dict[str, Callable[[], float]]:
    """Read the files before each timing. Some machines drop idle pages from their cache."""

    def warm(measure: Callable[[], float]) -> float:
        for file in files:
            read_through(file)
        return measure()

    return {name: partial(warm, measure) for name, measure in contenders.items()}


def sync_file(path: Path) -> None:
    """Do for a peer what recordkit does before it reports success."""
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in folder.rglob("*"):
        sync_file(path)
