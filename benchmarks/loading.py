"""Our side of the benchmarks of images."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import recordkit as rk
from benchmarks.harness import timed


def loading(
    folder: Path, batch_size: int, steps: list[Any], passes: int, threads: int | None = None
) -> Callable[[], float]:
    """Return a function that times shuffled passes over images and labels, their start included."""
    split = rk.open(folder)["train"]
    options = {"shuffle": True, "epochs": passes, "fields": ["image", "label"], "threads": threads}
    loader = rk.Loader(split, batch_size, transform=steps, **options)
    return lambda: timed(lambda: sum(1 for _ in loader), passes * len(split))
