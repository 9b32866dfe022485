"""Another order, rearranged so that a batch holds records of like length."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordkit.columns import Array, Ints, Ragged
from recordkit.dataset.fetch import gzip
from recordkit.dataset.fetch.fetcher import Fetcher
from recordkit.errors import OptionError
from recordkit.loader.orders.base import Order, Steps, in_turn
from recordkit.parallel.forks import unforked
from recordkit.permutation import shuffled
from recordkit.schema import Schema, array_dtype, is_list

# These are part of the order. The sizes are those of one rank's share of a pool.
POOL_STEPS, LEAST_POOL_STEPS = 512, 16
POOL_RECORDS, POOL_BYTES = 131_072, 128_000_000

_KEPT_POOLS = 3  # Threads read the end of one while they begin the next.


class _Pools(NamedTuple):
    """An epoch of `length` positions, cut into `pools` of whole steps. The last has the rest."""

    length: int
    batch_size: int
    world_size: int
    pools: int

    def start(self, pool: int) -> int:
        stride = self.batch_size * self.world_size
        return pool * (self.length // stride) // self.pools * stride

    def positions(self, pool: int) -> range:
        return range(
            self.start(pool), self.start(pool + 1) if pool + 1 < self.pools else self.length
        )

    def holding(self, position: int) -> int:
        stride = self.batch_size * self.world_size
        steps = max(1, self.length // stride)
        return min(((position // stride + 1) * self.pools - 1) // steps, self.pools - 1)


class BucketedOrder(Order):
    """Each rank sorts its own share of a pool by length, and cuts it into batches.

    So no rank reads another's records. All take their batches in the same random order, and so
    have like lengths at each step. The order depends on the batch size and the ranks, for which
    reason an epoch that is resumed keeps those that it began with.
    """

    reads_records = True

    def __init__(self, inner: Order, field: str) -> None:
        super().__init__(inner.view, inner.options)
        _check_field(self.view.store.layout.schema, field)
        self._inner, self._field, self.in_runs = inner, field, inner.in_runs
        self.name = f"{inner.name}, in buckets by {field}"
        self._lock, self._shares = threading.Lock(), OrderedDict[tuple[int, int], dict[int, Ints]]()

    def applies(self) -> bool:
        return True

    def advice(self) -> Iterator[str]:
        return self._inner.advice()

    def made_for(self, epoch: int) -> tuple[int, int]:
        options, resumed = self.options, self.options.resumed_epoch
        if resumed and resumed[0] == epoch:
            return resumed[1], resumed[2]
        return options.batch_size, options.world_size

    def _pools(self, epoch: int) -> _Pools:
        (batch_size, world_size), store = self.made_for(epoch), self.view.store
        # A compressed shard is inflated again for a record that has left its windows.
        room = gzip.WINDOW_BYTES // world_size if store.compressed else POOL_BYTES
        records = min(POOL_RECORDS, room // store.mean_record_bytes)
        most = min(POOL_STEPS, max(LEAST_POOL_STEPS, records // batch_size))
        steps = len(self.view) // (batch_size * world_size)
        return _Pools(len(self.view), batch_size, world_size, max(1, -(-steps // most)))

    def deal(self, positions: range, rank: int, world_size: int) -> range:
        return in_turn(positions, rank, world_size)

    def records(self, epoch: int, positions: Ints) -> Ints:
        return self.records_through(None, epoch, positions)

    def records_through(self, fetcher: Fetcher | None, epoch: int, positions: Ints) -> Ints:
        pools, found = self._pools(epoch), np.empty_like(positions)
        if not len(positions):
            return found
        first, last = (pools.holding(int(at)) for at in (positions.min(), positions.max()))
        for pool in range(first, last + 1):
            own = pools.positions(pool)
            places = np.flatnonzero((positions >= own.start) & (positions < own.stop))
            turns, ranks = np.divmod(positions[places] - own.start, pools.world_size)
            for rank in np.flatnonzero(np.bincount(ranks)).tolist():
                mine = ranks == rank
                found[places[mine]] = self._share(fetcher, epoch, pool, rank)[turns[mine]]
        return found

    def _share(self, fetcher: Fetcher | None, epoch: int, pool: int, rank: int) -> Ints:
        with unforked(), self._lock:
            shares = self._shares.setdefault((epoch, pool), {})
            if len(self._shares) > _KEPT_POOLS:
                self._shares.popitem(last=False)
            if rank not in shares:
                shares[rank] = self._arranged(fetcher, epoch, pool, rank)
            return shares[rank]

    def _arranged(self, fetcher: Fetcher | None, epoch: int, pool: int, rank: int) -> Ints:
        """Return a rank's records of a pool, in the order of delivery."""
        pools = self._pools(epoch)
        own, size = pools.positions(pool), pools.batch_size
        records = self._inner.records(
            epoch, np.arange(own.start + rank, own.stop, pools.world_size)
        )
        records = records[np.argsort(self._lengths(fetcher, epoch, records), kind="stable")]
        steps = len(own) // (size * pools.world_size)
        turns = np.arange(steps + 1)
        if self.options.shuffle:
            turns = shuffled(steps + 1, *self.key(epoch), "buckets", pool)
        # The short batch comes last and may be dropped, so it must not always be the longest records.
        short, left = (
            int(turns[-1]) if self.options.shuffle else steps // 2,
            len(records) - steps * size,
        )
        turns = turns[turns != short]
        starts = (turns - (turns > short)) * size + (turns > short) * left
        rows = np.append(starts[:, None] + np.arange(size), short * size + np.arange(left))
        arranged: Ints = records[rows]
        return arranged

    def _lengths(self, fetcher: Fetcher | None, epoch: int, records: Ints) -> Array:
        view, name, check = self.view.at(epoch), self._field, self.options.check_crc
        step = max(1, self.options.block_bytes // view.store.mean_read_bytes)
        parts = (
            view.columns(records[at : at + step], [name], check_crc=check, fetcher=fetcher)[name]
            for at in range(0, len(records), step)
        )
        return np.concatenate([*map(_length_of_each, parts)])

    @property
    def shares(self) -> int:
        return self._inner.shares

    def stretch(self, steps: Steps, epoch: int, position: int, size: int) -> range:
        """Return whole pools, since any record of one may come first."""
        pools = self._pools(epoch)
        first = pools.holding(position)
        last = max(first, pools.holding(position + size) - 1)
        return range(pools.start(first), pools.positions(last).stop)

    def needed(self, steps: Steps, epoch: int, stretch: range) -> Ints:
        rank, world_size = self.options.rank, self.options.world_size
        if self.made_for(epoch)[1] != world_size:
            return self._inner.records(epoch, np.arange(stretch.start, stretch.stop))
        if self.in_runs:
            return self._inner.needed(steps, epoch, stretch)
        own = in_turn(stretch, rank, world_size)
        return self._inner.records(epoch, np.arange(own.start, own.stop, own.step))


def _length_of_each(column: Array | Ragged) -> Array:
    if isinstance(column, Ragged):
        return column.lengths
    if column.ndim > 1:
        return np.zeros(len(column), np.int64)
    return (
        np.fromiter(map(len, column), np.int64, len(column)) if column.dtype.hasobject else column
    )


def _check_field(schema: Schema, name: str) -> None:
    fits = [
        each
        for each, field in schema.items()
        if is_list(field)
        or (len(field.shape) < 2 and not field.classes and array_dtype(field).kind in "iufO")
    ]
    if name not in fits:
        found = f"is {schema[name]}" if name in schema else "is not stored"
        raise OptionError(
            f"bucket_by takes a stored list, a text, or a number that gives a length, and {name!r} "
            f"{found}. For a list that a transform makes, name the field that it is made from. "
            f"These would do: {', '.join(fits[:30]) or 'none'}."
        )
