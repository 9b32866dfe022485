"""The order for compressed shards, which can only be read forwards."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from recordkit.columns import Ints, Ragged, offsets_of
from recordkit.dataset.fetch import gzip
from recordkit.loader.orders.base import Order
from recordkit.permutation import Permutation, shuffled


class WindowedOrder(Order):
    """Shards in a random order, read forwards, with the records of each window shuffled.

    Neighbouring small shards count as one, so a split under `WINDOW_BYTES` is shuffled exactly.
    """

    name = "windowed"

    def applies(self) -> bool:
        if self.view.store.compressed:
            self.view, self._windows = (
                self.view.ascending(),
                lru_cache(maxsize=2)(self._find_windows),
            )
        return self.view.store.compressed

    def advice(self) -> Iterator[str]:
        several = len({shard.path.parent for shard in self.view.store.shards}) > 1
        if several and len(self._windows(0)[0]) > 2:
            yield (
                "Compressed shards are shuffled a window at a time, so most batches will come from "
                "one of the datasets alone. Write uncompressed copies with `recordkit convert tfrecord`."
            )

    def _find_windows(self, epoch: int) -> tuple[Ints, Ragged]:
        """The first record of each window, and the numbers of each shard's windows."""
        groups: list[range] = []
        start, room = 0, 0
        for info in (shard.info for shard in self.view.store.shards):
            if info.raw_bytes > room:
                groups.append(range(start, start + info.records, gzip.window_records(info)))
                room = gzip.WINDOW_BYTES
            start, room = start + info.records, room - info.raw_bytes
        cuts = np.array([*(first for group in groups for first in group), start])
        numbers = Ragged(np.arange(len(cuts) - 1), offsets_of(np.array([*map(len, groups)])))
        return self.view.at(epoch).records_before(cuts), numbers

    def records(self, epoch: int, positions: Ints) -> Ints:
        key, (edges, numbers) = self.key(epoch), self._windows(epoch)
        visited = numbers[shuffled(len(numbers), *key, "shards")].values
        sizes = np.diff(edges)[visited]
        firsts, found = offsets_of(sizes), np.empty_like(positions)
        visits = np.searchsorted(firsts, positions, "right") - 1
        for visit in np.unique(visits).tolist():
            mine, start = visits == visit, int(edges[visited[visit]])
            order = Permutation(int(sizes[visit]), *key, start)
            found[mine] = start + order.apply(positions[mine] - firsts[visit])
        return found
