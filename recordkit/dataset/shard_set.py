"""The shards of a split, as one table of records."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit import buffers, native
from recordkit.columns import Array, Batch, Ints, Ragged, concatenate, offsets_of, presence
from recordkit.dataset.fetch.ahead import Fetched, find_rows
from recordkit.dataset.fetch.gzip import WindowCache
from recordkit.dataset.fetch.mixed import fetcher_for
from recordkit.dataset.shard import Origin, Shard, check_unwritten
from recordkit.errors import BadRecordError, DamagedDatasetError
from recordkit.format import framing, spans
from recordkit.format.decode import SlotColumns, decode_others
from recordkit.format.layout import Layout, common_layout
from recordkit.permutation import inverse
from recordkit.schema import Schema

_PIECE_BYTES = 2_100_000
_MOST_MAPS = 64  # Held by one call of the kernel. Each may hold a descriptor.


class ShardSet:
    """Gathers any rows. What it returns shares no memory with the files."""

    def __init__(
        self,
        layouts: Sequence[Layout],
        shards: Sequence[Shard],
        schema: Schema,
        in_source_order: bool,
        recipe: tuple[Any, ...],
        grouped_by: str | None,
    ) -> None:
        """`layouts` has one for each shard. `recipe` is how it pickles."""
        self.in_source_order = in_source_order  # False too where that is not known.
        self.grouped_by = grouped_by  # The field that its conversion kept together.
        self.layouts, self.shards, self._recipe = tuple(layouts), tuple(shards), recipe
        self.layout = common_layout(schema, layouts)
        kinds = {layout.geometry: layout for layout in layouts}
        self._kinds = list(kinds.values())
        self._kind_of = np.array([[*kinds].index(layout.geometry) for layout in layouts])
        infos = [shard.info for shard in shards]
        self.starts = offsets_of(np.array([info.records for info in infos]))
        self.compressed = any(info.compression for info in infos)
        self.cached = any(shard.is_remote for shard in shards)
        self.mean_record_bytes = sum(info.raw_bytes for info in infos) // len(self)
        sizes = {info.record_bytes for info in infos}
        self._size = sizes.pop() if len(sizes) == 1 else None
        self.even = self._size is not None
        self._windows = WindowCache()
        self._by_shard = partial(_by_shard, self.shards, self.starts)
        self.fetcher = fetcher_for(self.shards, self.starts, self._by_shard)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    @property
    def origin(self) -> Origin:
        """That of the first shard."""
        return self.shards[0].origin

    def __len__(self) -> int:
        return int(self.starts[-1])

    def columns(
        self,
        rows: Ints,
        names: Sequence[str],
        check_crc: bool = True,
        as_float: Collection[str] = (),
        held: Sequence[Fetched] | None = None,
    ) -> Batch:
        """Return fields of the rows, with bits packed and images still encoded.

        Those in `as_float` come as float32 where that saves a pass. With `held`, no map or copy of
        a shard is read: rows come from there, or else are fetched by themselves.
        """
        how = names, check_crc, as_float, held
        if len(self._kinds) == 1 or not len(rows):
            return self._columns(self.layout, rows, *how)
        # Each layout is read in its own, fastest way.
        kinds = self._kind_of[self.starts.searchsorted(rows, "right") - 1]
        groups = {kind: np.flatnonzero(kinds == kind) for kind in np.unique(kinds).tolist()}
        parts = [
            self._columns(self._kinds[kind], rows[places], names, check_crc, (), held)
            for kind, places in groups.items()
        ]
        order = inverse(np.concatenate([*groups.values()]))
        return {key: concatenate([part[key] for part in parts])[order] for key in parts[0]}

    def _columns(
        self,
        layout: Layout,
        rows: Ints,
        names: Sequence[str],
        check_crc: bool,
        as_float: Collection[str],
        held: Sequence[Fetched] | None,
    ) -> Batch:
        slots = SlotColumns(layout, names, len(rows), as_float)
        if not slots.others and not self.compressed and (self._size or held is None):
            self._fill(rows, layout.frame_size, tuple(slots.columns.values()), check_crc, held)
            return slots.finish()
        places = np.argsort(rows)  # Read in file order, and restore the order asked for in copying.
        rows = rows[places]
        # Fixed records are gathered, checked and copied a piece at a time, while it is in the cache.
        in_pieces = layout.fixed and held is None
        step = max(1, _PIECE_BYTES // self.mean_record_bytes if in_pieces else len(rows))
        others = []
        for start in range(0, max(1, len(rows)), step):
            piece = slice(start, start + step)
            frames = self._checked(rows[piece], check_crc, held)
            slots.fill(frames, places[piece])
            try:
                others.append(decode_others(layout, frames, slots.others))
            except BadRecordError as error:
                raise self.damage(rows[piece][error.index], f"it {error.reason}") from None
        batch, order = slots.finish(), inverse(places)
        batch |= {name: concatenate([part[name] for part in others])[order] for name in others[0]}
        return {key: batch[key] for name in names for key in (name, presence(name)) if key in batch}

    def sizes(self, rows: Ints, held: Sequence[Fetched] | None = None) -> Ints:
        """Return the bytes that each row's frame takes."""
        sizes = np.zeros(len(rows), np.int64)
        for fetched, at, places in find_rows(rows, held or (), None):
            sizes[places] = fetched.frames.offsets[at + 1] - fetched.frames.offsets[at]
        left = np.flatnonzero(sizes == 0)
        left = left[np.argsort(rows[left])]
        if held is not None and len(left):
            starts, ends = self.fetcher.bounds(rows[left])
            sizes[left] = ends - starts
            return sizes
        for shard, part, records in self._by_shard(rows[left]):
            if shard.info.compression:
                sizes[left[part]] = self._windows.sizes(shard, records)
            else:
                starts, ends = shard.bounds(records)
                sizes[left[part]] = ends - starts
        return sizes

    def scan(self) -> None:
        """Read every shard through, and raise at the first damage."""
        for shard in self.shards:
            for _ in shard.stream():
                pass

    def damage(self, row: int, reason: str) -> DamagedDatasetError:
        """Return an error that names the shard which holds a row, and the record in it."""
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.shards[number].damage(reason, int(row - self.starts[number]))

    def place(self, row: int) -> str:
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return f"record {row - self.starts[number]} of {self.shards[number].path}"

    def _fill(
        self,
        rows: Ints,
        size: int,
        columns: tuple[native.Column, ...],
        check_crc: bool,
        held: Sequence[Fetched] | None,
    ) -> None:
        """Fill the columns from uncompressed frames of one size, straight from where they are."""

        def gather(
            files: tuple[Array, ...], owners: Ints, at: Ints, places: Ints, check: bool
        ) -> None:
            bad = native.gather(files, size, owners, at, places, columns, check)
            if bad >= 0:
                frame = files[owners[bad]].reshape(-1, size)[at[bad]][None]
                fault = framing.first_damage(spans.from_matrix(frame.copy()))
                reason = fault[1] if fault else "it changed while it was being read"
                raise self.damage(rows[places[bad]], reason)

        if held is not None:
            for fetched, at, places in find_rows(rows, held, self.fetcher.fetch):
                check = check_crc and not fetched.checked
                gather((fetched.frames.values,), np.zeros_like(at), at, places, check)
            return
        numbers = self.starts.searchsorted(rows, "right") - 1
        for group, owners, places in _shard_groups(numbers):
            shards = [self.shards[number] for number in group.tolist()]
            files = tuple([shard.content() for shard in shards])
            gather(files, owners, rows[places] - self.starts[group][owners], places, check_crc)
            check_unwritten(shards)

    def _checked(self, rows: Ints, check_crc: bool, held: Sequence[Fetched] | None) -> Ragged:
        if not len(rows) or (self._size and not self.compressed):
            block = buffers.empty((len(rows), size := self._size or framing.OVERHEAD))
            self._fill(rows, size, ((0, size, False, block),), check_crc, held)
            return spans.from_matrix(block)
        if held is not None:
            return self._held_frames(rows, check_crc, held)
        parts = [
            self._windows.frames(shard, at)
            if shard.info.compression
            else shard.frames(at, check_crc)
            for shard, _, at in self._by_shard(rows)
        ]
        frames: Ragged = concatenate(parts)
        return frames

    def _held_frames(self, rows: Ints, check_crc: bool, held: Sequence[Fetched]) -> Ragged:
        parts, found = [], list(find_rows(rows, held, self.fetcher.fetch))
        for fetched, at, places in found:
            parts.append(frames := spans.take(fetched.frames, at))
            if check_crc and not fetched.checked:
                private = frames if frames.values.flags.writeable else frames.copy()
                if fault := framing.first_damage(private):
                    raise self.damage(rows[places[fault[0]]], fault[1])
        if len(parts) == 1:
            return parts[0]
        return spans.take(concatenate(parts), inverse(np.concatenate([each[2] for each in found])))


def united(stores: Sequence[ShardSet]) -> ShardSet:
    """Return stores of one schema, end to end."""
    if len(stores) == 1:
        return stores[0]
    layouts = [layout for store in stores for layout in store.layouts]
    shards = [shard for store in stores for shard in store.shards]
    in_order = any(store.in_source_order for store in stores)
    schema, grouped_by = stores[0].layout.schema, stores[0].grouped_by
    return ShardSet(layouts, shards, schema, in_order, (united, (stores,)), grouped_by)


def _by_shard(
    shards: Sequence[Shard], starts: Ints, rows: Ints
) -> Iterator[tuple[Shard, slice, Ints]]:
    """Yield each shard that holds some ascending rows, which they are, and their numbers in it."""
    first, last = (
        starts.searchsorted([rows[0], rows[-1]], "right").tolist() if len(rows) else (0, 0)
    )
    cuts = [0, *rows.searchsorted(starts[first:last]).tolist(), len(rows)]
    for number, (start, stop) in enumerate(pairwise(cuts), first - 1):
        if start < stop:
            yield shards[number], slice(start, stop), rows[start:stop] - starts[number]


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
