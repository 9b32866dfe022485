"""What every fetcher does. Order, repeats and checksums are dealt with here, once for all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Ints, Ragged, concatenate
from recordkit.dataset.fetch.loaded import Limits, Loaded
from recordkit.dataset.fetch.shard_list import ShardList
from recordkit.errors import DamagedDatasetError
from recordkit.format import framing, spans
from recordkit.permutation import inverse
from recordkit.stages import stage


class Found(NamedTuple):
    """Frame `picks[i]` of `frames` is that of the row at `places[i]` among those asked for.

    With no `picks`, each frame is wanted once, in turn, and nobody else holds the frames.
    """

    frames: Ragged
    picks: Ints | None
    places: Ints
    checked: bool  # Whether their CRCs have been.

    def copied(self) -> Ragged:
        """Return the wanted frames, in memory that nobody else holds."""
        return self.frames if self.picks is None else spans.take(self.frames, self.picks)


class Fetcher(ABC):
    """Gives the frames of any rows, in any order and with repeats, on any thread.

    What it returns shares no memory with the files or with another result. Damage is named by its
    shard and record. A new kind defines `find` and `_sizes`.
    """

    has_latency = False  # Whether one call for many rows costs far less than several calls.
    may_be_cold = True  # False while the shards are known to be in memory.

    def __init__(self, shards: ShardList) -> None:
        self.shards = shards

    @abstractmethod
    def find(self, rows: Ints) -> Iterator[Found]:
        """Yield the frames of one or more rows, in parts that have each place once."""

    @abstractmethod
    def _sizes(self, rows: Ints) -> Ints:
        """Return the sizes of the frames of one or more ascending, distinct rows."""

    def _load(self, rows: Ints, limits: Limits) -> list[Loaded]:
        """Load one or more ascending, distinct rows."""
        rows = rows[limits.fitting(self._sizes(rows))]
        return [Loaded(rows, self.frames(rows), True)]

    def sizes(self, rows: Ints) -> Ints:
        """Return the bytes that each row's frame takes, before compression."""
        if self.shards.frame_size or not len(rows):
            return np.full(len(rows), self.shards.frame_size or 0)
        distinct, repeats = without_repeats(rows)
        return self._sizes(distinct) if repeats is None else self._sizes(distinct)[repeats]

    def frames(self, rows: Ints, check_crc: bool = True) -> Ragged:
        """Return the frame of each row."""
        if self.shards.frame_size or not len(rows):
            block = buffers.empty((len(rows), size := self.shards.frame_size or framing.OVERHEAD))
            self.fill(rows, size, ((0, size, False, block),), check_crc)
            return spans.from_matrix(block)
        parts, places = [], []
        for found in self.find(rows):
            frames = found.copied()
            if check_crc and not found.checked:
                frames = frames if frames.values.flags.writeable else frames.copy()
                with stage("check"):
                    fault = framing.first_damage(frames)
                if fault:
                    raise self.shards.damage(rows[found.places[fault[0]]], fault[1])
            parts.append(frames)
            places.append(found.places)
        joined: Ragged = concatenate(parts)
        order = concatenate(places)
        return joined if _ascends(order) else spans.take(joined, inverse(order))

    def fill(
        self, rows: Ints, size: int, columns: tuple[native.Column, ...], check_crc: bool
    ) -> None:
        """Copy values from the frame of each row, which has `size` bytes, to the columns."""
        for found in self.find(rows) if len(rows) else ():
            frames, picks, places, checked = found
            if picks is None or not self.shards.frame_size:  # Other sizes may lie between.
                frames, picks = found.copied(), np.arange(len(places))
            files, owners = (frames.values,), np.zeros_like(picks)
            check = check_crc and not checked
            if (bad := native.gather(files, size, owners, picks, places, columns, check)) >= 0:
                raise self._damage(rows[places[bad]], frames[int(picks[bad])])

    def load(self, rows: Ints, limits: Limits) -> list[Loaded]:
        """Read rows into memory, each once, for an `AheadFetcher` to give out later."""
        if not _ascends(rows):
            rows = np.sort(rows, kind="stable")  # They tend to come in a few ascending runs.
            rows = rows[np.diff(rows, prepend=-1) > 0]
        return self._load(rows, limits) if len(rows) else []

    def _damage(self, row: int, frame: Array) -> DamagedDatasetError:
        """Return the error for a frame that the kernel refused."""
        fault = framing.first_damage(spans.from_matrix(frame[None].copy()))
        return self.shards.damage(row, fault[1] if fault else "it changed while it was being read")


class RangeFetcher(Fetcher):
    """Reads the ranges of the wanted records, and neither maps nor copies the rest of a shard."""

    has_latency = True

    @abstractmethod
    def _read(self, rows: Ints, limits: Limits) -> Loaded:
        """Read one or more ascending, distinct rows."""

    def _load(self, rows: Ints, limits: Limits) -> list[Loaded]:
        return [self._read(rows, limits)]

    def find(self, rows: Ints) -> Iterator[Found]:
        distinct, repeats = without_repeats(rows)
        loaded = self._read(distinct, Limits())
        yield Found(loaded.frames, repeats, np.arange(len(rows)), loaded.checked)


def without_repeats(rows: Ints) -> tuple[Ints, Ints | None]:
    """Return the distinct rows in ascending order. If that differs, also where each row went."""
    return (rows, None) if _ascends(rows) else np.unique(rows, return_inverse=True)


def _ascends(numbers: Ints) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all())
