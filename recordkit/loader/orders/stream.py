"""The order for data that is larger than memory, or in a store: long runs, read side by side."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from recordkit.columns import Ints, run_numbers
from recordkit.errors import OptionError
from recordkit.loader.orders.base import Order, Steps, in_turn
from recordkit.permutation import Permutation, shuffled

# These are part of the order.
WINDOW_BYTES = 250_000
MOST_WINDOW_RECORDS = 2048
WINDOWS_IN_A_CHUNK = 4

_permutation = lru_cache(maxsize=16)(Permutation)
_shuffled = lru_cache(maxsize=16)(shuffled)


class StreamOrder(Order):
    """Position `p` comes from lane `p % lanes`, and goes to rank `p % world_size`.

    From an offset that changes with the epoch, the split is cut into as many equal segments as
    there are lanes, and each segment into chunks of about 1 MB. In each round, every lane reads one
    chunk, and shuffles it a window at a time. A round takes a random chunk of *every* segment, so
    it is a fair sample even of a sorted split. The few records that fill no segment come last.
    """

    in_runs = True

    def applies(self) -> bool:
        if self.options.shuffle != "stream":
            return False
        if self.view.store.compressed:
            raise OptionError(
                f"{self.view.store.shards[0].path} is compressed, and shuffle='stream' has to read "
                "parts of a shard. Pass shuffle=True, or write an uncompressed copy with "
                "`recordkit convert tfrecord`."
            )
        self.view, self._lanes = self.view.in_runs(), self.options.lanes
        self._segment = len(self.view) // self._lanes
        fitting = round(WINDOW_BYTES / self.view.store.mean_record_bytes)
        self._window = min(max(1, fitting), MOST_WINDOW_RECORDS)
        self._chunk = self._window * WINDOWS_IN_A_CHUNK
        self._chunk_starts = lru_cache(maxsize=64)(self._find_chunk_starts)
        self.name = f"stream in {self._lanes} lanes"
        return True

    def advice(self) -> Iterator[str]:
        world_size = self.options.world_size
        if (excess := world_size // self.shares) > 1:
            yield (
                f"world_size {world_size} does not divide lanes {self._lanes}, so each rank reads "
                f"{excess} times the bytes that it needs. "
                f"In a new run, pass lanes={-(-self._lanes // world_size) * world_size} on every rank."
            )
        if self.view.store.in_source_order:
            yield (
                "The dataset was written with --no-shuffle, and shuffle='stream' keeps neighbouring "
                "records close together. If the source was sorted, batches will be poorly mixed. "
                "Write a shuffled copy with `recordkit convert tfrecord`, or pass shuffle=True."
            )

    def deal(self, positions: range, rank: int, world_size: int) -> range:
        return in_turn(positions, rank, world_size)

    def records(self, epoch: int, positions: Ints) -> Ints:
        if not len(positions):
            return positions
        turns = positions // self._lanes
        lanes, (first, last) = positions - turns * self._lanes, (turns.min(), turns.max())
        records = np.empty_like(positions)
        for window in self._windows(int(first), int(last) + 1):
            whole = window.start <= first and last < window.stop
            mine = slice(None) if whole else (turns >= window.start) & (turns < window.stop)
            starts = self._window_starts(epoch, window)
            # One table serves all the windows of a size. Each enters it at a place of its own.
            table = _shuffled(len(window), *self.key(epoch), "window")
            shifts = starts * 2_654_435_761 % 4_294_967_291
            records[mine] = (
                starts[lanes[mine]] + table[(turns[mine] + shifts[lanes[mine]]) % len(table)]
            )
        records -= (records >= len(self.view)) * len(self.view)
        return records

    @property
    def shares(self) -> int:
        return math.gcd(self.options.world_size, self._lanes)

    def stretch(self, steps: Steps, epoch: int, position: int, size: int) -> range:
        """Return about `size` positions from `position` on, in whole windows or chunks."""
        window, chunk = self._window * self._lanes, self._chunk * self._lanes
        stop = -(-(position + size) // window) * window
        if stop // chunk * chunk > position and size >= 2 * window:
            stop = stop // chunk * chunk  # A chunk that is parted costs one more request.
        return range(position // window * window, min(stop, len(self.view)))

    def needed(self, steps: Steps, epoch: int, stretch: range) -> Ints:
        """Return the records in this rank's lanes during a stretch, in ascending order."""
        mine = slice(self.options.rank % self.shares, None, self.shares)
        windows = list(self._windows(stretch.start // self._lanes, -(-stretch.stop // self._lanes)))
        starts = [self._window_starts(epoch, window)[mine] for window in windows]
        lengths = np.repeat([len(window) for window in windows], [len(each) for each in starts])
        return np.sort(run_numbers(np.concatenate(starts), lengths) % len(self.view), kind="stable")

    def _windows(self, first: int, stop: int) -> Iterator[range]:
        """Yield the turns of each window that holds one of these. A turn is a position a lane."""
        if first < self._segment:
            for start in range(
                first - first % self._window, min(stop, self._segment), self._window
            ):
                yield range(start, min(start + self._window, self._segment))
        if stop > self._segment:
            yield range(self._segment, self._segment + 1)

    def _window_starts(self, epoch: int, window: range) -> Ints:
        """Return each lane's first record in a window."""
        length, key = len(self.view), self.key(epoch)
        if window.start == self._segment:
            starts = self._segment * self._lanes + _shuffled(length % self._lanes, *key, "rest")
        else:
            number, within = divmod(window.start, self._chunk)
            starts = self._chunk_starts(epoch, number) + within
        offset = _permutation(length, *key, "offset").apply(np.zeros(1, np.int64))
        found: Ints = (starts + offset) % length
        return found

    def _find_chunk_starts(self, epoch: int, number: int) -> Ints:
        """Return where each lane's chunk starts in a round. The short chunks make the last round."""
        key, whole = self.key(epoch), self._segment // self._chunk
        segments, chunks = shuffled(self._lanes, *key, "round", number), np.full(1, whole)
        if number < whole:
            shifts = _shuffled(self._lanes, *key, "shifts")[segments] * whole // self._lanes
            chunks = _permutation(whole, *key, "chunks").apply((number + shifts) % whole)
        starts: Ints = segments * self._segment + chunks * self._chunk
        return starts
