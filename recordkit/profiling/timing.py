"""Time a step on one batch replayed, the input alone, and then the two together."""

import copy
import math
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from recordkit import stages
from recordkit.errors import InputError
from recordkit.loader.meter import Watch, watching
from recordkit.loader.pipeline import Pipeline
from recordkit.profiling.devices import finish, leaves

ROUNDS = 3
_WARM_UP = 4  # Steps. JAX, Keras and `torch.compile` may each compile in the first two.
_LEAST_SECONDS, _MOST_SECONDS = 0.3, 8  # For the input alone, and the most for a round too.
_PLENTY = 20_000  # Batches.
_MOST_TIMES = 5  # A round may have so many times the steps that were asked for.
_BURST = 4  # A wait of this many times the mean is that for a new block.
_COMPILING = 20  # A step that takes this many times its usual time has met a new shape.

Step = Callable[[Any], Any]


@dataclass
class Timings:
    """Seconds for one batch: in each round, or over all."""

    replayed: list[float] = field(default_factory=list)
    real: list[float] = field(default_factory=list)
    asking: float = 0  # Of `real`, the time inside `next`.
    alone: float = 0
    is_bursty: bool = False  # The input comes in lots that are longer than a round.
    cores_used: float = 0  # By this process, for the input alone.
    reads_disk: bool = False
    pipeline: Pipeline | None = None  # That of our loader, if one gives the batches.
    stages: dict[str, float] = field(default_factory=dict)
    steps_run: int = 0


def measure(batches: Iterable[Any], step: Step | None, steps: int) -> Timings:
    """The replays come first, while no thread or worker of the input is at work."""
    timings, count = Timings(), math.ceil(steps / ROUNDS)
    is_iterator = isinstance(batches, Iterator)

    def counted(batch: Any) -> Any:
        timings.steps_run += 1
        return step and step(copy.copy(batch) if isinstance(batch, dict) else batch)

    with watching(pins=not is_iterator) as watch:
        if step:
            with closing(_endless(batches, is_iterator)) as source:
                batch = _warmed_up(source, counted)
            # What was being read ahead has had the warm-up's time to end.
            timings.replayed = [_replayed(batch, counted, count) for _ in range(ROUNDS)]
        with closing(_endless(batches, is_iterator)) as source:
            period = _input_alone(source, watch, batches, steps, timings)
            if step:
                _together(source, counted, count, period, timings)
    return timings


def _endless(batches: Iterable[Any], is_iterator: bool) -> Any:
    while True:
        is_empty = True
        for batch in batches:
            is_empty = False
            yield batch
        if is_iterator:
            return
        if is_empty:
            raise InputError("There are no batches to profile. Pass a loader that gives some.")


def _next(source: Iterator[Any]) -> Any:
    for batch in source:
        return batch
    raise InputError(
        "The iterator ran out before profile was done. Pass the loader itself, which can be "
        "started again, or an iterator that does not end."
    )


def _warmed_up(source: Any, step: Step) -> Any:
    """Run the first steps, and return the batch of the middle size."""
    first = [_next(source) for _ in range(_WARM_UP)]
    source.close()
    for batch in first:
        finish(step(batch))
    sizes = [sum(_size(leaf) for leaf in leaves(batch)) for batch in first]
    return first[sizes.index(statistics.median_high(sizes))]


def _size(leaf: Any) -> int:
    return math.prod(n or 1 for n in getattr(leaf, "shape", ()))


def _replayed(batch: Any, step: Step, count: int) -> float:
    started, result = stages.now(), None
    for _ in range(count):
        result = step(batch)
    finish(result)
    return (stages.now() - started) / count


def _input_alone(
    source: Iterator[Any], watch: Watch, batches: Any, steps: int, timings: Timings
) -> int:
    """Time the input in one run. Return the number of batches after which its waits repeat."""
    for _ in range(2):  # The second starts the threads and the workers.
        _next(source)
    pipeline = timings.pipeline = next(iter(watch.meters), None)
    period = max(1, getattr(batches, "num_workers", 0) or 1)
    if pipeline:
        period = pipeline.plan.block_steps * max(period, pipeline.blocks_ahead + 1)
    before = watch.meter(pipeline).totals() if pipeline else Counter()
    reads, cpu, moments = _disk_reads(), time.process_time(), [stages.now()]
    least = max(steps, 3 * period)
    for _ in source:
        moments.append(stages.now())
        seconds, done = moments[-1] - moments[0], len(moments) - 1
        is_enough = done >= least and (seconds >= _LEAST_SECONDS or done >= _PLENTY)
        if is_enough or (done > 8 and seconds > _MOST_SECONDS):
            break
        if isinstance(batches, Iterator) and done >= steps:  # The rest is needed for the step.
            break
    else:
        _next(source)
    waits = [b - a for a, b in pairwise(moments)]
    timings.cores_used = (time.process_time() - cpu) / max(seconds, 1e-9)
    # Batches come in lots, so count from the wait for one lot up to the wait for another.
    lots = [n for n, wait in enumerate(waits) if wait > _BURST * seconds / done]
    is_even = len(lots) < 2 or lots[-1] - lots[0] < done // 3
    timings.alone = statistics.fmean(waits if is_even else waits[lots[0] : lots[-1]])
    if pipeline:
        spent = watch.meter(pipeline).totals()
        timings.reads_disk = 50 * 512 * (_disk_reads() - reads) > spent["bytes"] - before["bytes"]
        scale = timings.alone / max(seconds, 1e-9)
        timings.stages = {n: (spent[n] - before[n]) * scale for n in stages.STAGES}
    return period


def _disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _together(source: Iterator[Any], step: Step, count: int, period: int, timings: Timings) -> None:
    usual = statistics.median(timings.replayed)
    whole = math.ceil(count / period) * period
    # What is fetched ahead from a disk or a store comes in lots of many blocks.
    is_loaded = bool(timings.pipeline and (timings.pipeline.streams or timings.reads_disk))
    if timings.alone > usual / 20:  # A round must then span whole lots, or it may meet no wait.
        is_long = whole * max(usual, timings.alone) > _MOST_SECONDS
        timings.is_bursty = is_long or whole > _MOST_TIMES * count
        count = count if timings.is_bursty else whole
        timings.is_bursty |= is_loaded
    for batch in islice(source, 2):  # Nothing has been read ahead yet.
        finish(step(batch))
    for _ in range(ROUNDS):
        started, result, compiling = stages.now(), None, 0.0
        for _ in range(count):
            asked = stages.now()
            batch = _next(source)
            given = stages.now()
            result = step(batch)
            took = stages.now() - given
            timings.asking += (given - asked) / count / ROUNDS
            compiling += took - usual if took > max(_COMPILING * usual, 0.1) else 0
        finish(result)
        timings.real.append((stages.now() - started - compiling) / count)
