"""The order for a remote split that the cache cannot hold: a few shards at a time."""

from collections.abc import Sequence

import numpy as np

from recordkit.columns import Ints, offsets_of
from recordkit.format.manifest import ShardInfo
from recordkit.permutation import Permutation, shuffled


def shards_in_a_group(shards: Sequence[ShardInfo], cap: int) -> int | None:
    """Return how many shards to shuffle together; or None, if all fit in the cache with ease.

    A group takes a third of the cache, since one is still being read as the next one comes. These
    shares are part of the order, and so of `ORDER_VERSION`.
    """
    sizes = [shard.bytes + (shard.index.bytes if shard.index else 0) for shard in shards]
    return None if 5 * sum(sizes) <= 4 * cap else max(1, cap // 3 // max(sizes))


class GroupedOrder:
    """Shards in a random order, `group` at a time, with the records of a group shuffled exactly."""

    def __init__(self, shard_starts: Ints, rows: range, group: int, *key: int | str) -> None:
        edges = np.unique(np.clip(-((rows.start - shard_starts) // rows.step), 0, len(rows)))
        visits = shuffled(len(edges) - 1, *key, "shards")
        self._key, self._starts = key, edges[visits]
        self._positions = offsets_of(np.diff(edges)[visits])
        self._groups = np.append(self._positions[:-1:group], len(rows))

    def apply(self, positions: Ints) -> Ints:
        """Return the row at each position."""
        groups, mixed = np.searchsorted(self._groups, positions, "right") - 1, positions.copy()
        for number in np.unique(groups).tolist():
            mine, (start, stop) = groups == number, self._groups[number : number + 2].tolist()
            order = Permutation(stop - start, *self._key, "group", number)
            mixed[mine] = start + order.apply(positions[mine] - start)
        visits = np.searchsorted(self._positions, mixed, "right") - 1
        rows: Ints = self._starts[visits] + mixed - self._positions[visits]
        return rows
