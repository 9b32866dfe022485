"""Time several ways of reading one split, taking turns, once they are known to agree."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from recordkit.bench.pipelines import INDEXED, LIMIT, LOADER, PIPELINES, TUNED, Work, build, recipes
from recordkit.bench.trial import Trial, drop_from_cache, run_trial, watching_memory
from recordkit.bench.unpacking import UNPACKINGS
from recordkit.columns import Ragged
from recordkit.dataset.split import Split, view_of
from recordkit.errors import RecordkitError
from recordkit.loader.loader import Loader
from recordkit.loader.options import LoaderOptions
from recordkit.loader.pipeline import Pipeline
from recordkit.loader.read_ahead import STRETCH_BYTES
from recordkit.parallel.progress import Bar
from recordkit.storage.cache import with_empty_cache
from recordkit.tensorflow.faults import naming_damage

log = logging.getLogger("recordkit")

REPEATS = 3
_BATCHES_COMPARED = 2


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


Results = dict[int, dict[str, Result]]  # By batch size, then by pipeline.


def compare(
    split: Split, sizes: Sequence[int], seconds: float, cold: bool, stream: bool
) -> Results:
    """Return the figures of each pipeline at each batch size, shuffled and with CRC checks."""
    sizes = sizes or [256 if view_of(split).store.mean_record_bytes < 16_000 else 32]
    shuffle, remote = "stream" if stream else True, view_of(split).store.cached
    Loader(split, 1, shuffle=shuffle)  # It refuses or warns now, and not at each timing.
    names = [LOADER, INDEXED] if remote else list(PIPELINES)  # Stock TensorFlow reads few stores.
    bar = Bar(
        None,
        "timing",
        len(sizes) * (REPEATS + 1) * len([*names, *recipes(split.schema)]),
        False,
        disable=None,
    )

    def measure(work: Work) -> dict[str, Result]:
        if TUNED in names and work.bit_fields:
            work = _fastest_unpacking(work, seconds)
        warm = {} if cold else {name: build(name, work) for name in names}

        def trial(name: str) -> Trial:
            bar.update()
            return _cold_trial(name, work, seconds) if cold else run_trial(warm[name], seconds)

        peaks = {}
        for name in names:  # This round warms up, so watching it slows nothing that counts.
            with watching_memory() as growth:
                trial(name)
            peaks[name] = max(growth, default=None)
        rounds = [{name: trial(name) for name in names} for _ in range(REPEATS)]
        return {name: _result(name, work, [r[name] for r in rounds], peaks[name]) for name in names}

    with bar, naming_damage(split):
        with with_empty_cache() if remote else nullcontext():
            names = _agreeing(Work(_reopened(split), min(*sizes, 32), remote and shuffle), names)
        names += recipes(split.schema)
        with _silenced():
            return {size: measure(Work(split, size, shuffle)) for size in dict.fromkeys(sizes)}


def _fastest_unpacking(work: Work, seconds: float) -> Work:
    tunings = (replace(work, unpacking=name) for name in UNPACKINGS)
    return max(tunings, key=lambda one: run_trial(build(TUNED, one), seconds).records_per_second)


@contextmanager
def _silenced() -> Iterator[None]:
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def _cold_trial(name: str, work: Work, seconds: float) -> Trial:
    split = work.split
    batches = build(name, replace(work, split=_reopened(split)))
    store = view_of(split).store
    pipeline = Pipeline(split, LoaderOptions.of(work.options, batch_size=work.batch_size))
    least = pipeline.plan.block_steps * work.batch_size
    if pipeline.order.in_runs:  # What is read ahead would otherwise go uncounted, or come free.
        least = 3 * STRETCH_BYTES // store.mean_record_bytes
    if not store.cached:
        drop_from_cache(split.files)
    with with_empty_cache() if store.cached else nullcontext():
        return run_trial(batches, seconds, range(min(least, len(split) - 1), len(split)))


def _reopened(split: Split) -> Split:
    """Return the split with maps of its own, which go when it does."""
    again: Split = view_of(split).store.origin.open()[split.name]
    return again


def _result(name: str, work: Work, trials: Sequence[Trial], peak: int | None) -> Result:
    slowest, rate, fastest = (
        f(t.records_per_second for t in trials) for f in (min, statistics.median, max)
    )
    return Result(
        name,
        work.batch_size,
        rate,
        slowest,
        fastest,
        rate * view_of(work.split).store.mean_record_bytes / 1e6,
        statistics.median(trial.first_batch for trial in trials),
        float(np.percentile(np.concatenate([trial.batch_times for trial in trials]), 99)),
        peak,
        work.unpacking if name == TUNED and work.bit_fields else None,
    )


def _agreeing(work: Work, candidates: Sequence[str]) -> list[str]:
    """Return the pipelines whose first batches are the Loader's."""

    def start(name: str) -> list[Any]:
        with _silenced():
            batches = islice(build(name, work), _BATCHES_COMPARED)
        return [{key: _content(column) for key, column in batch.items()} for batch in batches]

    expected, names = start(LOADER), [LOADER]
    for name in candidates[1:]:
        try:
            same = name == LIMIT or start(name) == expected
        except (
            tf.errors.InvalidArgumentError,
            tf.errors.DataLossError,
            tf.errors.FailedPreconditionError,
        ):
            # This raises if the fault is in the files, and not in how TensorFlow reads them.
            view_of(work.split).store.scan()
            same = False
        if name == INDEXED and not same:
            raise RecordkitError("The indexed engine and the Loader disagree. Please report this.")
        if same:
            names.append(name)
        else:
            log.warning(f"Left out {name}: it does not give these files' records as they are.")
    return names


def _content(column: Any) -> Any:
    if isinstance(column, Ragged):
        return _content(column.values), column.offsets.tolist()
    if isinstance(column, tf.RaggedTensor):
        return _content(column.flat_values), column.row_splits.numpy().tolist()
    array = np.asarray(column)
    if array.dtype.hasobject:
        return array.shape, [
            item.encode() if isinstance(item, str) else item for item in array.flat
        ]
    return array.shape, array.dtype.name, array.tobytes()
