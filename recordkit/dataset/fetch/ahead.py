"""Frames that were loaded before they were needed."""

from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.fetch.fetcher import Fetcher, Found
from recordkit.dataset.fetch.loaded import Loaded


class AheadFetcher(Fetcher):
    """Gives rows from what another fetcher has `loaded`, and asks it for those that are not there."""

    def __init__(self, source: Fetcher, loaded: Sequence[Loaded]) -> None:
        super().__init__(source.shards)
        self._source, self._loaded, self.has_latency = source, loaded, source.has_latency

    def find(self, rows: Ints) -> Iterator[Found]:
        found, left = self._look_up(rows)
        yield from found
        for part in self._source.find(rows[left]) if len(left) else ():
            yield part._replace(places=left[part.places])

    def sizes(self, rows: Ints) -> Ints:
        return self._sizes(rows)  # Looking rows up needs no sorting.

    def _sizes(self, rows: Ints) -> Ints:
        sizes, (found, left) = np.empty(len(rows), np.int64), self._look_up(rows)
        for frames, picks, places, _ in found:
            sizes[places] = frames.offsets[1:][picks] - frames.offsets[picks]
        sizes[left] = self._source.sizes(rows[left])
        return sizes

    def _look_up(self, rows: Ints) -> tuple[list[Found], Ints]:
        """Return the rows that are loaded, and the places of the others."""
        found: list[Found] = []
        left = np.arange(len(rows))
        for loaded in self._loaded:
            has = (picks := loaded.places_of(rows[left])) >= 0
            if has.all():
                return [*found, Found(loaded.frames, picks, left, loaded.checked)], left[:0]
            if has.any():
                found.append(Found(loaded.frames, picks[has], left[has], loaded.checked))
                left = left[~has]
        return found, left
