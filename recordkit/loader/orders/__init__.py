"""The orders in which an epoch can visit a split."""

from pkgutil import resolve_name

from recordkit.dataset.view import View
from recordkit.loader.options import LoaderOptions
from recordkit.loader.orders.base import Order

ORDERS = [
    "stored:StoredOrder",
    "stream:StreamOrder",
    "windowed:WindowedOrder",
    "grouped:GroupedOrder",
    "exact:ExactOrder",
]
_CLASSES: list[type[Order]] = [resolve_name(f"{__name__}.{name}") for name in ORDERS]


def choose_order(view: View, options: LoaderOptions) -> Order:
    """Return the first of `ORDERS` that applies."""
    return next(order for kind in _CLASSES if (order := kind(view, options)).applies())
