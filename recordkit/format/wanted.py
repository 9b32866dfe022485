"""Find some features of Examples in one pass, where they are spelled as writers usually do."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Ints, Ragged, offsets_of
from recordkit.format import spans, wire
from recordkit.format.features import Features, numbers_in

_MOST_KEYS = 64  # The kernel compares each with every entry.
_ABSENT, _ONE_VALUE, _UNUSUAL = 0, 2, 3


class WantedFeatures:
    """Gives what `Features` gives. That takes over for anything unusual, and names what is wrong.

    `kinds` has the tag of the list that each wanted key should have.
    """

    def __init__(self, frames: Ragged, kinds: Mapping[bytes, int]) -> None:
        self._frames, self._kinds, self._found = frames, kinds, dict[bytes, Ints]()
        if native.find_values and len(kinds) <= _MOST_KEYS:
            found = np.empty((len(kinds), 3, len(frames)), np.int64)
            data, offsets = map(np.ascontiguousarray, (frames.values, frames.offsets))
            if native.find_values(data, offsets, (*kinds,), bytes(kinds.values()), found):
                each = zip(kinds, found, strict=True)
                self._found = {key: own for key, own in each if not (own[0] == _UNUSUAL).any()}

    @cached_property
    def _all(self) -> Features:
        return Features(self._frames)

    def has(self, key: bytes) -> Array:
        """Return which records have the key."""
        if key in self._found:
            return np.asarray(self._found[key][0] != _ABSENT)
        has = np.zeros(len(self._frames), bool)
        has[self._all.kinds(key)[0]] = True
        return has

    def integers(self, key: bytes, dtype: str, allowed: range) -> tuple[Array, Ints] | None:
        """Return what `values` does, but in `dtype`, which must hold the `allowed` numbers.

        None means that `values` must be asked: a record is unusual, or a number is not allowed.
        """
        if key not in self._found or not (native.count_varints and native.read_varints):
            return None
        lists = np.ascontiguousarray(self._frames.values), *self._found[key][1:]
        native.count_varints(*lists, offsets := np.empty(len(self._frames) + 1, np.int64))
        numbers = buffers.empty((int(offsets[-1]),), dtype)
        sound = native.read_varints(*lists, allowed.start, allowed.stop - 1, numbers)
        return (numbers, offsets) if sound else None

    def values(self, key: bytes) -> tuple[Ragged | Array, Ints]:
        """Return the key's values (byte strings, float32 or int64), and each record's offsets."""
        kind = self._kinds[key]
        if key in self._found:
            states, starts, ends = self._found[key]
            has = states == _ONE_VALUE
            starts, offsets = starts[has], offsets_of(has)
            content = spans.cut(self._frames.values, starts, ends[has])
            if kind == wire.BYTES_LIST:
                return content, offsets
            try:
                numbers = numbers_in(content, kind, starts)
                return numbers.values, numbers.offsets[offsets]
            except wire.WireError:
                pass
        return self._all.values(key, kind)
