"""Which stored row each record of a view is. Some views show other rows in each epoch."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from recordkit.columns import Array, Ints, offsets_of
from recordkit.dataset.tally import (
    AscendingRows,
    ListTerm,
    RangeTerm,
    RowsInPasses,
    TalliedRows,
    Tally,
)

Epochs: TypeAlias = "int | Ints"  # One for all the records, or one for each.

MOST_LISTED = 1 << 21  # Records of an epoch that are sorted as a list, at about 50 bytes each.
TERM_ROWS = 1 << 19  # Rows of a view's own list that are sorted at a time.


class Draw(NamedTuple):
    """The records `start:stop` of a `part`, counted on through its epochs, and moved by `offset`."""

    part: "Stepped | Listed | Balanced"
    offset: int
    start: int
    stop: int


class Rows(ABC):
    """Saved states depend on `take` and `key`."""

    length: int
    varies = False  # From epoch to epoch.
    is_ascending = False
    in_runs = False  # It is a few ascending stretches, end to end.
    is_dense = False  # Within those, no row is passed over.

    def __len__(self) -> int:
        return self.length

    @abstractmethod
    def take(self, records: Ints, epoch: Epochs) -> Ints:
        """Return the row of each record."""

    @abstractmethod
    def key(self) -> object:
        """Return what tells these rows from others, with a stable `repr`."""

    @abstractmethod
    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        """Yield where the records `start:stop` come from, with the epochs counted end to end."""

    def as_runs(self) -> "Rows | None":
        """Return the same rows of each epoch in runs, if that needs no list of them."""
        return self if self.in_runs else None

    def before(self, rows: Ints) -> Ints:
        """Return how many records lie before each of these rows. They must be ascending."""
        return self.take(np.arange(len(self)), 0).searchsorted(rows)


class Stepped(Rows):
    is_ascending = in_runs = True

    def __init__(self, rows: range) -> None:
        self.range, self.length, self.is_dense = rows, len(rows), rows.step == 1

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        return self.range.start + records * self.range.step

    def key(self) -> object:
        return self.range.start, len(self), self.range.step

    def before(self, rows: Ints) -> Ints:
        return np.clip(-((self.range.start - rows) // self.range.step), 0, len(self))

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        yield Draw(self, 0, start, stop)

    def terms(self, draws: Sequence[Draw], offset: int) -> Iterator[RangeTerm]:
        """Yield the rows of some draws: whole rounds, and then a stretch that may wrap round."""
        rows = range(self.range.start + offset, self.range.stop + offset, self.range.step)
        for draw in draws:
            (rounds, rest), first = (
                divmod(draw.stop - draw.start, len(rows)),
                draw.start % len(rows),
            )
            wrapped = max(0, first + rest - len(rows))
            for part, times in (rows, rounds), (rows[first : first + rest], 1), (rows[:wrapped], 1):
                if part and times:
                    yield RangeTerm(part, times)


def compact(numbers: Ints) -> Array:
    """Return a copy, in four bytes each where that is enough."""
    return numbers.astype(np.uint32 if numbers.max(initial=0) < 2**32 else np.int64)


def _digest(numbers: Array) -> str:
    return hashlib.blake2b(
        numbers.astype(numbers.dtype.newbyteorder("<"), copy=False).data
    ).hexdigest()


def _turns(start: int, stop: int, place: Ints, cycle: int | Ints) -> Ints:
    """Return how many of the numbers `start:stop` leave `place` when divided by `cycle`."""
    return (place - start) // cycle - (place - stop) // cycle


def _list_terms(rows: Array, offset: int, times_at: Callable[[Ints], Ints]) -> Iterator[ListTerm]:
    """Yield the rows of a list that come at all, a piece at a time and in few bytes."""
    for first in range(0, len(rows), TERM_ROWS):
        piece = rows[first : first + TERM_ROWS]
        times = times_at(np.arange(first, first + len(piece)))
        if len(drawn := np.flatnonzero(times)):
            drawn = drawn[np.argsort(piece[drawn])]
            narrow = times[drawn].astype(np.min_scalar_type(times.max()))
            yield ListTerm(compact(piece[drawn].astype(np.int64) + offset), narrow)


class Listed(Rows):
    def __init__(self, rows: Ints) -> None:
        self._rows, self.length = compact(rows), len(rows)
        self.is_ascending = self.in_runs = bool((rows[1:] >= rows[:-1]).all())

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        return self._rows.take(records).astype(np.int64)

    def key(self) -> object:
        return _digest(self._rows)

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        yield Draw(self, 0, start, stop)

    def terms(self, draws: Sequence[Draw], offset: int) -> Iterator[ListTerm]:
        """Yield the rows of some draws, with how often each comes."""

        def times_at(places: Ints) -> Ints:
            times = np.zeros_like(places)
            for draw in draws:
                times += _turns(draw.start, draw.stop, places, len(self))
            return times

        return _list_terms(self._rows, offset, times_at)


class Balanced(Rows):
    """Records take the classes in turn. Each class goes round its own rows, from epoch to epoch."""

    def __init__(self, rows: Ints, counts: Ints) -> None:
        """`rows` lie class by class."""
        self._rows, self._counts, self._starts = compact(rows), counts, offsets_of(counts)
        self._each = len(rows) // len(counts)
        self.length, self.varies = self._each * len(counts), bool((self._each % counts).any())

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        turns, classes = np.divmod(records, len(self._counts))
        places = self._starts[classes] + (epoch * self._each + turns) % self._counts[classes]
        return self._rows.take(places).astype(np.int64)

    def key(self) -> object:
        return "balanced", _digest(self._rows), _digest(self._counts)

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        yield Draw(self, 0, start, stop)

    def terms(self, draws: Sequence[Draw], offset: int) -> Iterator[ListTerm]:
        """Yield the rows of some draws, with how often each comes."""

        def times_at(places: Ints) -> Ints:
            classes, times = self._starts.searchsorted(places, "right") - 1, np.zeros_like(places)
            # A row comes back when all the classes have had a turn for each row of its own.
            first = (places - self._starts[classes]) * len(self._counts) + classes
            cycle = self._counts[classes] * len(self._counts)
            for draw in draws:
                times += _turns(draw.start, draw.stop, first, cycle)
            return times

        return _list_terms(self._rows, offset, times_at)


class Cycled(Rows):
    """`length` records in each epoch, from going round and round other rows, moved by `offset`."""

    def __init__(self, inner: Rows, length: int, offset: int) -> None:
        self._inner, self.length, self._offset = inner, length, offset
        self.varies = inner.varies or bool(length % len(inner))
        self.in_runs, self.is_dense = inner.in_runs, inner.is_dense

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        if len(self._inner) != self.length:
            drawn = records + epoch * self.length
            epoch = drawn // len(self._inner)
            records = drawn - epoch * len(self._inner)
        return self._inner.take(records, epoch) + self._offset

    def key(self) -> object:
        return self._inner.key(), self.length, self._offset

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        for draw in self._inner.draws(start, stop):
            yield draw._replace(offset=draw.offset + self._offset)


def _of(epoch: Epochs, places: Any) -> Epochs:
    return epoch[places] if isinstance(epoch, np.ndarray) else epoch


class Chained(Rows):
    """Parts end to end."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts, self._starts = parts, offsets_of(np.array([*map(len, parts)]))
        self.length, self.varies = int(self._starts[-1]), any(part.varies for part in parts)
        self.in_runs = all(part.in_runs for part in parts)
        self.is_dense = all(part.is_dense for part in parts)

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        owners, rows = self._starts.searchsorted(records, "right") - 1, np.empty_like(records)
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            mine = np.flatnonzero(owners == number)
            own = records[mine] - self._starts[number]
            rows[mine] = self._parts[number].take(own, _of(epoch, mine))
        return rows

    def key(self) -> object:
        return [part.key() for part in self._parts]

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        for part, first in zip(self._parts, self._starts.tolist(), strict=False):
            edges = (divmod(edge, self.length) for edge in (start, stop))
            yield from part.draws(
                *(epoch * len(part) + min(max(at - first, 0), len(part)) for epoch, at in edges)
            )


