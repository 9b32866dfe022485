"""The shards of a split, as one table of records."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, concatenate, presence
from recordkit.dataset.agreement.as_stored import common_schema
from recordkit.dataset.fetch.disk import DiskFetcher
from recordkit.dataset.fetch.fetcher import Fetcher
from recordkit.dataset.fetch.gzip import GzipFetcher
from recordkit.dataset.fetch.mapped import MappedFetcher
from recordkit.dataset.fetch.mixed import joined
from recordkit.dataset.fetch.shard_list import ShardList
from recordkit.dataset.fetch.url import UrlFetcher
from recordkit.dataset.shard import Origin, Shard
from recordkit.errors import BadRecordError, DamagedDatasetError
from recordkit.format.decode import SlotColumns, decode_others
from recordkit.format.layout import Layout, common_layout
from recordkit.permutation import inverse
from recordkit.schema import Schema, compressed_names
from recordkit.stages import count_bytes, stage

_FEW_LABELS = 4  # To decode so few takes too little time to be worth a clock.
_PIECE_BYTES = 2_100_000


class ShardSet:
    """Gathers any rows. What it returns shares no memory with the files.

    `fetcher` reads from whole shards: their maps, or copies in the cache. `range_fetcher` reads just
    the wanted records, which suits a few rows at a URL, and shards that are not in memory.
    """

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
        self._kinds, self._kind_of = _kinds(self.layout, layouts)
        self._list = ShardList(shards)
        self.starts, self.even = self._list.starts, self._list.frame_size is not None
        self.compressed = any(shard.info.compression for shard in shards)
        self.cached = any(shard.is_remote for shard in shards)
        self.mean_record_bytes = sum(shard.info.raw_bytes for shard in shards) // len(self)
        # What a record takes in memory once it is read. Work is cut into pieces by this.
        self.mean_read_bytes = self.mean_record_bytes + max(k.inflated_bytes for k in self._kinds)
        # Whether one parser of the schema reads every shard.
        self.stored_alike = all(
            {*compressed_names(k.schema)} == {*compressed_names(schema)} for k in self._kinds
        )
        self.fetcher, self.range_fetcher = fetchers_for(self._list)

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
        fetcher: Fetcher | None = None,
    ) -> Batch:
        """Return fields of the rows, with bits packed and images still encoded.

        Those in `as_float` come as float32 where that saves a pass.
        """
        fetcher = fetcher or self.fetcher
        if len(self._kinds) == 1 or not len(rows):
            return self._columns(self._kinds[0], rows, names, check_crc, as_float, fetcher)
        # Each layout is read in its own, fastest way.
        kinds = self._kind_of[self._list.numbers(rows)]
        groups = {kind: np.flatnonzero(kinds == kind) for kind in np.unique(kinds).tolist()}
        parts = [
            self._columns(self._kinds[kind], rows[places], names, check_crc, (), fetcher)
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
        fetcher: Fetcher,
    ) -> Batch:
        slots = SlotColumns(layout, names, len(rows), as_float)
        if not layout.fixed:
            count_bytes(len((frames := fetcher.frames(rows, check_crc)).values))
            return self._walked(layout, frames, rows, names)
        count_bytes(len(rows) * layout.frame_size)
        if not slots.others:
            fetcher.fill(rows, layout.frame_size, tuple(slots.columns.values()), check_crc)
            if layout.coded_values <= _FEW_LABELS:
                return slots.finish()
            with stage("decode"):
                return slots.finish()
        places = np.argsort(rows)  # Read in file order, and restore the order asked for in copying.
        rows = rows[places]
        # Fixed records are gathered, checked and copied a piece at a time, while it is in the cache.
        step = max(1, len(rows) if fetcher.has_latency else _PIECE_BYTES // self.mean_record_bytes)
        others = []
        for start in range(0, max(1, len(rows)), step):
            piece = slice(start, start + step)
            frames = fetcher.frames(rows[piece], check_crc)
            slots.fill(frames, places[piece])
            others.append(self._walked(layout, frames, rows[piece], slots.others))
        batch, order = slots.finish(), inverse(places)
        batch |= {name: concatenate([part[name] for part in others])[order] for name in others[0]}
        return {key: batch[key] for name in names for key in (name, presence(name)) if key in batch}

    def _walked(self, layout: Layout, frames: Ragged, rows: Ints, names: Sequence[str]) -> Batch:
        try:
            with stage("decode"):
                return decode_others(layout, frames, names)
        except BadRecordError as error:
            raise self.damage(rows[error.index], f"it {error.reason}") from None

    def scan(self) -> None:
        """Read every shard through, and raise at the first damage."""
        for shard in self.shards:
            for _ in shard.stream():
                pass

    def damage(self, row: int, reason: str) -> DamagedDatasetError:
        """Return an error that names the shard which holds a row, and the record in it."""
        return self._list.damage(row, reason)

    def place(self, row: int) -> str:
        shard, record = self._list.locate(row)
        return f"record {record} of {shard.path}"


def united(stores: Sequence[ShardSet]) -> ShardSet:
    """Return stores of one schema, end to end."""
    if len(stores) == 1:
        return stores[0]
    layouts = [layout for store in stores for layout in store.layouts]
    shards = [shard for store in stores for shard in store.shards]
    in_order = any(store.in_source_order for store in stores)
    schema = common_schema([store.layout.schema for store in stores], read_apart=True)
    grouped_by = next((store.grouped_by for store in stores if store.grouped_by), None)
    return ShardSet(layouts, shards, schema, in_order, (united, (stores,)), grouped_by)


def _kinds(common: Layout, layouts: Sequence[Layout]) -> tuple[list[Layout], Ints]:
    """Return the layouts to read with, and the number of each shard's among them.

    A shard's own layout names only the classes of its time. So it is used just to find values at
    fixed places, and records that are walked through are checked against the schema of them all.
    """
    kinds = {layout.geometry: layout for layout in layouts}
    kinds |= {key: _with_all_classes(common, own) for key, own in kinds.items() if not own.fixed}
    if common.geometry in kinds:
        kinds[common.geometry] = common
    numbers = {geometry: number for number, geometry in enumerate(kinds)}
    return [*kinds.values()], np.array([numbers[layout.geometry] for layout in layouts])


def _with_all_classes(common: Layout, own: Layout) -> Layout:
    """Return a layout with the classes of all the shards, whose fields are stored as in one."""
    if own.geometry == common.geometry:
        return common
    fields = {n: replace(f, classes=common.schema[n].classes) for n, f in own.schema.items()}
    return Layout(Schema(fields), False)


def fetchers_for(shards: ShardList) -> tuple[Fetcher, Fetcher]:
    """Return the fetcher that reads whole shards, and the one that reads ranges where it can."""
    mapped, gzip = MappedFetcher(shards), GzipFetcher(shards)
    disk, url = DiskFetcher(shards), UrlFetcher(shards)
    whole = [gzip if s.info.compression else mapped for s in shards.shards]
    ranges = [gzip if s.info.compression else url if s.is_remote else disk for s in shards.shards]
    return joined(whole), joined(ranges)
