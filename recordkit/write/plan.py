"""The plan: which rows of the source go to which shard. It depends only on content and options."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit.columns import Ints, Ragged
from recordkit.dataset.dataset import Dataset
from recordkit.errors import InputError, OptionError
from recordkit.format.encode import encode
from recordkit.format.layout import Layout
from recordkit.format.manifest import DIGEST, GIVEN_GROUPS, GIVEN_SPLITS, Manifest
from recordkit.parallel.runner import Runner
from recordkit.schema import uncompressed
from recordkit.sources.source import Source, layout_of
from recordkit.write.check_roles import check_followers
from recordkit.write.digest import Digest
from recordkit.write.divide import Divider, Division, Pool, own_splits, source_rows
from recordkit.write.options import Options
from recordkit.write.packing.packed_fields import packed_lengths

SHARD_BYTES = 128_000_000
SMALLEST_SHARD_BYTES = 4_000_000
SHARDS_OF_A_SMALL_SPLIT = 8
MAX_SHARDS = 1_000_000
MAPPED = "mapped"  # Among the options of a version that a function made.


@dataclass(frozen=True)
class ShardSpec:
    split: str
    number: int
    pool: int
    places: range


@dataclass(frozen=True)
class Plan:
    """All that tasks are made from. Past this point, nothing else holds the source."""

    source: Source
    options: Options
    layout: Layout
    division: Division
    shards: tuple[ShardSpec, ...]
    record_bytes: int  # Exact for the fixed layout; otherwise a sample's mean, inflated.
    warnings: tuple[str, ...]  # About the options. Those about the input are the division's.
    mapped: tuple[str, ...] | None = None  # After `map`, the fields that are as the input had them.
    padding: float | None = None  # After `pack`, its share of the records.

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.division.pools

    def __len__(self) -> int:
        return sum(map(len, self.pools))

    def recorded_options(self, digest: Digest | None) -> dict[str, Any]:
        """Return what the manifest says of how the records were written."""
        given: dict[str, Any] = (
            {GIVEN_SPLITS: [*self.division.given]} if self.division.given else {}
        )
        if self.division.grouped_by != self.options.group_by:
            given |= {GIVEN_GROUPS: self.division.grouped_by}
        if self.mapped is not None:
            given |= {MAPPED: {"unchanged": [*self.mapped]}}
        return self.options.to_json() | given | ({DIGEST: digest.to_json()} if digest else {})


def unchanged_fields(manifest: Manifest) -> dict[str, str]:
    """Return the fields that a dataset has just as its inputs had them, for `picked`."""
    mapped = [
        {*each[MAPPED]["unchanged"]} for each in manifest.options_by_version if MAPPED in each
    ]
    if packed_lengths(manifest.layout.schema):
        return {}
    return {name: name for name in manifest.layout.schema if all(name in each for each in mapped)}


def make_plan(
    source: Source, options: Options, runner: Runner, earlier: Dataset | None = None
) -> Plan:
    """Decide the splits, the order and the shards. `earlier` is the dataset that they are added to."""
    record_bytes = record_size(source, options)
    division = Divider(source, options, runner, record_bytes, earlier).divide()
    return _cut(source, options, division, record_bytes)


def settled_plan(source: Source, options: Options, origin: Division) -> Plan:
    """Plan for records that were made, split by split, from those that `origin` divided."""
    record_bytes = record_size(source, replace(options, limit=None))
    return _cut(source, options, settled_division(source, options, origin), record_bytes)


def settled_division(source: Source, options: Options, origin: Division) -> Division:
    pools = tuple(
        Pool((rows,), {name: len(rows)}, ("write", options.seed, name) if options.shuffle else None)
        for name, rows in own_splits(source, None).items()
    )
    return replace(origin, pools=pools)


def record_size(source: Source, options: Options) -> int:
    if not len(source):
        raise InputError("The source has no records.")
    check_followers(source.schema)
    layout = layout_of(source)
    return layout.frame_size if layout.fixed else _sample_size(source, layout, options)


def _cut(source: Source, options: Options, division: Division, record_bytes: int) -> Plan:
    largest = max(size for pool in division.pools for size in pool.sizes.values())
    shards = tuple(_shards(division.pools, largest, record_bytes, options))
    warnings: tuple[str, ...] = ()
    if options.shards and options.shards > largest:
        warnings += (f"No shard may be empty, so there are {largest:,}, not {options.shards:,}.",)
    return Plan(source, options, layout_of(source), division, shards, record_bytes, warnings)


def _shards(
    pools: Sequence[Pool], largest: int, record_bytes: int, options: Options
) -> Iterator[ShardSpec]:
    taken = Counter[str]()  # A given split may also get pooled records, which join their groups.
    for number, pool in enumerate(pools):
        start = 0
        for name, size in pool.sizes.items():
            count = _shard_count(size, largest, record_bytes, options)
            edges = pairwise(start + size * i // count for i in range(count + 1))
            for n, ends in enumerate(edges, taken[name]):
                yield ShardSpec(name, n, number, range(*ends))
            start, taken[name] = start + size, taken[name] + count


def _sample_size(source: Source, layout: Layout, options: Options) -> int:
    """Shards and chunks are planned by the size before any field is compressed."""
    if source._traits.record_bytes and not layout.inflated_bytes:
        return source._traits.record_bytes
    plain = Layout(uncompressed(layout.schema), False)

    def frame(row: Ints) -> Ragged:
        if layout.inflated_bytes:
            return encode(plain, source.take(row))
        return source._frames(layout, row)[0]

    ranges = [*own_splits(source, options.limit).values()] or [range(len(source))[: options.limit]]
    members = np.unique(np.linspace(0, sum(map(len, ranges)) - 1, 32).astype(np.int64))
    sizes = []
    for row in source_rows(ranges, members):
        try:
            sizes.append(len(frame(np.array([row])).values))
        except InputError:
            continue  # The task that meets the record reports it, or skips it.
    return sum(sizes) // len(sizes) if sizes else 1024 + layout.inflated_bytes


def _shard_count(size: int, largest: int, record_bytes: int, options: Options) -> int:
    total = largest * record_bytes
    if options.shards:
        count = options.shards
    elif options.shard_size:
        count = -(-largest // max(1, options.shard_size // record_bytes))
    else:
        several = min(SHARDS_OF_A_SMALL_SPLIT, total // SMALLEST_SHARD_BYTES)
        count = max(-(-total // SHARD_BYTES), several)
    count = min(count, largest)
    if count > MAX_SHARDS:
        raise OptionError(f"{count:,} shards are too many: the limit is {MAX_SHARDS:,}.")
    if options.shard_size:
        return -(-size // max(1, options.shard_size // record_bytes))
    count = (2 * size * count + largest) // (2 * largest)
    if not options.shards:
        count = min(count, size * record_bytes // SMALLEST_SHARD_BYTES)
    return max(1, min(count, size))