class Woven(Rows):
    """Parts spread evenly among each other, each in its own order."""

    MOST = 3_000_000_000  # Its square fits int64.

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts, half = parts, len(parts) // 2
        halves = parts[:half], parts[half:]
        self._left, self._right = (Woven(each) if each[1:] else each[0] for each in halves)
        self.length, self.varies = sum(map(len, parts)), any(part.varies for part in parts)

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        scaled = records * len(self._left) + self.length // 2
        before = scaled // self.length  # How many of the records before each are the left half's.
        is_left = scaled - before * self.length >= self.length - len(self._left)
        left, right, rows = (
            np.flatnonzero(is_left),
            np.flatnonzero(~is_left),
            np.empty_like(records),
        )
        rows[left] = self._left.take(before[left], _of(epoch, left))
        rows[right] = self._right.take((records - before)[right], _of(epoch, right))
        return rows

    def key(self) -> object:
        return "woven", [part.key() for part in self._parts]

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        first, last = (
            (n * len(self._left) + self.length // 2) // self.length for n in (start, stop)
        )
        yield from self._left.draws(first, last)
        yield from self._right.draws(start - first, stop - last)

    def as_runs(self) -> Rows | None:
        return chained if (chained := Chained(self._parts)).in_runs else None


def tally_of(rows: Rows, epoch: int) -> Tally:
    """Return how often each row comes in an epoch. It takes no more memory for a longer one."""
    by_part: dict[tuple[Stepped | Listed | Balanced, int], list[Draw]] = defaultdict(list)
    for draw in rows.draws(epoch * len(rows), (epoch + 1) * len(rows)):
        if draw.start < draw.stop:
            by_part[draw.part, draw.offset].append(draw)
    return Tally(
        term for (part, offset), draws in by_part.items() for term in part.terms(draws, offset)
    )


class Sorted(Rows):
    """Each epoch's rows in ascending order. With `passes`, repeats come in later stretches."""

    in_runs = True

    def __init__(self, inner: Rows, passes: bool) -> None:
        self._inner, self._passes, self._known = inner, passes, dict[int, Listed | TalliedRows]()
        self.length, self.varies, self.is_ascending = len(inner), inner.varies, not passes

    def of_epoch(self, epoch: int) -> Listed | TalliedRows:
        known, epoch = self._known, epoch * self.varies
        if epoch not in known:
            near = {other: known[other] for other in known if abs(other - epoch) == 1}
            known = self._known = near | {epoch: self._sorted(epoch)}
        return known[epoch]

    def _sorted(self, epoch: int) -> Listed | TalliedRows:
        """A list is quicker to read from, so a short epoch gets one. The order is the same."""
        if len(self) > MOST_LISTED:
            return (RowsInPasses if self._passes else AscendingRows)(tally_of(self._inner, epoch))
        rows = np.sort(self._inner.take(np.arange(len(self)), epoch))
        if self._passes:
            rows = rows[np.argsort(np.arange(len(rows)) - rows.searchsorted(rows), kind="stable")]
        return Listed(rows)

    def take(self, records: Ints, epoch: Epochs) -> Ints:
        rows = self.of_epoch(int(epoch))
        return rows.take(records, 0) if isinstance(rows, Listed) else rows.take(records)

    def key(self) -> object:
        return self._inner.key()

    def draws(self, start: int, stop: int) -> Iterator[Draw]:
        """Whole epochs have the rows that they had before sorting. No view draws a part of one."""
        return self._inner.draws(start, stop)
