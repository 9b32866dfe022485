"""The plan: which rows of the source go to which shard. It depends only on content and options."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array, Ints, offsets_of, presence
from recordkit.dataset.split_names import DEFAULT_SHARES, is_test, words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout
from recordkit.format.manifest import check_split_name
from recordkit.parallel.runner import Call, Runner, Tick
from recordkit.permutation import Stretch, shuffled
from recordkit.sources.source import Source
from recordkit.write.options import Options
from recordkit.write.splits import (
    Shares,
    assign_grouped,
    assign_stratified,
    parse_split,
    split_sizes,
)

SHARD_BYTES = 128_000_000
SMALLEST_SHARD_BYTES = 4_000_000
SHARDS_OF_A_SMALL_SPLIT = 8
MAX_SHARDS = 1_000_000


@dataclass(frozen=True)
class Pool:
    """Rows of the source that are ordered together, and then cut into splits.

    Its members are numbered from 0 in the source's order. They are visited in the order `listed`,
    or else in that of the permutation with `key`, or else as they come.
    """

    ranges: tuple[range, ...]
    key: tuple[int | str, ...] | None = None
    listed: Ints | None = None

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def members(self, places: range) -> Stretch | Ints:
        """Return the members that are visited at these places."""
        if self.listed is None:
            return Stretch(len(self), self.key, places)
        return self.listed[places.start : places.stop]


def source_rows(ranges: tuple[range, ...], members: Ints) -> Ints:
    """Return the source's row for each member of a pool."""
    starts = offsets_of(np.array([len(part) for part in ranges]))
    shifts = np.array([part.start for part in ranges]) - starts[:-1]
    rows: Ints = members + shifts[np.searchsorted(starts, members, "right") - 1]
    return rows


@dataclass(frozen=True)
class ShardSpec:
    split: str
    number: int
    pool: int
    places: range

    @property
    def key(self) -> str:
        """The shard's name while it is staged."""
        return f"{self.split}-{self.number:05d}"


@dataclass(frozen=True)
class Plan:
    """All that tasks are made from. Past this point, nothing else holds the source."""

    source: Source
    options: Options
    layout: Layout
    pools: tuple[Pool, ...]
    shards: tuple[ShardSpec, ...]
    record_bytes: int  # Exact for the fixed layout; otherwise the mean of a sample.
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return sum(map(len, self.pools))


Divide: TypeAlias = Callable[..., tuple[Pool, dict[str, int]]]


