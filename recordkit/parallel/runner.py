"""Run tasks on any executor, a bounded number at a time, under one progress bar."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Generic, Protocol, TypeVar, TypeVarTuple

from recordkit.errors import HOW_TO_RESUME, OptionError, RecordkitError, whole_number
from recordkit.parallel.dask import Cluster, LostError, connected
from recordkit.parallel.processes import worker_processes
from recordkit.parallel.progress import Bar
from recordkit.parallel.workers import PackedTask, Reducer, VisibleFiles
from recordkit.threads import usable_cores

Result = TypeVar("Result", covariant=True)
Arguments = TypeVarTuple("Arguments")
Tick = Callable[[int], None]  # Told of records done. It raises to stop the task.

_POLL = 5  # Seconds between looks at whether a cluster has grown, or is gone.


class Task(Protocol[Result]):
    """Work on `len(task)` records. It calls `tick` with those it has done, as it goes."""

    def __len__(self) -> int: ...
    def __call__(self, tick: Tick, /) -> Result: ...


class Call(Generic[Result]):
    """The task of calling `function(tick, *arguments)`, which works on `size` records."""

    def __init__(
        self, size: int, function: Callable[[Tick, *Arguments], Result], *arguments: *Arguments
    ) -> None:
        self._size, self._function, self._arguments = size, function, arguments

    def __len__(self) -> int:
        return self._size

    def __call__(self, tick: Tick) -> Result:
        return self._function(tick, *self._arguments)


class _StoppedError(Exception):
    """Another task failed, or the user interrupted."""


def _nothing(shared: object, tick: object) -> None:
    """A task that only has to arrive."""


class Runner:
    """Runs tasks on `executor`, or else on threads: the heavy steps all release the GIL."""

    def __init__(
        self, workers: int | None, executor: futures.Executor | None, progress: bool | None
    ) -> None:
        self._workers = None if workers is None else whole_number("workers", workers, 1)
        self.executor, self._progress, self._cluster = executor, progress, Cluster.behind(executor)
        self._visible = VisibleFiles.of([])
        self._shared: object = None
        self._reducer: Reducer | None = None
        self._checked = False
        self._halt: Callable[[], None] | None = None  # Ends the tasks that have begun.

    @contextmanager
    def in_processes(self, most: int) -> Iterator["Runner"]:
        """Yield a runner for tasks that hold the GIL: this one, if it has an executor."""
        if self.executor:
            yield self
            return
        with worker_processes(min(most, self._workers or usable_cores())) as (executor, halt):
            runner = Runner(None, executor, self._progress)
            runner._halt = halt
            yield runner

    def expect(self, paths: Sequence[str]) -> None:
        """Name the files and folders that other processes must be able to see."""
        if self.executor:
            self._visible, self._checked = VisibleFiles.of(paths), False

    @contextmanager
    def sharing(self, shared: object, reducer: Reducer) -> Iterator[None]:
        """Pickle tasks with `reducer`, which stands something small in for what they share."""
        self._shared, self._reducer, self._checked = shared, reducer, False
        try:
            yield
        finally:
            self._shared = self._reducer = None

    def run(
        self,
        what: str,
        tasks: Iterable[Task[Result]],
        total: int,
        unit: str = " records",
        waits: bool = True,
    ) -> list[Result]:
        """Return the results in the order of the tasks. The first failure stops the others.

        Where tasks have `waits`, for a sync or a store, a few more threads than cores cover them.
        """
        threads = self._workers or min(usable_cores() + 2 * waits, 16)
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
            stack.enter_context(_naming_losses())
            hidden = None if self._progress is None else not self._progress
            bar = stack.enter_context(
                Bar(None, what, total, False, unit=unit, unit_scale=True, disable=hidden)
            )
            pool = self.executor or stack.enter_context(futures.ThreadPoolExecutor(threads))
            try:
                while True:
                    for number, task in islice(
                        waiting, max(0, self._in_flight(threads) - len(running))
                    ):
                        if self.executor:
                            running[pool.submit(self._packed(task))] = number, len(task)
                        else:
                            running[pool.submit(task, tick)] = number, 0
                    if not running:
                        return [results[number] for number in range(len(results))]
                    for future in futures.wait(running, _POLL, futures.FIRST_COMPLETED).done:
                        number, count = running.pop(future)
                        results[number] = future.result()
                        tick(count)
            except RecordkitError:
                # Dask cannot stop a task that has begun, and one must not write after the clean-up.
                while self._cluster and futures.wait(running, _POLL).not_done:
                    self._cluster.in_flight()
                raise
            finally:
                stopped.set()
                if running and self._halt:
                    self._halt()
                futures.wait([future for future in running if not future.cancel()])

    def _in_flight(self, threads: int) -> int:
        if self._cluster:
            return self._cluster.in_flight()
        return 256 if self.executor else 2 * threads

    def _packed(self, task: Task[Result]) -> Callable[[], Result]:
        packed = PackedTask(task, self._visible.brief(), self._reducer)
        if not self._cluster:
            return packed
        if not self._checked:
            trial = partial(_nothing, self._shared)
            self._cluster.check_workers(PackedTask(trial, self._visible, self._reducer))
            self._checked = True
        sealed: Callable[[], Result] = packed.sealed()
        return sealed


@contextmanager
def open_runner(
    workers: int | None,
    executor: futures.Executor | None,
    scheduler: str | None,
    progress: bool | None,
) -> Iterator[Runner]:
    """Yield a runner for the options of `convert` and `verify`."""
    if scheduler is not None and (executor or workers):
        raise OptionError("The cluster decides the workers. Give --scheduler alone.")
    with nullcontext(executor) if scheduler is None else connected(scheduler) as chosen:
        yield Runner(workers, chosen, progress)


@contextmanager
def _naming_losses() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, futures.BrokenExecutor) or type(error).__name__ == "KilledWorker":
            what = "A worker died, perhaps for lack of memory."
        elif isinstance(error, LostError | futures.CancelledError):
            what = "The tasks were cancelled, or the scheduler was lost."
        else:
            raise
        raise RecordkitError(f"{what} {HOW_TO_RESUME}") from None
