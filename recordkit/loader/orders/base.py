"""What every order does."""

from abc import ABC, abstractmethod

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.view import View
from recordkit.loader.options import LoaderOptions


class Order(ABC):
    """A function from an epoch and a position to a record. An epoch visits each record once.

    Saved states depend on it: an order that changes must get a new name.
    """

    name: str

    def __init__(self, view: View, options: LoaderOptions) -> None:
        self.view, self.options = view, options

    @abstractmethod
    def applies(self) -> bool:
        """Say whether this order serves the split with these options."""

    @abstractmethod
    def records(self, epoch: int, positions: Ints) -> Ints:
        """Return the record at each position."""

    def deal(self, size: int, rank: int, world_size: int) -> Ints:
        """Return which of a step's `size` positions go to a rank. The first ranks get any extra."""
        each, extra = divmod(size, world_size)
        return np.arange(each + (rank < extra)) + rank * each + min(rank, extra)

    def key(self, epoch: int) -> tuple[int | str, ...]:
        """Return what to key an epoch's permutations with."""
        return "read", self.options.seed, epoch
