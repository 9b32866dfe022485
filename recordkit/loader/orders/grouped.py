"""The order for a remote split that the cache cannot hold: a few shards at a time."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from recordkit.columns import Ints, offsets_of
from recordkit.loader.orders.base import Order
from recordkit.permutation import Permutation, shuffled
from recordkit.storage.cache import CAP_SETTING, cache_cap
from recordkit.text import format_size, plural


class GroupedOrder(Order):
    """Shards in a random order, a group at a time, with the records of a group shuffled exactly."""

    def applies(self) -> bool:
        if not self.view.store.cached or not len(self.view):
            return False
        # A group takes a third of the cache, since one is still being read as the next one comes.
        # These shares are part of the order.
        infos, cap = [shard.info for shard in self.view.shards], cache_cap()
        sizes = [info.bytes + (info.index.bytes if info.index else 0) for info in infos]
        self._group = max(1, cap // 3 // max(sizes))
        self.name = f"shards in groups of {self._group}"
        if applies := 5 * sum(sizes) > 4 * cap:
            self.view, self._edges = self.view.ascending(), lru_cache(maxsize=2)(self._find_edges)
        return applies

    def advice(self) -> Iterator[str]:
        yield (
            f"The split does not fit the cache of {format_size(cache_cap())}, so shuffle=True reads it "
            f"{plural(self._group, 'shard')} at a time, and each machine downloads all of it. Ranks whose "
            f"{CAP_SETTING} differs will repeat and miss records. Pass shuffle='stream'."
        )

    def _find_edges(self, epoch: int) -> Ints:
        return np.unique(self.view.at(epoch).records_before(self.view.store.starts))

    def records(self, epoch: int, positions: Ints) -> Ints:
        key, mixed, edges = self.key(epoch), positions.copy(), self._edges(epoch)
        shards = shuffled(len(edges) - 1, *key, "shards")
        firsts = offsets_of(np.diff(edges)[shards])
        bounds = np.append(firsts[: -1 : self._group], len(self.view))
        groups = np.searchsorted(bounds, positions, "right") - 1
        for number in np.unique(groups).tolist():
            mine, (start, stop) = groups == number, bounds[number : number + 2].tolist()
            order = Permutation(stop - start, *key, "group", number)
            mixed[mine] = start + order.apply(positions[mine] - start)
        visits = np.searchsorted(firsts, mixed, "right") - 1
        found: Ints = edges[shards[visits]] + mixed - firsts[visits]
        return found
