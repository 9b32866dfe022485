"""Time a step on one batch replayed, the input alone, and then the two together."""

import copy
import math
import resource
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any

from recordkit import stages
from recordkit.errors import InputError
from recordkit.loader.meter import Meter, Watch, watching
from recordkit.loader.pipeline import Pipeline
from recordkit.profiling.devices import finish
from recordkit.profiling.replay import Replay, Step

ROUNDS = 3
_WARM_UP = 4  # Steps. JAX, Keras and `torch.compile` may each compile in the first two.
_LEAST_SECONDS, _MOST_SECONDS = 0.3, 8  # For the input alone, and the most for a round too.
_LOADED_SECONDS = 3  # Enough for several of the lots in which a disk or a store delivers.
_ROUND_SECONDS = 0.5  # A shorter one is mostly noise.
_MOST_PAUSE = 3  # Seconds.
_PLENTY = 20_000  # Batches.
_MOST_TIMES = 5  # A round may have so many times the steps that were asked for.
_BURST = 4  # A wait of this many times the mean is that for a new block.
_COMPILING = 20  # A step that takes this many times its usual time has met a new shape.
_SAME_SIZE = 0.04  # As a share.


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

    @property
    def is_loaded(self) -> bool:
        """What is fetched ahead from a disk or a store comes in lots of many blocks."""
        return bool(self.pipeline and (self.pipeline.streams or self.reads_disk))


def measure(batches: Iterable[Any], step: Step | None, steps: int) -> Timings:
    """The replays come first, while no thread or worker of the input is at work."""
    timings, count = Timings(), math.ceil(steps / ROUNDS)
    is_iterator = isinstance(batches, Iterator)

    def counted(batch: Any) -> Any:
        timings.steps_run += 1
        return step and step(copy.copy(batch) if isinstance(batch, dict) else batch)

    with watching(pins=not is_iterator) as watch:
        if step:
            replay = Replay(counted, _first(batches, is_iterator))
            timings.replayed = [replay.seconds([replay.usual_size] * count) for _ in range(ROUNDS)]
        with closing(_endless(batches, is_iterator)) as source:
            period = _input_alone(source, watch, batches, steps, timings)
            if step:
                count = _round_length(count, 1 if is_iterator else _MOST_TIMES, period, timings)
                rounds = _together(source, counted, replay, count, timings)
        if step and _differ_in_size(rounds, replay.usual_size):
            _let_workers_finish(batches, period * timings.alone)
            _replay_like_for_like(replay, rounds, timings)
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
        "The iterator ran out: profile needs at least twice steps= batches, and ten more. Pass "
        "the loader itself, which can be started again, or an iterator that does not end."
    )


def _first(batches: Iterable[Any], is_iterator: bool) -> list[Any]:
    started = stages.now()
    with closing(_endless(batches, is_iterator)) as source:
        first = [_next(source) for _ in range(_WARM_UP)]
    _let_workers_finish(batches, stages.now() - started)
    return first


def _let_workers_finish(batches: Any, seconds_a_lot: float) -> None:
    """Workers go on with what they were asked for, and would take a replay's cores."""
    if getattr(batches, "num_workers", 0):
        time.sleep(min(3 * seconds_a_lot, _MOST_PAUSE))


def _input_alone(
    source: Iterator[Any], watch: Watch, batches: Any, steps: int, timings: Timings
) -> int:
    """Time the input. Return the number of batches after which its waits repeat."""
    for _ in range(2):  # The second starts the threads and the workers.
        _next(source)
    pipeline = timings.pipeline = next(iter(watch.meters), None)
    period = max(1, getattr(batches, "num_workers", 0) or 1)
    if pipeline:
        block = min(pipeline.plan.block_steps, pipeline.plan.schedule().steps)
        period = block * max(period, pipeline.blocks_ahead + 1)
    meter = watch.meter(pipeline) if pipeline else Meter()
    if isinstance(batches, Iterator):  # The rest of it is needed for the step.
        _drain(source, meter, steps, 0, timings)
        return period
    _drain(source, meter, max(steps, 3 * period), _LEAST_SECONDS, timings)
    if timings.is_loaded:  # That was a warm-up: reading ahead takes some blocks to get going.
        _drain(source, meter, max(steps, 3 * period), _LOADED_SECONDS, timings)
    return period


