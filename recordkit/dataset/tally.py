"""How often an epoch shows each stored row, and those rows in order, with no list of the epoch.

A mix can be billions of records long and yet be made of a few parts. So the counts are worked out
from the parts when they are needed, for one block of stored rows at a time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np

from recordkit.columns import Array, Ints, offsets_of

BLOCK_ROWS = 1 << 14  # A place in a block has to fit uint16.
_KEPT_BLOCKS = 1024  # More than the lanes of a rank are in at once, and 32 MB at most.


@dataclass(frozen=True)
class RangeTerm:
    """Each of the `rows`, so many `times`."""

    rows: range
    times: int

    def add_to(self, counts: Ints, start: int) -> None:
        """Add to the counts of the rows from `start` on."""
        rows = self.rows[max(0, -((self.rows.start - start) // self.rows.step)) :]
        if rows:
            counts[rows.start - start : rows[-1] + 1 - start : rows.step] += self.times


@dataclass(frozen=True, eq=False)
class ListTerm:
    """Ascending `rows`, and the `times` of each. A row may be listed more than once."""

    rows: Array
    times: Array

    def add_to(self, counts: Ints, start: int) -> None:
        """Add to the counts of the rows from `start` on."""
        # Bounds of another dtype would have NumPy convert all the rows.
        bounds = [start, min(start + len(counts) - 1, int(self.rows[-1]))]
        first, last = np.array(bounds, self.rows.dtype)
        mine = slice(self.rows.searchsorted(first), self.rows.searchsorted(last, "right"))
        places = self.rows[mine].astype(np.int64) - start
        np.add.at(counts, places, self.times[mine].astype(np.int64))


class Tally:
    """The sum of some terms, none of which is empty."""

    def __init__(self, terms: Iterable[RangeTerm | ListTerm]) -> None:
        self._terms = list(terms)
        ends = np.array([(term.rows[0], term.rows[-1]) for term in self._terms], np.int64)
        self._firsts, self._lasts = ends.T // BLOCK_ROWS
        used = np.zeros(self._lasts.max() + 1, bool)
        for first, last in zip(self._firsts, self._lasts, strict=True):
            used[first : last + 1] = True
        self.blocks = np.flatnonzero(used)  # No other block has a row.

    def counts(self, start: int, stop: int) -> Ints:
        """Return how often each of the rows `start:stop` comes."""
        counts = np.zeros(stop - start, np.int64)
        near = (self._firsts <= (stop - 1) // BLOCK_ROWS) & (self._lasts >= start // BLOCK_ROWS)
        for number in np.flatnonzero(near).tolist():
            if (term := self._terms[number]).rows[-1] >= start:
                term.add_to(counts, start)
        return counts

    def of_block(self, block: int) -> Ints:
        return self.counts(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS)


class TalliedRows(ABC):
    """A tally's rows in some order, each as often as it comes."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._offsets = lru_cache(_KEPT_BLOCKS // 4)(partial(_offsets_in, tally))

    @cached_property
    def _firsts(self) -> Ints:
        """How many records lie before each of the tally's blocks."""
        return offsets_of(
            np.array([self._tally.of_block(n).sum() for n in self._tally.blocks.tolist()])
        )

    @abstractmethod
    def take(self, records: Ints) -> Ints:
        """Return the row of each record."""

    def before(self, rows: Ints) -> Ints:
        """Return how many records have a lower row than each of these."""
        blocks, places = np.divmod(rows, BLOCK_ROWS)
        found: Ints = self._firsts[self._tally.blocks.searchsorted(blocks)]
        for block, mine in _grouped(blocks):
            found[mine] += self._offsets(block)[places[mine]]
        return found


class AscendingRows(TalliedRows):
    """The repeats of a row lie side by side."""

    def take(self, records: Ints) -> Ints:
        rows = np.empty_like(records)
        for number, mine in _grouped(self._firsts.searchsorted(records, "right") - 1):
            block, within = int(self._tally.blocks[number]), records[mine] - self._firsts[number]
            rows[mine] = block * BLOCK_ROWS + self._offsets(block).searchsorted(within, "right") - 1
        return rows


class RowsInPasses(TalliedRows):
    """Ascending passes. Pass `n`, from 1, has those that come `n` times or more.

    Passes that have the same rows make a level. A cell is what one block gives to a level's pass.
    """

    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        found = [
            np.unique(tally.of_block(block), return_counts=True) for block in tally.blocks.tolist()
        ]
        level_times = np.setdiff1d(np.concatenate([times for times, _ in found]), [0])
        sizes = [_rows_at_each(level_times, *each) for each in found]
        levels = np.concatenate([np.arange(len(each)) for each in sizes])
        order = np.argsort(levels, kind="stable")
        self._cell_times = level_times[levels[order]]
        self._cell_blocks = np.repeat(tally.blocks, [*map(len, sizes)])[order]
        # These places count one pass of each level, end to end.
        self._cell_places = offsets_of(np.concatenate(sizes)[order])
        first_cells = levels[order].searchsorted(np.arange(len(level_times) + 1))
        self._level_places = self._cell_places[first_cells]
        self._pass_lengths = np.diff(self._level_places)
        self._level_records = offsets_of(self._pass_lengths * np.diff(level_times, prepend=0))
        counts = lru_cache(_KEPT_BLOCKS // 2)(partial(_narrow_counts, tally))  # For all its levels.
        self._members = lru_cache(_KEPT_BLOCKS)(partial(_members_of, counts))

    def take(self, records: Ints) -> Ints:
        levels = self._level_records.searchsorted(records, "right") - 1
        in_pass = (records - self._level_records[levels]) % self._pass_lengths[levels]
        places = self._level_places[levels] + in_pass
        cells = self._cell_places.searchsorted(places, "right") - 1
        within, rows = places - self._cell_places[cells], np.empty_like(records)
        for cell, mine in _grouped(cells):
            members = self._members(self._cell_blocks.item(cell), self._cell_times.item(cell))
            rows[mine] = members.take(within[mine])
        rows += self._cell_blocks[cells] * BLOCK_ROWS
        return rows


def _rows_at_each(levels: Ints, times: Ints, numbers: Ints) -> Ints:
    """Return how many rows come at least as often as each level, as far as any do.

    `numbers` says how many rows come each of the ascending `times`.
    """
    reached = levels[levels <= times[-1]]
    at_least: Ints = numbers[::-1].cumsum()[::-1][times.searchsorted(reached)]
    return at_least


def _narrow_counts(tally: Tally, block: int) -> Array:
    counts = tally.of_block(block)
    return counts.astype(np.min_scalar_type(counts.max()))


def _members_of(counts: Callable[[int], Array], block: int, least: int) -> Array:
    return np.flatnonzero(counts(block) >= least).astype(np.uint16)


def _offsets_in(tally: Tally, block: int) -> Ints:
    return offsets_of(tally.of_block(block))


def _grouped(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each number once, with the places where it stands."""
    order = np.argsort(numbers)
    firsts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    edges = pairwise([*firsts.tolist(), len(order)])
    for number, (start, stop) in zip(numbers[order[firsts]].tolist(), edges, strict=True):
        yield number, order[start:stop]
