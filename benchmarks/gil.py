"""For what share of its time does the loader hold the GIL, and so how many cores can it use?

Run it as: python -m benchmarks.gil DATA WORK

The share is of the process's CPU time: all that is not spent in the kernels that release the GIL.
NumPy's loops and the waking of threads count as held, and a kernel's reading of its arguments as
free. One thread at a time holds the GIL, so the cores are one over the share. That is an estimate
of the most: it leaves out the cost of handing over the GIL, and the limits of memory.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import inputs, photos, small_images
from benchmarks.harness import Setting
from benchmarks.loading import loading
from recordkit import native

RELEASING = [(native, name) for name in ("render", "copy_spans", "gather")]
RELEASING.append((native.extensions.kernels, "crc32c"))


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


def main(setting: Setting) -> None:
    if "libjpeg-turbo" not in native.DESCRIPTION:
        sys.exit(f"This needs both C extensions. The kernels are: {native.DESCRIPTION}.")
    large = photos.BATCH, photos.RECIPE, 2
    small = small_images.BATCH
    works = {
        "photos as published": (inputs.photos(setting, "published"), *large),
        "the same, tiled": (inputs.photos(setting, "tiled", store="tiled"), *large),
        "16x16 JPEGs": (inputs.small_jpegs(setting), small, small_images.ON_JPEGS, 5),
        "32x32 arrays": (inputs.small_arrays(setting), small, small_images.ON_ARRAYS, 2),
    }
    print("| Work | GIL held (range) | Cores, estimated |\n|---|---|--:|")
    for name, arguments in works.items():
        work = loading(*arguments)
        work()
        shares = [share_held(work) for _ in range(setting.repeats)]
        share = statistics.median(shares)
        print(
            f"| {name} | {share:.1%} ({min(shares):.1%} to {max(shares):.1%}) | {1 / share:.0f} |"
        )


if __name__ == "__main__":
    main(Setting(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), 3))