def make_plan(
    source: Source, options: Options, runner: Runner, divide: Divide | None = None
) -> Plan:
    """Decide the splits, the order and the shards. An append has its own way to `divide` records."""
    if not len(source):
        raise InputError("The source has no records.")
    traits, layout = source._traits, source._layout()
    own = {check_split_name(n): rows[: options.limit] for n, rows in traits.splits.items() if rows}
    whole = own or {"": range(len(source))[: options.limit]}
    shares = options.split
    if shares is None and (traits.default_split or not own):
        several = len(next(iter(whole.values()))) > 1
        shares = parse_split(traits.default_split or DEFAULT_SHARES if several else "train=1")
    if shares is None and (options.stratify or options.group_by):
        raise OptionError(
            f"The source has its own splits ({', '.join(own)}), so there is nothing to stratify "
            "or group. Pass --split to divide it anew."
        )
    record_bytes = layout.frame_size if layout.fixed else _sample_size(source, layout, whole)

    kept, warnings = (
        dict(whole),
        [f"No record of {n!r} is left." for n in traits.origins if n not in own],
    )
    parts: list[tuple[Pool, dict[str, int]]] = []
    if shares is not None:
        tests = {name: rows for name, rows in own.items() if is_test(name)}
        kept = {} if len(tests) == len(own) or any(map(is_test, shares)) else tests
        warnings += _mixed([name for name in own if name not in kept], shares)
        if not own and not options.split and traits.named_for not in ("", "train"):
            warnings.append(
                f"The source is named for {traits.named_for}, and is divided into train and eval. "
                f"To keep it whole, pass --split {traits.named_for}=1."
            )
        ranges = tuple(rows for name, rows in whole.items() if name not in kept)
        parts.append((divide or _divide)(source, ranges, shares, options, record_bytes, runner))
    for name, rows in kept.items():
        key = ("write", options.seed, name) if options.shuffle else None
        parts.append((Pool((rows,), key), {name: len(rows)}))

    divided = [name for name in own if name not in kept]
    notes = _origins(traits.origins, divided, [*parts[0][1]] if shares else [], kept)
    largest = max(size for _, sizes in parts for size in sizes.values())
    shards = []
    for pool, (_, sizes) in enumerate(parts):
        start = 0
        for name, size in sizes.items():
            count = _shard_count(size, largest, record_bytes, options)
            edges = pairwise(start + size * i // count for i in range(count + 1))
            shards += [ShardSpec(name, n, pool, range(*ends)) for n, ends in enumerate(edges)]
            start += size
    if options.shards and options.shards > largest:
        warnings.append(f"No shard may be empty, so there are {largest:,}, not {options.shards:,}.")
    pools = tuple(pool for pool, _ in parts)
    return Plan(source, options, layout, pools, tuple(shards), record_bytes, tuple(warnings), notes)


def _mixed(divided: list[str], shares: Shares) -> list[str]:
    """Warn where `--split` lets records that were held out into another split."""
    held = [name for name in divided if set(words_in(name)) - {"train"}]
    if not held or len(divided) < 2:
        return []
    cause = "names test" if any(map(is_test, held)) else "divides all but a test split"
    return [f"--split {cause}, so the source's own {' and '.join(held)} is mixed with the rest."]


def _origins(
    origins: Mapping[str, str], divided: list[str], shares: list[str], kept: Iterable[str]
) -> tuple[str, ...]:
    """Say where each split came from."""
    places = {name: origins.get(name, f"the source's own {name}") for name in (*divided, *kept)}
    pooled = " and ".join(places[name] for name in divided) or "all the records"
    found = [f"{', '.join(shares)} from {pooled}"] if shares else []
    found += [f"{name} from {places[name]}" for name in kept]
    return (f"Splits: {'; '.join(found)}.",)


def _divide(
    source: Source,
    ranges: tuple[range, ...],
    shares: Shares,
    options: Options,
    record_bytes: int,
    runner: Runner,
) -> tuple[Pool, dict[str, int]]:
    seed = options.seed if options.shuffle else None
    pool = Pool(ranges, None if seed is None else ("write", seed))
    sizes = split_sizes(shares, len(pool))
    name = options.group_by or options.stratify or source._traits.default_stratify
    if name is None or (source.schema[name] and len(sizes) == 1):
        return pool, sizes
    assign = assign_grouped if options.group_by else assign_stratified
    values, has = field_values(source, pool, name, record_bytes, runner)
    codes = np.where(has, np.unique(values, return_inverse=True)[1], -1)  # Missing is a value too.
    return listed_pool(ranges, assign(codes, list(sizes.values()), seed), list(sizes), seed)


def listed_pool(
    ranges: tuple[range, ...], owners: Ints, splits: list[str], seed: int | None
) -> tuple[Pool, dict[str, int]]:
    """Return a pool and its sizes, given each member's place among the splits."""
    visit = np.arange(len(owners)) if seed is None else shuffled(len(owners), "write", seed)
    listed = visit[np.argsort(owners[visit], kind="stable")]
    sizes = zip(splits, np.bincount(owners).tolist(), strict=False)
    return Pool(ranges, None, listed), {name: size for name, size in sizes if size}


def _read_field(
    tick: Tick, source: Source, name: str, ranges: tuple[range, ...], members: range
) -> tuple[Array, Array]:
    """Return one field of some members of a pool, and which of them have it."""
    rows = source_rows(ranges, np.arange(members.start, members.stop))
    batch = source._values(name, rows)
    present = batch[presence(name)] if source.schema[name].optional else np.ones(len(rows), bool)
    tick(len(rows))
    return np.array(batch[name]).reshape(-1), present


def field_values(
    source: Source, pool: Pool, name: str, record_bytes: int, runner: Runner
) -> tuple[Array, Array]:
    """Return one field of all the members, and which of them have it."""
    field = source.schema[name]
    if field.shape not in ((), (1,)):
        raise OptionError(f"Cannot stratify or group by {name!r}: {field} is not a single value.")
    step, members = max(1, 32_000_000 // record_bytes), range(len(pool))
    parts = (members[at : at + step] for at in members[::step])
    tasks = (Call(len(part), _read_field, source, name, pool.ranges, part) for part in parts)
    values, present = zip(*runner.run("grouping", tasks, len(pool)), strict=True)
    return np.concatenate(values), np.concatenate(present)


def _sample_size(source: Source, layout: Layout, parts: dict[str, range]) -> int:
    if source._traits.record_bytes:
        return source._traits.record_bytes
    ranges = tuple(parts.values())
    members = np.unique(np.linspace(0, sum(map(len, ranges)) - 1, 32).astype(np.int64))
    sizes = []
    for row in source_rows(ranges, members):
        try:
            sizes.append(len(source._frames(layout, np.array([row]))[0].values))
        except InputError:
            continue  # The task that meets the record reports it, or skips it.
    return sum(sizes) // len(sizes) if sizes else 1024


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
