"""Frames of shards that need different fetchers, such as local ones beside some at a URL."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.fetch.fetcher import Fetcher, Found
from recordkit.dataset.fetch.loaded import Limits, Loaded


def joined(fetchers: Sequence[Fetcher]) -> Fetcher:
    """Return one fetcher for all the shards, given the fetcher of each."""
    return fetchers[0] if len(set(fetchers)) == 1 else MixedFetcher(fetchers)


class MixedFetcher(Fetcher):
    """Hands each row to the fetcher of its shard."""

    def __init__(self, fetchers: Sequence[Fetcher]) -> None:
        super().__init__(fetchers[0].shards)
        self._fetchers = [*dict.fromkeys(fetchers)]
        self._owners = np.array([self._fetchers.index(fetcher) for fetcher in fetchers])
        self.has_latency = any(fetcher.has_latency for fetcher in self._fetchers)

    def _shares(self, rows: Ints) -> Iterator[tuple[Fetcher, Ints]]:
        """Yield each fetcher that has some of the rows, with their places."""
        owners = self._owners[self.shards.numbers(rows)]
        for number, fetcher in enumerate(self._fetchers):
            if len(places := np.flatnonzero(owners == number)):
                yield fetcher, places

    def find(self, rows: Ints) -> Iterator[Found]:
        for fetcher, places in self._shares(rows):
            for found in fetcher.find(rows[places]):
                yield found._replace(places=places[found.places])

    def _sizes(self, rows: Ints) -> Ints:
        sizes = np.empty(len(rows), np.int64)
        for fetcher, places in self._shares(rows):
            sizes[places] = fetcher.sizes(rows[places])
        return sizes

    def _load(self, rows: Ints, limits: Limits) -> list[Loaded]:
        loaded: list[Loaded] = []
        for fetcher, places in self._shares(rows):
            used = sum(len(each.frames.values) for each in loaded)
            room = None if limits.most_bytes is None else limits.most_bytes - used
            loaded += fetcher.load(rows[places], replace(limits, most_bytes=room))
        return loaded
