"""Which examples share a record. Python runs for each distinct length, not for each example."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from recordkit.columns import Ints, run_numbers
from recordkit.write.splits import stable_order


def cut(lengths: Ints, size: int) -> Ints:
    """Return the lengths of the segments: an example over `size` gives several, an empty one none."""
    counts = -(-lengths // size)
    segments = np.full(counts.sum(), size, np.int64)
    segments[counts.cumsum()[counts > 0] - 1] = (lengths[counts > 0] - 1) % size + 1
    return segments


def assign(lengths: Ints, size: int) -> Ints:
    """Return the record of each segment. Records are numbered in the order of their first ones."""
    entries, records = [], 0
    for pattern, repeats in _patterns(np.bincount(lengths, minlength=size + 1)):
        entries += [(length, records, copies, repeats) for length, copies in pattern.items()]
        records += repeats
    _, first, copies, times = np.array(sorted(entries), np.int64).T
    counts, owners = copies * times, np.empty(len(lengths), np.int64)
    within = run_numbers(np.zeros_like(counts), counts) // copies.repeat(counts)
    owners[stable_order(lengths)] = first.repeat(counts) + within
    earliest = np.unique(owners, return_index=True)[1]
    numbers: Ints = earliest.argsort().argsort()[owners]
    return numbers


class _Stock:
    """How many segments of each length are left. Python reads single counts faster through `left`."""

    def __init__(self, counts: Ints) -> None:
        self.counts, self.left = counts, counts.data
        self.lengths: list[int] = np.flatnonzero(counts).tolist()

    def take(self, length: int, count: int) -> None:
        self.left[length] -= count
        if not self.left[length]:
            del self.lengths[bisect_left(self.lengths, length)]

    def pair(self, room: int, longest: int) -> int | None:
        """Return the longer of two lengths that fill the room. The most even pair spares short ones."""
        half = (room + 1) // 2
        longer = self.counts[half : longest + 1]
        fits = np.minimum(longer, self.counts[room - longest : room - half + 1][::-1])
        if room == 2 * half and self.left[half] == 1:
            fits[0] = 0
        return half + int(found[0]) if len(found := fits.nonzero()[0]) else None

    def next_for(self, room: int) -> tuple[int, int] | None:
        """Return a length, and how many of it, on the way to filling the room exactly."""
        if not (fitting := bisect_right(self.lengths, room)):
            return None
        longest = self.lengths[fitting - 1]
        fewest = -(-room // longest)
        if fewest == 1:
            return longest, 1
        if fewest == 2:
            return self.pair(room, longest) or longest, 1
        length = self.lengths[bisect_left(self.lengths, room // fewest)]
        return length, max(1, min(self.left[length], room // length - 3))


def _patterns(counts: Ints) -> Iterator[tuple[dict[int, int], int]]:
    """Yield ways to fill a record, each around the longest segment left, and how often each is used."""
    stock = _Stock(counts)
    while stock.lengths:
        pattern, room = dict[int, int](), len(counts) - 1
        chosen: tuple[int, int] | None = stock.lengths[-1], 1
        while chosen:
            length, copies = chosen
            stock.take(length, copies)
            pattern[length] = pattern.get(length, 0) + copies
            room -= length * copies
            chosen = stock.next_for(room)
        more = min(stock.left[length] // copies for length, copies in pattern.items())
        for length, copies in pattern.items() if more else ():
            stock.take(length, copies * more)
        yield pattern, 1 + more
