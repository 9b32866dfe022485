"""What a place can do, and what it costs. Other layers ask this, never whether it is a URL."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from recordkit.storage.paths import is_url
from recordkit.storage.url import RANGE_BYTES
from recordkit.threads import ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Medium:
    can_rename: bool  # If not, a file appears whole or not at all, and there are no folders.
    can_map: bool  # If not, readers keep copies in the cache.
    requests_at_once: int  # Over 1 where a request is mostly waiting.
    read_bytes: int  # A good size for one read.
    gap_bytes: int  # Reading through a smaller gap is cheaper than another read.
    seek_bytes: int  # For smaller rows, a read for each costs far more than reading in order.

    @property
    def has_latency(self) -> bool:
        return self.requests_at_once > 1

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Map a function that reads from here, with as many calls under way as pays."""
        at_once = self.requests_at_once
        return list(ordered_map(request, items, at_once) if at_once > 1 else map(request, items))


_DISK = Medium(True, True, 1, 4_000_000, 16_000, 16_000)
_STORE = Medium(False, False, 8, RANGE_BYTES, RANGE_BYTES, 4_000_000)


def medium_of(*places: object) -> Medium:
    """Return the medium of a path or a URL. Of several, return the slowest."""
    remote = (not isinstance(place, Path) and is_url(str(place)) for place in places)
    return _STORE if any(remote) else _DISK
