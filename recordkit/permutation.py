"""Order is a function: a keyed permutation of any length that needs no stored list.

Saved reader states and the bytes of shards depend on these exact values. A different permutation
must come with a new `ORDER_VERSION`, beside this one.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, Ints

ORDER_VERSION = 1

# A Feistel network mixes poorly when its halves are a few bits wide. Up to this length, rows are
# sorted by a hash instead, which makes every order equally likely.
_SORTED_UP_TO = 4096
_ROUNDS = 4  # Each changes both halves.


def _hash(count: int, key: np.uint64 | Array) -> Array:
    """Return the first `count` outputs of SplitMix64 from the state `key`."""
    x = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + key
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    hashed: Array = x ^ (x >> 31)
    return hashed


def uniform(positions: Ints, count: int, *key: int | str) -> Array:
    """Return `count` numbers from 0 up to 1 for each position. They depend on nothing else."""
    start = hashlib.blake2b(" ".join(map(str, key)).encode(), digest_size=8).digest()
    states = _hash(1, positions.astype(np.uint64) + np.frombuffer(start, "<u8"))
    numbers: Array = (_hash(count, states[:, None]) >> 11) * 2.0**-53
    return numbers


class Permutation:
    """A bijection of `range(length)`, chosen by `key`: any tuple of integers and words.

    It keeps tables of about the square root of `length`.
    """

    def __init__(self, length: int, *key: int | str) -> None:
        self._length = length
        text = " ".join(map(str, (ORDER_VERSION, length, *key)))
        keys = np.frombuffer(hashlib.blake2b(text.encode()).digest(), "<u8")
        if length <= _SORTED_UP_TO:
            self._sorted = np.argsort(_hash(length, keys[0]), kind="stable")
            return
        # A number is high * 2**bits + low, which covers the length with under 2**bits to spare.
        self._bits = length.bit_length() // 2
        lows, self._highs = 1 << self._bits, ((length - 1) >> self._bits) + 1
        self._rounds = [
            (
                (_hash(self._highs, keys[2 * i]) % lows).astype(np.int64),
                (_hash(lows, keys[2 * i + 1]) % self._highs).astype(np.int64),
            )
            for i in range(_ROUNDS)
        ]

    def apply(self, positions: Ints, inverse: bool = False) -> Ints:
        """Return the row at each position; or, if `inverse`, the position of each row."""
        if self._length <= _SORTED_UP_TO:
            return (np.argsort(self._sorted) if inverse else self._sorted)[positions]
        rows = self._feistel(positions, inverse)
        spare = np.flatnonzero(rows >= self._length)
        while len(spare):  # Follow the cycle until it comes back into range.
            rows[spare] = self._feistel(rows[spare], inverse)
            spare = spare[rows[spare] >= self._length]
        return rows

    def _feistel(self, numbers: Ints, inverse: bool) -> Ints:
        high, low = numbers >> self._bits, numbers & ((1 << self._bits) - 1)
        for flips, shifts in self._rounds[:: -1 if inverse else 1]:
            if inverse:
                high = (high - shifts.take(low)) % self._highs
                low ^= flips.take(high)
            else:
                low ^= flips.take(high)
                high += shifts.take(low)
                high -= (high >= self._highs) * self._highs
        return high << self._bits | low


def shuffled(length: int, *key: int | str) -> Ints:
    """Return the whole of `Permutation(length, *key)`."""
    return Permutation(length, *key).apply(np.arange(length))


def inverse(permutation: Ints) -> Ints:
    """Return where each number stands in a listed permutation."""
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places


@dataclass(frozen=True)
class Stretch:
    """Some consecutive values of a permutation, worked out only when sliced."""

    length: int
    key: tuple[int | str, ...] | None  # None is the identity.
    part: range
    inverse: bool = False

    def __len__(self) -> int:
        return len(self.part)

    def __getitem__(self, index: slice) -> Ints:
        part = self.part[index]
        numbers = np.arange(part.start, part.stop, part.step)
        if self.key is None:
            return numbers
        return Permutation(self.length, *self.key).apply(numbers, self.inverse)
