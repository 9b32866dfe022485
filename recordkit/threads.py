"""The one ordered, bounded map on threads, and the forms in which it is used."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import count, islice, takewhile
from typing import TypeVar

from recordkit.stages import handed_over

Item = TypeVar("Item")
Result = TypeVar("Result")

_POOL_NAME = "recordkit-pool"
_PARTS_FOR_A_THREAD = 4  # Items differ in cost, so one part for each would leave threads idle.

# Held around a run of short calls that each release the GIL. Threads that interleave such runs spend
# more time waking each other than working; in turns, one computes while the others wait for the disk.
SHORT_STEPS = threading.Lock()
os.register_at_fork(
    before=SHORT_STEPS.acquire,
    after_in_parent=SHORT_STEPS.release,
    after_in_child=SHORT_STEPS.release,
)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    pool: ThreadPoolExecutor | None = None,
    ahead: int | None = None,
) -> Generator[Result, None, None]:
    """Yield the results in order, with at most `threads` calls under way beside the one awaited.

    With `ahead`, that many may be done or under way, so that one slow call holds up no other.
    """
    coming: deque[Future[Result]] = deque()
    with nullcontext(pool) if pool else ThreadPoolExecutor(threads) as executor:
        try:
            for item in items:
                coming.append(executor.submit(function, item))
                if len(coming) > (ahead or threads):
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
        finally:
            for future in coming:
                future.cancel()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, _POOL_NAME)


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> list[Result]:
    """Map a function that releases the GIL, such as an image decoder. By default, use all cores."""
    threads = usable_cores() if threads is None else threads
    # A thread of the pool that waited for the pool could wait for ever.
    if not threads or len(items) < 2 or threading.current_thread().name.startswith(_POOL_NAME):
        return list(map(function, items))
    step = -(-len(items) // (_PARTS_FOR_A_THREAD * threads))
    parts = [items[start : start + step] for start in range(0, len(items), step)]
    pool = _pool(os.getpid(), threads)

    def whole(part: Sequence[Item]) -> list[Result]:
        return list(map(function, part))

    with handed_over(whole) as each:
        return [result for part in ordered_map(each, parts, len(parts), pool) for result in part]


def map_shares(function: Callable[[slice], None], count: int, threads: int | None) -> None:
    """Call a function that releases the GIL once for each thread, with its share of `count` items."""
    threads = usable_cores() if threads is None else threads
    if not threads or threading.current_thread().name.startswith(_POOL_NAME):
        function(slice(0, count))
        return
    step = -(-count // threads)
    shares = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    with handed_over(function) as each:
        deque(ordered_map(each, shares, threads, _pool(os.getpid(), threads)), 0)


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, making each in another thread while the one before is being used."""
    iterator = iter(items)
    found = ordered_map(lambda _: list(islice(iterator, 1)), count(), 1)
    try:
        yield from (item for (item,) in takewhile(bool, found))
    finally:
        found.close()
