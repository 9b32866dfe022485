"""Which positions of an epoch a rank reads at each step. Pure arithmetic.

A step takes the next `world_size * batch_size` positions for the order to deal out to ranks. What has
been read is therefore always a prefix of the epoch, and one number describes it for all ranks.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recordkit.columns import Ints
from recordkit.errors import OptionError
from recordkit.loader.orders.base import Order


@dataclass(frozen=True)
class Schedule:
    """The steps from position `start` to the end of an epoch of `length` records."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    remainder: str
    start: int = 0

    def __post_init__(self) -> None:
        if self.remainder == "keep" and self._left < self.steps * self.world_size:
            raise OptionError(
                f"{self._left:,} records cannot give each of {self.world_size} ranks {self.steps:,} "
                f"batches of up to {self.batch_size}: a rank would get an empty batch. "
                "Use remainder='pad' or 'drop'."
            )

    @cached_property
    def _left(self) -> int:
        return self.length - self.start

    @cached_property
    def _stride(self) -> int:
        return self.batch_size * self.world_size

    @cached_property
    def steps(self) -> int:
        """The number of batches, the same for every rank."""
        whole, rest = divmod(self._left, self._stride)
        return whole + (rest > 0 and self.remainder != "drop")

    @cached_property
    def full_steps(self) -> int:
        """The number of steps, from the first, in which every rank has a full batch."""
        whole, rest = divmod(self._left, self._stride)
        return whole - (self.remainder == "keep" and 0 < rest < self.world_size)

    def position(self, steps: int) -> int:
        """Return how much of the epoch is behind all ranks after so many steps."""
        if steps >= self.steps:
            return self.length
        position = self.start + steps * self._stride
        # Under "keep", the last step borrows from the one before to have a record for each rank.
        return (
            min(position, self.length - self.world_size) if self.remainder == "keep" else position
        )

    def step_at(self, position: int) -> int:
        """Return the first step that starts at a position or after it."""
        return (
            self.steps
            if position >= self.length
            else min(self.steps, -((self.start - position) // self._stride))
        )

    def positions(self, order: Order, step: int, count: int = 1) -> Ints:
        """Return this rank's positions, a row for each of `count` steps of the same size."""
        first = self.position(step)
        size = min(self.position(step + 1) - first, self._stride)
        mine = order.deal(range(first, first + size), self.rank, self.world_size)
        return (
            np.arange(mine.start, mine.stop, mine.step) + np.arange(count)[:, None] * self._stride
        )

    def covering(self, position: int, size: int) -> range:
        """Return `size` positions from one on, and the rest of the step in which they end."""
        stop = max(self.step_at(position + size), self.step_at(position) + 1)
        return range(position, self.position(stop))

    def dealt(self, order: Order, stretch: range) -> Ints:
        """Return this rank's positions in the steps that start in a stretch."""
        first, stop = self.step_at(stretch.start), self.step_at(stretch.stop)
        full = max(first, min(stop, self.full_steps))
        parts = [(first, full - first), *((step, 1) for step in range(full, stop))]
        return np.concatenate([self.positions(order, *part).ravel() for part in parts])
