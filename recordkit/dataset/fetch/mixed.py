"""Who fetches rows ahead of their use: from disks, from stores, or from some of each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.columns import Ints, concatenate
from recordkit.dataset.fetch.ahead import Fetched
from recordkit.dataset.fetch.disk import ColdShards
from recordkit.dataset.fetch.url import RangedShards
from recordkit.dataset.shard import ByShard, Shard


class _Both:
    def __init__(self, shards: Sequence[Shard], starts: Ints, by_shard: ByShard) -> None:
        self._is_remote, self._starts = np.array([shard.is_remote for shard in shards]), starts
        remote = RangedShards([shard for shard in shards if shard.is_remote], by_shard)
        self._fetchers = ColdShards(by_shard), remote

    def _runs(self, rows: Ints) -> list[tuple[Any, Ints]]:
        remote = self._is_remote[self._starts.searchsorted(rows, "right") - 1].astype(int)
        cuts = np.flatnonzero(np.diff(remote)) + 1
        return [
            (self._fetchers[remote[first]], run)
            for first, run in zip([0, *cuts], np.split(rows, cuts), strict=True)
        ]

    def bounds(self, rows: Ints) -> tuple[Ints, Ints]:
        starts, ends = zip(*(fetcher.bounds(run) for fetcher, run in self._runs(rows)), strict=True)
        return np.concatenate(starts), np.concatenate(ends)

    def fetch(self, rows: Ints, *how: Any) -> Fetched:
        parts = [fetcher.fetch(run, *how) for fetcher, run in self._runs(rows)]
        frames = concatenate([part.frames for part in parts])
        return Fetched(np.concatenate([part.rows for part in parts]), frames, False)


def fetcher_for(
    shards: Sequence[Shard], starts: Ints, by_shard: ByShard
) -> ColdShards | RangedShards | _Both:
    remote = sum(shard.is_remote for shard in shards)
    if remote == len(shards):
        return RangedShards(shards, by_shard)
    return _Both(shards, starts, by_shard) if remote else ColdShards(by_shard)
