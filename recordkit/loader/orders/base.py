"""What every order does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from recordkit.columns import Ints
from recordkit.dataset.view import View
from recordkit.loader.options import LoaderOptions


class Steps(Protocol):
    """One rank's steps through an epoch."""

    def covering(self, position: int, size: int) -> range:
        """Return `size` positions from one on, and the rest of the step in which they end."""

    def dealt(self, order: "Order", stretch: range) -> Ints:
        """Return the rank's positions in the steps that start in a stretch."""


class Order(ABC):
    """A function from an epoch and a position to a record. An epoch visits each record once.

    Saved states depend on it: an order that changes must get a new name.
    """

    name: str
    in_runs = False  # Whether records that lie together are read at about the same time.

    def __init__(self, view: View, options: LoaderOptions) -> None:
        self.view, self.options = view, options

    @abstractmethod
    def applies(self) -> bool:
        """Say whether this order serves the split. If so, it may rearrange its `view`."""

    @abstractmethod
    def records(self, epoch: int, positions: Ints) -> Ints:
        """Return the record at each position."""

    def deal(self, positions: range, rank: int, world_size: int) -> range:
        """Return which of a step's positions go to a rank. The first ranks get any extra."""
        each, extra = divmod(len(positions), world_size)
        return positions[rank * each + min(rank, extra) :][: each + (rank < extra)]

    @property
    def shares(self) -> int:
        """How many ranks divide the records of a stretch, with none fetching those of another."""
        return self.options.world_size

    def stretch(self, steps: Steps, position: int, size: int) -> range:
        """Return about `size` positions whose records to fetch together. They include `position`."""
        return steps.covering(position, size)

    def needed(self, steps: Steps, epoch: int, stretch: range) -> Ints:
        """Return the records that this rank will read during a stretch, in any order."""
        return self.records(epoch, steps.dealt(self, stretch))

    def advice(self) -> Iterator[str]:
        """Yield what the user should know before reading in this order, with the remedy."""
        yield from ()

    def key(self, epoch: int) -> tuple[int | str, ...]:
        """Return what to key an epoch's permutations with."""
        return "read", self.options.seed, epoch
