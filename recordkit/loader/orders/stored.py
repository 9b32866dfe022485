"""No shuffle."""

from recordkit.columns import Ints
from recordkit.loader.orders.base import Order


class StoredOrder(Order):
    name = "stored"

    def applies(self) -> bool:
        return not self.options.shuffle

    def records(self, epoch: int, positions: Ints) -> Ints:
        return positions
