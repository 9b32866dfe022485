"""The orders in which an epoch can visit a split."""

from pkgutil import resolve_name

from recordkit.dataset.view import View
from recordkit.loader.options import LoaderOptions
from recordkit.loader.orders.base import Order
from recordkit.loader.orders.bucketed import BucketedOrder

ORDERS = [
    "stored:StoredOrder",
    "stream:StreamOrder",
    "windowed:WindowedOrder",
    "grouped:GroupedOrder",
    "exact:ExactOrder",
]
_CLASSES: list[type[Order]] = [resolve_name(f"{__name__}.{name}") for name in ORDERS]


def choose_order(view: View, options: LoaderOptions) -> Order:
    """Return the first of `ORDERS` that applies, in buckets if the options ask for those."""
    order = next(order for kind in _CLASSES if (order := kind(view, options)).applies())
    return order if options.bucket_by is None else BucketedOrder(order, options.bucket_by)
