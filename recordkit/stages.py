"""Where the time of reading a block goes. Code says which stage it is in, whoever is counting."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

STAGES = "fetch", "check", "decode", "transform", "function", "finish"

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(slots=True)
class Spent:
    """The work on one block: spells in each stage, on all threads, and the stored bytes read."""

    spells: list[tuple[str, float]] = field(default_factory=list)  # Appending needs no lock.
    bytes: int = 0
    # Beside a function that holds the GIL, other stages mostly wait for it. Their CPU time counts then.
    has_function: bool = False


class _Thread(threading.local):
    # Whose time is counted, as which stage, by which clock, and since when.
    place: tuple[Spent | None, str | None, Callable[[], float], float] = None, None, float, 0.0


_thread = _Thread()
now = time.perf_counter


def switch(spent: Spent | None, name: str | None) -> tuple[Spent | None, str | None]:
    """Count this thread's time in a new way, and return the old. It is cheaper than `stage`."""
    old, old_name, clock, since = _thread.place
    moment = clock()
    if old and old_name:
        old.spells.append((old_name, moment - since))
    by_cpu = spent and spent.has_function and name not in ("fetch", "function")
    other = time.thread_time if by_cpu else now
    _thread.place = spent, name, other, moment if other is clock else other()
    return old, old_name


class stage:
    """Count the time within as this stage, and not as the one around it. None counts as nothing."""

    __slots__ = ("_before", "_name", "_spent")

    def __init__(self, name: str | None, spent: Spent | None = None) -> None:
        """With `spent`, this thread's time goes there meanwhile."""
        self._name, self._spent = name, spent or _thread.place[0]

    def __enter__(self) -> None:
        if self._spent:
            self._before = switch(self._spent, self._name)

    def __exit__(self, *_: object) -> None:
        if self._spent:
            switch(*self._before)


@contextmanager
def handed_over(function: Callable[[Item], Result]) -> Iterator[Callable[[Item], Result]]:
    """Yield the function for other threads. Their time counts, in place of this one's wait."""
    spent, name = _thread.place[:2]

    def counted(item: Any) -> Result:
        with stage(name, spent):
            return function(item)

    with stage(None):
        yield counted if spent else function


def count_bytes(count: int) -> None:
    if spent := _thread.place[0]:
        spent.bytes += count
