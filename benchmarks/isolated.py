"""Contenders in processes of their own, so that each has its own allocator and threads."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

Contenders = dict[str, Callable[[], float]]

# With these, glibc never hands memory back, and so never has to fault it in again.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "MALLOC_ARENA_MAX": "1",
}
ALLOCATORS = {"default malloc": {}, "tuned malloc": TUNED_MALLOC}


def _serve(pipe: Connection, build: Callable[[], Contenders]) -> None:
    contenders = build()
    pipe.send(list(contenders))
    while True:
        pipe.send(contenders[pipe.recv()]())


@contextmanager
def isolated(build: Callable[[], Contenders], settings: Mapping[str, str]) -> Iterator[Contenders]:
    """Call `build` in a new process with these allocator settings, and yield stand-ins."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, build))
    plain = {name: value for name, value in os.environ.items() if name not in TUNED_MALLOC}
    with mock.patch.dict(os.environ, plain | dict(settings), clear=True):
        process.start()
    theirs.close()

    def ask(name: str) -> Any:
        pipe.send(name)
        return pipe.recv()

    try:
        yield {name: partial(ask, name) for name in pipe.recv()}
    finally:
        process.kill()
        process.join()


@contextmanager
def under_each_allocator(*sides: Callable[[], Contenders]) -> Iterator[Contenders]:
    """Yield each side's contenders with both sets of settings, which end their names."""
    with ExitStack() as stack:
        yield {
            f"{name}, {allocator}": measure
            for side in sides
            for allocator, settings in ALLOCATORS.items()
            for name, measure in stack.enter_context(isolated(side, settings)).items()
        }


@contextmanager
def race(ours: Callable[[], Contenders], peers: Callable[[], Contenders]) -> Iterator[Contenders]:
    """Yield ours with the allocator's defaults, and each peer with both sets of settings."""
    with isolated(ours, {}) as mine, under_each_allocator(peers) as theirs:
        yield mine | theirs
