"""Time several ways of reading, taking turns."""

import logging
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any

import numpy as np

from recordkit.bench.pipelines import LOADER, Work, loader, recipes
from recordkit.bench.trial import Trial, drop_from_cache, run_trial, watching_memory
from recordkit.dataset.split import Split, view_of
from recordkit.loader.loader import Loader
from recordkit.loader.options import LoaderOptions
from recordkit.loader.pipeline import Pipeline
from recordkit.loader.read_ahead import STRETCH_BYTES
from recordkit.parallel.progress import Bar
from recordkit.storage.cache import with_empty_cache

log = logging.getLogger("recordkit")

REPEATS = 3


@dataclass(frozen=True)
class Row:
    pipeline: str
    work: Work
    build: Callable[[Work], Any] = loader


@dataclass(frozen=True)
class Result:
    """Rates are the median of the repeats. Megabytes are those stored, before compression."""

    pipeline: str
    batch_size: int
    records_per_second: float
    slowest: float
    fastest: float
    megabytes_per_second: float
    first_batch_seconds: float
    p99_batch_seconds: float
    peak_memory_bytes: int | None
    unpacking: str | None  # The fastest way of the tuned pipeline, where there are bits.
    dataset: str
    threads: int | None
    fields: tuple[str, ...] | None
    stages: dict[str, float] | None  # A Loader's seconds of work, over the repeats.
    slowest_stage: str | None

    @property
    def is_steady(self) -> bool:
        return self.fastest <= 1.5 * self.slowest


Results = list[Result]


def loader_rows(work: Work) -> list[Row]:
    """Return the plain Loader, and then the Loader with each usual recipe."""
    usual = recipes(work.schema).items()
    return [Row(LOADER, work), *(Row(n, replace(work, transform=steps)) for n, steps in usual)]


def compare(rows: Sequence[Row], seconds: float, cold: bool) -> Results:
    """Return the figures of each row, shuffled and with CRC checks. A URL is always read cold."""
    bar = Bar(None, "timing", len(rows) * (REPEATS + 1), False, disable=None)

    def trial(row: Row, batches: Any) -> Trial:
        bar.update()
        if batches is None:
            return _cold_trial(row, seconds)
        ends = _block_ends(row.work) if isinstance(batches, Loader) else None
        return run_trial(batches, seconds, ends=ends)

    with bar, silenced():
        built = [
            (row, None if cold or view_of(row.work.split).store.cached else row.build(row.work))
            for row in rows
        ]
        peaks = []
        for pair in built:  # This round warms up, so watching it slows nothing that counts.
            with watching_memory() as growth:
                trial(*pair)
            peaks.append(max(growth, default=None))
        rounds = [[trial(*pair) for pair in built] for _ in range(REPEATS)]
    return list(map(_result, rows, zip(*rounds, strict=True), peaks))


@contextmanager
def silenced() -> Iterator[None]:
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def _pipeline(work: Work) -> Pipeline:
    return Pipeline(work.split, LoaderOptions.of(work.loader_options, batch_size=work.batch_size))


def _block_ends(work: Work) -> Iterator[int]:
    """Yield the counts of batches at which a Loader has handed out all that it made at once.

    To stop elsewhere would count the wait for a block and not its records, or the reverse.
    """
    pipeline = _pipeline(work)
    at_once = max(1, work.threads or 0, pipeline.blocks_ahead)
    ends = accumulate(block.steps for block in pipeline.plan.blocks(pipeline.plan.span(0)))
    return islice(ends, at_once, None, at_once)


def _cold_trial(row: Row, seconds: float) -> Trial:
    work, split = row.work, row.work.split
    batches = row.build(replace(work, split=reopened(split)))
    store, pipeline = view_of(split).store, _pipeline(work)
    least = pipeline.plan.block_steps * work.batch_size
    if pipeline.order.in_runs:  # What is read ahead would otherwise go uncounted, or come free.
        least = 3 * STRETCH_BYTES // store.mean_record_bytes
    if not store.cached:
        drop_from_cache(split.files)
    with with_empty_cache() if store.cached else nullcontext():
        return run_trial(batches, seconds, range(min(least, len(split) - 1), len(split)))


def reopened(split: Split) -> Split:
    """Return the split with maps of its own, which go when it does."""
    again: Split = view_of(split).store.origin.open()[split.name]
    return again


def _result(row: Row, trials: Sequence[Trial], peak: int | None) -> Result:
    work, stages = row.work, Counter[str]()
    for trial in trials:
        stages.update(trial.stages)
    slowest, rate, fastest = (
        f(t.records_per_second for t in trials) for f in (min, statistics.median, max)
    )
    return Result(
        row.pipeline,
        work.batch_size,
        rate,
        slowest,
        fastest,
        rate * view_of(work.split).store.mean_record_bytes / 1e6,
        statistics.median(trial.first_batch for trial in trials),
        float(np.percentile(np.concatenate([trial.batch_times for trial in trials]), 99)),
        peak,
        work.unpacking,
        work.dataset,
        work.threads,
        work.fields,
        dict(stages) or None,
        max(stages, key=stages.__getitem__, default=None),
    )
