"""Timing shared by the benchmarks: contenders take turns, and the median counts."""

import importlib
import os
import shutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Setting:
    data: Path  # Real data: mnist/ and stego/photos256/.
    work: Path  # Scratch space. Generated inputs are kept here between runs.
    repeats: int

    def fresh(self, name: str) -> Path:
        """Return a path in the scratch space with nothing at it."""
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name


@dataclass(frozen=True)
class Row:
    """Rates in `unit`, one for each repeat. Of a peer's variants, the fastest is kept."""

    work: str
    peer: str
    unit: str
    ours: list[float]
    theirs: list[float]
    target: float | None = None
    other_runs: tuple[float, ...] = ()  # Their ratios, where this is the lowest of several.

    @property
    def ratio(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.theirs)

    def __str__(self) -> str:
        ratios = [a / b for a, b in zip(self.ours, self.theirs, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        if self.other_runs:
            spread = "also " + ", ".join(f"{ratio:.2f}" for ratio in self.other_runs)
        cells = [
            self.work,
            self.peer,
            f"{statistics.median(self.ours):,.0f}",
            f"{statistics.median(self.theirs):,.0f}",
            self.unit,
            f"**{self.ratio:.2f}x** ({spread})",
            f"{self.target:g}x" if self.target else "",
        ]
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Peer | recordkit | Peer | Unit | Ratio (range) | Goal |\n|---|---|--:|--:|---|---|--:|"


def lowest(runs: Sequence[Row]) -> Row:
    """Return the run of a row that has the lowest ratio."""
    worst, *others = sorted(runs, key=lambda run: run.ratio)
    return replace(worst, other_runs=tuple(run.ratio for run in others))


def run_group(module: str, name: str, setting: Setting) -> list[Row]:
    """Return the rows of the function `name` in a module of this package."""
    return list(
        getattr(importlib.import_module(f"benchmarks.{module}"), name.replace("-", "_"))(setting)
    )


def timed(work: Callable[[], object], amount: float) -> float:
    """Return `amount` a second."""
    started = time.perf_counter()
    work()
    return amount / (time.perf_counter() - started)


def take_turns(
    contenders: Mapping[str, Callable[[], float]], repeats: int
) -> dict[str, list[float]]:
    """Return each contender's rates, after one round that warms up and is not counted.

    Names that start with the same words before a comma are tunings of one peer. A tuning that is
    far behind another in both of the first two rounds is left out.
    """
    rates = {name: [measure()] for name, measure in contenders.items()}
    for _ in range(repeats):
        for name, found in rates.items():
            found.append(contenders[name]())
        rates = {name: found for name, found in rates.items() if not _far_behind(name, rates)}
    return {name: found[1:] for name, found in rates.items()}


def _far_behind(name: str, rates: Mapping[str, list[float]]) -> bool:
    def peer(tuning: str) -> tuple[str, bool]:
        return tuning.partition(",")[0], "tuned malloc" in tuning

    rivals = [found for other, found in rates.items() if peer(other) == peer(name)]
    return any(max(rates[name][:2]) < 0.7 * min(found[:2]) for found in rivals)


def row(
    work: str,
    rates: Mapping[str, list[float]],
    peer: str,
    target: float | None = None,
    ours: str = "recordkit",
    unit: str = "records/s",
) -> Row:
    """Compare `ours` with the fastest contender whose name starts with `peer`."""
    variants = {n: statistics.median(r) for n, r in rates.items() if n.startswith(peer)}
    best = max(variants, key=variants.__getitem__)
    return Row(work, peer, unit, rates[ours], rates[best], target)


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
