"""Frames of uncompressed shards, from their maps. A shard at a URL is first copied to the cache."""

from collections.abc import Iterator, Sequence

import numpy as np

from recordkit import native
from recordkit.columns import Ints, Ragged
from recordkit.dataset.fetch.fetcher import Fetcher, Found
from recordkit.dataset.shard import Shard, check_unwritten, indexed_contents
from recordkit.format import framing, spans

_MOST_MAPS = 64  # Held by one call of the kernel. Each may hold a descriptor.


class MappedFetcher(Fetcher):
    """The fastest way to read shards that are in memory."""

    def fill(
        self, rows: Ints, size: int, columns: tuple[native.Column, ...], check_crc: bool
    ) -> None:
        """Values go from the maps to the columns in one pass, with no copy of the frames."""
        starts, listed = self.shards.starts, self.shards.shards
        for group, owners, places in _shard_groups(starts.searchsorted(rows, "right") - 1):
            shards = [listed[number] for number in group.tolist()]
            files = tuple([shard.content() for shard in shards])
            records = rows[places] - starts[group][owners]
            if (
                bad := native.gather(files, size, owners, records, places, columns, check_crc)
            ) >= 0:
                frame = files[owners[bad]].reshape(-1, size)[records[bad]]
                raise self._damage(rows[places[bad]], frame)
            check_unwritten(shards)

    def find(self, rows: Ints) -> Iterator[Found]:
        for group, owners, places in _shard_groups(self.shards.numbers(rows)):
            shards = [self.shards.shards[number] for number in group.tolist()]
            records = rows[places] - self.shards.starts[group][owners]
            if (frames := _at_once(shards, owners, records)) is not None:
                yield Found(frames, None, places, False)
                continue
            places = places[np.argsort(rows[places], kind="stable")]
            for shard, part, records in self.shards.parts(rows[places]):
                yield Found(shard.frames(records, False), None, places[part], False)

    def _sizes(self, rows: Ints) -> Ints:
        bounds = (shard.bounds(records) for shard, _, records in self.shards.parts(rows))
        return np.concatenate([ends - starts for starts, ends in bounds])


def _at_once(shards: Sequence[Shard], owners: Ints, records: Ints) -> Ragged | None:
    """Return frames of several shards, unless one has no index or a bad one, or there is no kernel."""
    if not native.index_bounds or not all(shard.index for shard in shards):
        return None
    files, indexes = zip(*indexed_contents(shards), strict=True)
    starts, ends = bounds = np.empty((2, len(records)), np.int64)
    native.index_bounds(indexes, owners, records, bounds)
    sizes = np.array([*map(len, files)])[owners]
    if ((starts < 0) | (ends > sizes) | (ends < starts) | (ends - starts < framing.OVERHEAD)).any():
        return None
    frames = spans.gathered(files, owners, starts, ends)
    check_unwritten(shards)
    return frames


def _shard_groups(numbers: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield a few shards, each row's shard among them, and where those rows stand in `numbers`."""
    if len(numbers) and numbers.max() < _MOST_MAPS:  # The usual case needs no sorting.
        used = np.bincount(numbers) > 0
        yield used.nonzero()[0], (used.cumsum() - 1)[numbers], np.arange(len(numbers))
        return
    places = np.argsort(numbers, kind="stable")
    touched, owners = np.unique(numbers[places], return_inverse=True)
    for first in range(0, len(touched), _MOST_MAPS):
        part = slice(*owners.searchsorted([first, first + _MOST_MAPS]))
        yield touched[first : first + _MOST_MAPS], owners[part] - first, places[part]
