"""What a busy Python thread costs the loader, and for what share of its time it holds the GIL.

The share is of the process's CPU time: all that is not spent in the kernels that release the GIL.
NumPy's loops and the waking of threads count as held, and a kernel's reading of its arguments as
free. One thread at a time holds the GIL, so the cores are one over the share. That is an estimate
of the most: it leaves out the cost of handing over the GIL, and the limits of memory.
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

from benchmarks import inputs, photos, small_images
from benchmarks.harness import Row, Setting, heading, line, row, take_turns
from benchmarks.loading import loading
from recordkit import native

RELEASING = [(native, name) for name in ("render", "copy_spans", "gather", "read_spans")]
RELEASING.append((native.extensions.kernels, "crc32c"))


def _beside_python(measure: Callable[[], float]) -> float:
    """Measure while another thread runs a loop that never gives up the GIL by itself."""
    running = True

    def spin() -> None:
        while running:
            pass

    (thread := threading.Thread(target=spin)).start()
    try:
        return measure()
    finally:
        running = False
        thread.join()


def busy_thread(setting: Setting) -> Iterator[Row]:
    published, contenders = inputs.photos(setting, "published"), {}
    for threads in 0, 1:
        contenders[f"idle {threads}"] = alone = loading(
            published, photos.BATCH, photos.RECIPE, 2, threads
        )
        contenders[f"busy {threads}"] = partial(_beside_python, alone)
    rates = take_turns(contenders, setting.repeats)
    for threads in 0, 1:
        work = f"photos with `threads={threads}`, while a thread runs Python"
        found = row(work, rates, f"idle {threads}", ours=f"busy {threads}")
        yield replace(found, peer="the same with no such thread")


def share_held(work: Callable[[], object]) -> float:
    """Return the share of the work's CPU time, on all threads, that is outside those kernels."""
    free: list[float] = []

    def clocked(kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            started = time.thread_time()
            result = kernel(*arguments)
            free.append(time.thread_time() - started)
            return result

        return call

    with ExitStack() as stack:
        for module, name in RELEASING:
            stack.enter_context(mock.patch.object(module, name, clocked(getattr(module, name))))
        started = time.process_time()
        work()
        return 1 - sum(free) / (time.process_time() - started)


def gil_share(setting: Setting) -> Iterator[str]:
    if "libjpeg-turbo" not in native.DESCRIPTION:
        raise RuntimeError(f"This needs both C extensions. The kernels are: {native.DESCRIPTION}.")
    large = photos.BATCH, photos.RECIPE, 2
    small = small_images.BATCH
    works = {
        "photos as published": (inputs.photos(setting, "published"), *large),
        "tiled photos": (inputs.photos(setting, "tiled", store="tiled"), *large),
        "16x16 JPEGs": (inputs.small_jpegs(setting), small, small_images.ON_JPEGS, 5),
        "32x32 arrays": (inputs.small_arrays(setting), small, small_images.ON_ARRAYS, 2),
    }
    yield heading("Work", "GIL held (range)", "Cores, estimated")
    for name, arguments in works.items():
        work = loading(*arguments)
        work()
        shares = [share_held(work) for _ in range(setting.repeats)]
        share = statistics.median(shares)
        held = f"{share:.1%} ({min(shares):.1%} to {max(shares):.1%})"
        yield line(name, held, f"{1 / share:.0f}")
