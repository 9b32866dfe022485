"""Run tasks on any executor, a bounded number at a time, under one progress bar."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack
from functools import cache
from typing import Protocol, TypeVar

from tqdm import tqdm

from recordkit.errors import HOW_TO_RESUME, RecordkitError, whole_number
from recordkit.storage import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result", covariant=True)

# Held around a run of short calls that each release the GIL. Threads that interleave such runs spend
# more time waking each other than working; in turns, one computes while the others wait for the disk.
SHORT_STEPS = threading.Lock()
os.register_at_fork(
    before=SHORT_STEPS.acquire,
    after_in_parent=SHORT_STEPS.release,
    after_in_child=SHORT_STEPS.release,
)


class Task(Protocol[Result]):
    """Work on `len(task)` records. It calls `tick` with those it has done, as it goes."""

    def __len__(self) -> int: ...
    def __call__(self, tick: Callable[[int], None], /) -> Result: ...


class _StoppedError(Exception):
    """Another task failed, or the user interrupted."""


def _run_elsewhere(task: Task[Result]) -> Result:
    return task(lambda _: None)


class Runner:
    """Runs tasks on `executor`, or else on threads: the heavy steps all release the GIL."""

    def __init__(
        self, workers: int | None, executor: futures.Executor | None, progress: bool | None
    ) -> None:
        default = min(usable_cores() + 2, 16)  # A few more than cores, to cover waits for the disk.
        self._workers = default if workers is None else whole_number("workers", workers, 1)
        self._executor, self._progress = executor, progress

    def run(
        self, what: str, tasks: Iterable[Task[Result]], total: int, unit: str = " records"
    ) -> list[Result]:
        """Return the results in the order of the tasks. The first failure stops the others."""
        stopped, lock = threading.Event(), threading.Lock()

        def tick(count: int) -> None:
            if stopped.is_set():
                raise _StoppedError
            with lock:
                bar.update(count)

        results: dict[int, Result] = {}
        running: dict[futures.Future[Result], tuple[int, int]] = {}
        waiting = enumerate(tasks)
        with ExitStack() as stack:
            hidden = None if self._progress is None else not self._progress
            bar = stack.enter_context(
                tqdm(None, what, total, False, unit=unit, unit_scale=True, disable=hidden)
            )
            pool = self._executor or stack.enter_context(futures.ThreadPoolExecutor(self._workers))
            most = 256 if self._executor else 2 * self._workers
            try:
                while True:
                    for number, task in itertools.islice(waiting, most - len(running)):
                        if self._executor:
                            running[pool.submit(_run_elsewhere, task)] = number, len(task)
                        else:
                            running[pool.submit(task, tick)] = number, 0
                    if not running:
                        return [results[number] for number in range(len(results))]
                    for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                        number, count = running.pop(future)
                        results[number] = future.result()
                        tick(count)
            except futures.BrokenExecutor:
                raise RecordkitError(
                    f"A worker died, perhaps for lack of memory. {HOW_TO_RESUME}"
                ) from None
            finally:
                stopped.set()
                futures.wait([future for future in running if not future.cancel()])


@cache
def _helpers(process: int) -> futures.ThreadPoolExecutor:
    """One pool for each process: a forked child has none of its parent's threads."""
    return futures.ThreadPoolExecutor(usable_cores(), "recordkit")


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function that releases the GIL, such as an image decoder, on all cores."""
    step = -(-len(items) // usable_cores()) or 1
    parts = [items[start : start + step] for start in range(0, len(items), step)]
    if len(parts) < 2:
        return list(map(function, items))
    mapped = _helpers(os.getpid()).map(lambda part: list(map(function, part)), parts)
    return [result for part in mapped for result in part]


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, making each in another thread while the one before is being used."""
    iterator = iter(items)

    def fetch() -> list[Item]:
        return list(itertools.islice(iterator, 1))

    with futures.ThreadPoolExecutor(1) as pool:
        coming = pool.submit(fetch)
        while found := coming.result():
            coming = pool.submit(fetch)
            yield found[0]
