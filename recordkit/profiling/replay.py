"""Batches that are kept, to time a step on free input."""

import copy
import math
import pickle
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from recordkit import stages
from recordkit.columns import Ragged
from recordkit.profiling.devices import finish, leaves

_ALIKE = 1.08  # Batches whose sizes differ by less than about this factor stand for each other.

Step = Callable[[Any], Any]


def size_of(batch: Any) -> int:
    """Return the number of values in a batch, as far as its arrays tell."""
    arrays = (leaf.values if isinstance(leaf, Ragged) else leaf for leaf in leaves(batch))
    return sum(math.prod(n or 1 for n in getattr(each, "shape", ())) for each in arrays) or 1


def _content(batch: Any) -> bytes | None:
    try:
        return pickle.dumps(list(leaves(batch)))
    except (pickle.PicklingError, AttributeError, RuntimeError, TypeError):
        return None  # Then it cannot be copied either.


class Replay:
    """Keeps one batch of each size, since a step on longer rows takes longer."""

    def __init__(self, step: Step, first: Sequence[Any]) -> None:
        """Warm the step up on the first batches, and keep the one of the middle size."""
        sizes = [*map(size_of, first)]
        self.usual_size = statistics.median_high(sizes)
        usual = first[sizes.index(self.usual_size)]
        before = _content(usual)
        untouched = copy.deepcopy(usual) if before else usual
        for batch in first:
            finish(step(batch))
        self._step, self._needs_copies = step, _content(usual) != before
        self._kept = {_size_class(self.usual_size): untouched if self._needs_copies else usual}

    def keep(self, batch: Any) -> int:
        """Take note of a batch that the step has yet to see, and return its size."""
        if (key := _size_class(size := size_of(batch))) not in self._kept:
            self._kept[key] = copy.deepcopy(batch) if self._needs_copies else batch
        return size

    def seconds(self, sizes: Iterable[int]) -> float:
        """Return the mean time of a step on batches of these sizes."""
        batches = [self._kept[_size_class(size)] for size in sizes]
        started, result = stages.now(), None
        for batch in batches:
            if self._needs_copies:
                finish(result)  # Or a device would work on while the clock is stopped.
                stopped, batch = stages.now(), copy.deepcopy(batch)
                started += stages.now() - stopped
            result = self._step(batch)
        finish(result)
        return (stages.now() - started) / len(batches)


def _size_class(size: int) -> int:
    return round(math.log(size, _ALIKE))
