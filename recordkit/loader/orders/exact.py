"""A shuffle of the whole split, in which any record can come next."""

from collections.abc import Iterator
from functools import lru_cache

from recordkit.columns import Ints
from recordkit.loader.orders.base import Order
from recordkit.permutation import Permutation

_permutation = lru_cache(maxsize=8)(Permutation)


class ExactOrder(Order):
    name = "exact"

    def applies(self) -> bool:
        return True

    def advice(self) -> Iterator[str]:
        if isinstance(shuffle := self.options.shuffle, str):
            yield f"shuffle={shuffle!r} is taken as True. Pass True, False or 'stream'."

    def records(self, epoch: int, positions: Ints) -> Ints:
        return _permutation(len(self.view), *self.key(epoch)).apply(positions)