def _drain(
    source: Iterator[Any], meter: Meter, least: int, least_seconds: float, timings: Timings
) -> None:
    before, reads = meter.totals(), _disk_reads()
    cpu, moments = time.process_time(), [stages.now()]
    for _ in source:
        moments.append(stages.now())
        seconds, done = moments[-1] - moments[0], len(moments) - 1
        is_enough = done >= least and (seconds >= least_seconds or done >= _PLENTY)
        if is_enough or (done > 8 and seconds > _MOST_SECONDS):
            break
    else:
        _next(source)
    waits = [b - a for a, b in pairwise(moments)]
    timings.cores_used = (time.process_time() - cpu) / max(seconds, 1e-9)
    # Batches come in lots, so count from the wait for one lot up to the wait for another.
    lots = [n for n, wait in enumerate(waits) if wait > _BURST * seconds / done]
    is_even = len(lots) < 2 or lots[-1] - lots[0] < done // 3
    timings.alone = statistics.fmean(waits if is_even else waits[lots[0] : lots[-1]])
    if timings.pipeline:
        spent = meter.totals()
        timings.reads_disk = 50 * 512 * (_disk_reads() - reads) > spent["bytes"] - before["bytes"]
        scale = timings.alone / max(seconds, 1e-9)
        timings.stages = {n: (spent[n] - before[n]) * scale for n in stages.STAGES}


def _disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _round_length(count: int, most_times: int, period: int, timings: Timings) -> int:
    """Return the steps of a round. If the input matters, it spans whole lots, so as to meet a wait."""
    usual, most = statistics.median(timings.replayed), most_times * count
    each = max(usual, timings.alone, 1e-9)
    wanted = min(max(count, math.ceil(_ROUND_SECONDS / each)), most)
    if timings.alone <= usual / 20:
        return wanted
    whole = min(math.ceil(wanted / period), most // period) * period
    is_cut = whole < count or whole * each > _MOST_SECONDS
    timings.is_bursty = is_cut or timings.is_loaded
    return wanted if is_cut else whole


def _together(
    source: Iterator[Any], step: Step, replay: Replay, count: int, timings: Timings
) -> list[list[int]]:
    """Time the real loop. Return the sizes of each round's batches."""
    usual = statistics.median(timings.replayed)
    for batch in islice(source, 2):  # Nothing has been read ahead yet.
        finish(step(batch))
    rounds: list[list[int]] = [[] for _ in range(ROUNDS)]
    for sizes in rounds:
        started, result, left_out = stages.now(), None, 0.0
        for _ in range(count):
            asked = stages.now()
            batch = _next(source)
            given, size, begun = stages.now(), replay.keep(batch), stages.now()
            result = step(batch)
            took = stages.now() - begun
            timings.asking += (given - asked) / count / ROUNDS
            has_compiled = took > max(_COMPILING * usual * max(1, size / replay.usual_size), 0.1)
            left_out += begun - given + (took - usual) * has_compiled
            sizes.append(replay.usual_size if has_compiled else size)
        finish(result)
        timings.real.append((stages.now() - started - left_out) / count)
    return rounds


def _differ_in_size(rounds: list[list[int]], size: int) -> bool:
    return any(abs(statistics.fmean(sizes) / size - 1) > _SAME_SIZE for sizes in rounds)


def _replay_like_for_like(replay: Replay, rounds: list[list[int]], timings: Timings) -> None:
    """Replay the sizes that the real batches had."""
    own = [replay.seconds(sizes) for sizes in rounds]
    mean = statistics.fmean(own)
    # Each round is brought to the mean size, so that only noise makes the rounds differ.
    timings.real = [real - each + mean for real, each in zip(timings.real, own, strict=True)]
    timings.replayed = [mean] * ROUNDS
