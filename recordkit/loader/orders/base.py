"""What every order does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from recordkit.columns import Ints
from recordkit.dataset.fetch.fetcher import Fetcher
from recordkit.dataset.view import View
from recordkit.loader.options import LoaderOptions


class Steps(Protocol):
    """One rank's steps through an epoch."""

    def covering(self, position: int, size: int) -> range:
        """Return `size` positions from one on, and the rest of the step in which they end."""

    def dealt(self, order: "Order", stretch: range) -> Ints:
        """Return the rank's positions in the steps that start in a stretch."""


def in_turn(positions: range, rank: int, world_size: int) -> range:
    """Deal position `p` to rank `p % world_size`."""
    return positions[(rank - positions.start) % world_size :: world_size]


class Order(ABC):
    """A function from an epoch and a position to a record. An epoch visits each record once.

    Saved states depend on it: an order that changes must get a new name.
    """

    name: str
    in_runs = False  # Whether records that lie together are read at about the same time.
    reads_records = False  # Whether it looks at the records to order them.

    def __init__(self, view: View, options: LoaderOptions) -> None:
        self.view, self.options = view, options

    @abstractmethod
    def applies(self) -> bool:
        """Say whether this order serves the split. If so, it may rearrange its `view`."""

    @abstractmethod
    def records(self, epoch: int, positions: Ints) -> Ints:
        """Return the record at each position."""

    def records_through(self, fetcher: Fetcher | None, epoch: int, positions: Ints) -> Ints:
        """Return the same. An order that `reads_records` does so through this fetcher."""
        return self.records(epoch, positions)

    def made_for(self, epoch: int) -> tuple[int, int] | None:
        """Return the batch size and the number of ranks that an epoch's order depends on, if any."""
        return None

    def deal(self, positions: range, rank: int, world_size: int) -> range:
        """Return which of a step's positions go to a rank. The first ranks get any extra."""
        each, extra = divmod(len(positions), world_size)
        return positions[rank * each + min(rank, extra) :][: each + (rank < extra)]

    @property
    def shares(self) -> int:
        """How many ranks divide the records of a stretch, with none fetching those of another."""
        return self.options.world_size

    def stretch(self, steps: Steps, epoch: int, position: int, size: int) -> range:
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
