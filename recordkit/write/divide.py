"""Which split each record goes to, in a first conversion and in an append alike.

A test record stays in test, a group stays in its split, and no old record moves.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Array, Ints, offsets_of, presence
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.sampling import codes_of
from recordkit.dataset.split_names import DEFAULT_SHARES, is_test, spelled_as_in, words_in
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import DIGEST, check_split_name
from recordkit.parallel.runner import Call, Runner, Tick
from recordkit.permutation import Stretch, shuffled, uniform
from recordkit.schema import Field
from recordkit.sources.source import IDENTITY, Source
from recordkit.sources.traits import Traits
from recordkit.write.options import Options
from recordkit.write.split_rules import Keys, by_hash, by_time, by_value
from recordkit.write.splits import (
    Shares,
    assign_grouped,
    assign_stratified,
    assign_to_homes,
    parse_split,
    sizes_by_chance,
    split_sizes,
    stable_order,
)

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill a circle as evenly as any can.
_ENOUGH = 20  # With this many of each class in each split, rounding favours none by over 5%.


@dataclass(frozen=True)
class Pool:
    """Rows of the source that are ordered together, and then cut into splits.

    Its members are numbered from 0 in the source's order. They are visited in the order `listed`,
    or else in that of the permutation with `key`, or else as they come.
    """

    ranges: tuple[range, ...]
    sizes: Mapping[str, int]  # Of the splits, in the order of the visits.
    key: tuple[int | str, ...] | None = None
    listed: Ints | None = None

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def members(self, places: range) -> Stretch | Ints:
        """Return the members that are visited at these places."""
        if self.listed is None:
            return Stretch(len(self), self.key, places)
        return self.listed[places.start : places.stop]


def source_rows(ranges: Sequence[range], members: Ints) -> Ints:
    """Return the source's row for each member of a pool."""
    starts = offsets_of(np.array([len(part) for part in ranges]))
    shifts = np.array([part.start for part in ranges]) - starts[:-1]
    rows: Ints = members + shifts[np.searchsorted(starts, members, "right") - 1]
    return rows


@dataclass(frozen=True)
class Division:
    pools: tuple[Pool, ...]
    given: tuple[str, ...]  # The splits that are the source's own.
    grouped_by: str | None  # The field whose groups are whole, by an option or as they came.
    takes_turns: bool  # The classes were dealt from another start than in a first conversion.
    warnings: tuple[str, ...]
    note: str


@dataclass
class Divider:
    source: Source
    options: Options
    runner: Runner
    record_bytes: int
    earlier: Dataset | None  # The dataset that the records are added to.
    _takes_turns: bool = False

    def divide(self) -> Division:
        traits, options = self.source._traits, self.options
        own = own_splits(self.source, options.limit)
        whole = own or {"": range(len(self.source))[: options.limit]}
        shares = self._shares(own, len(next(iter(whole.values()))))
        kept = {} if options.rule[0] == "value" else self._kept(own, shares)
        divided = [name for name in whole if name not in kept]
        ranges, pools = [whole[name] for name in divided], list[Pool]()
        if options.split_by:
            pools += [self._by_rule(ranges, shares, own)] if divided else []
        elif divided:
            pools.append(self._divided(ranges, shares, kept))
        doubts = self._doubts_of_rule(shares, pools)
        if not divided:
            self._homes(kept, ())
        places = {n: traits.origins.get(n, f"the source's own {n}") for n in own}
        pooled = " and ".join(places[name] for name in divided if name) or "all the records"
        pooled += f", by {options.split_by}" if options.split_by else ""
        found = [f"{', '.join(pool.sizes)} from {pooled}" for pool in pools]
        found += [f"{name} from {places[name]}" for name in kept]
        for name, rows in kept.items():
            key = ("write", options.seed, name) if options.shuffle else None
            pools.append(Pool((rows,), {name: len(rows)}, key))
        warnings = [f"No record of {n!r} is left." for n in traits.origins if n not in own]
        warnings += [*self._leaks(traits, divided, shares), *doubts] if shares else []
        if traits.repeats and options.stratify and len(shares) > 1:
            warnings.append(
                "The view repeats records, and --stratify may put the copies of one in two splits. "
                "Leave it out, and they stay together."
            )
        parts_groups = not options.group_by and any(len(pool.sizes) > 1 for pool in pools)
        if traits.grouped_by and parts_groups and traits.grouped_by != options.rule[1]:
            warnings.append(
                f"The source was divided with --group-by {traits.grouped_by}, and these splits part "
                "its groups. To keep them together, pass that again."
            )
        grouped_by = options.group_by or (None if divided else traits.grouped_by)
        note = f"Splits: {'; '.join(found)}."
        return Division(
            tuple(pools), tuple(kept), grouped_by, self._takes_turns, tuple(warnings), note
        )

    def _shares(self, own: Mapping[str, range], count: int) -> Shares:
        """Return the shares in which to divide, or none if the source's splits stay as they are."""
        default, options = self.source._traits.default_split, self.options
        if options.split is not None:
            return options.split
        if options.rule[0] == "value":
            return {}
        if options.split_by and (default or not own):
            return parse_split(DEFAULT_SHARES)
        if default or not own:
            return parse_split(default or DEFAULT_SHARES if count > 1 else "train=1")
        if options.split_by:
            raise OptionError(
                f"The source has its own splits ({', '.join(own)}). To divide it anew with --split-by "
                f"{options.split_by}, pass --split too."
            )
        if options.stratify or options.group_by:
            raise OptionError(
                f"The source has its own splits ({', '.join(own)}), so there is nothing to "
                "stratify or group. Pass --split to divide it anew."
            )
        return {}

    def _kept(self, own: dict[str, range], shares: Shares) -> dict[str, range]:
        """Return the source's own splits that are not divided."""
        if not shares:
            return own
        # A source that is only a test split is there to be divided, unless the dataset has a test
        # split. Of a folder with several splits, one night's new files may all be test files.
        has_others = not all(map(is_test, self.source._traits.splits if self.earlier else own))
        if any(map(is_test, shares)) or not (has_others or any(map(is_test, self.earlier or ()))):
            return {}
        return {name: rows for name, rows in own.items() if is_test(name)}

    def _leaks(self, traits: Traits, divided: list[str], shares: Shares) -> list[str]:
        """Warn where records that were held out go into another split."""
        named, is_own_choice = traits.named_for, self.options.split is not None
        if divided == [""] and named not in ("", "train"):
            home = spelled_as_in(list(self.earlier or ()), named)
            if not is_own_choice or (self.earlier and [*shares] != [home]):
                return [
                    f"The source is named for {named}, and is divided into {' and '.join(shares)}. "
                    f"To keep it whole, pass --split {home}=1."
                ]
        held = [name for name in divided if set(words_in(name)) - {"train"}]
        pooled = [n for n in traits.splits if not is_test(n) or any(map(is_test, divided))]
        if not held or len(pooled if self.earlier else divided) < 2:
            return []
        cause = "names test" if any(map(is_test, held)) else "divides all but a test split"
        return [
            f"--split {cause}, so the source's own {' and '.join(held)} is mixed with the rest."
        ]

    def _divided(self, ranges: list[range], shares: Shares, kept: Mapping[str, range]) -> Pool:
        options, total = self.options, sum(map(len, ranges))
        seed = options.seed if options.shuffle else None
        sizes = (
            sizes_by_chance(shares, total, self._chance())
            if self.earlier
            else split_sizes(shares, total)
        )
        name = options.group_by or options.stratify or self.source._traits.default_stratify
        name = name or (IDENTITY if self.source._traits.repeats else None)
        if name is None or (self._field(name) and len(sizes) == 1 and not self.earlier):
            filled = {split: size for split, size in sizes.items() if size}
            return Pool(tuple(ranges), filled, None if seed is None else ("write", seed))
        if options.group_by and self.earlier:
            sizes |= {split: 0 for split in [*self.earlier, *kept] if split not in sizes}
            groups, homes = self._homes(kept, list(sizes), self._column(name, ranges))
            owners = assign_to_homes(groups, homes, [*sizes.values()], seed, self._chance())
        elif name == IDENTITY and self.earlier:
            groups = codes_of(self._column(name, ranges))
            homes = np.full(groups.max() + 1, -1)
            owners = assign_to_homes(groups, homes, [*sizes.values()], seed, self._chance())
        elif options.group_by or name == IDENTITY:
            owners = assign_grouped(codes_of(self._column(name, ranges)), [*sizes.values()], seed)
        else:
            sizes = {split: size for split, size in sizes.items() if size}
            classes = codes_of(self._column(name, ranges))
            owners = assign_stratified(classes, [*sizes.values()], seed, self._turn(classes, sizes))
        return self._pool(ranges, [*sizes], owners)

    def _by_rule(self, ranges: list[range], shares: Shares, own: Mapping[str, range]) -> Pool:
        (rule, name), earlier = self.options.rule, self.earlier
        field = self.source.schema[name]
        if field.shape not in ((), (1,)) or field.dtype == "bits" or "complex" in field.dtype:
            raise OptionError(f"--split-by takes one number or text, and {name!r} is {field}.")
        values = self._column(name, ranges)
        keys = Keys(
            rule, self.source.schema, name, values, source_rows(ranges, np.arange(len(values)))
        )
        if rule == "value":
            return self._pool(ranges, *by_value(keys, own, [*(earlier or ())]))
        if rule == "hash":
            return self._pool(ranges, [*shares], by_hash(keys, shares, self.options.seed))
        old = {n: np.ma.ravel(split[name]) for n, split in (earlier or {}).items() if n in shares}
        return self._pool(ranges, [*shares], by_time(keys, shares, old))

    def _doubts_of_rule(self, shares: Shares, pools: Sequence[Pool]) -> list[str]:
        rule, given = self.options.rule[0], f"--split-by {self.options.split_by}"
        if self.earlier or not (rule and pools):
            return []
        if rule == "time" and "train" in [*shares][1:]:
            return [
                f"{given} puts the earliest records in {next(iter(shares))}, and later ones in train. "
                "If that is not meant, name train first in --split."
            ]
        empty = [split for split in shares if split not in pools[0].sizes]
        return [
            f"{given} puts no record in {split!r}, so there is no such split." for split in empty
        ]

    def _pool(self, ranges: list[range], splits: Sequence[str], owners: Ints) -> Pool:
        """Return the pool in which each member goes to the split at the place that `owners` gives."""
        total, seed = len(owners), self.options.seed
        visit = shuffled(total, "write", seed) if self.options.shuffle else np.arange(total)
        counts = zip(splits, np.bincount(owners).tolist(), strict=False)
        listed = visit[stable_order(owners[visit])]
        return Pool(tuple(ranges), {split: n for split, n in counts if n}, None, listed)

    def _chance(self, number: int | None = None) -> float:
        version = number if number is not None else self.earlier.version if self.earlier else 0
        return float(uniform(np.array([version]), 1, "append", self.options.seed)[0, 0])

    def _turn(self, classes: Ints, sizes: Mapping[str, int]) -> float:
        """Return where to start dealing, so that small appends do not all favour the same classes.

        An append to what a release without digests wrote may have been begun by it, so it starts at 0.
        """
        if (
            not self.earlier
            or DIGEST not in contents_of(self.earlier).manifest.options_by_version[-1]
        ):
            return 0
        rarest = np.unique(classes, return_counts=True)[1].min()
        self._takes_turns = bool(rarest * min(sizes.values()) < _ENOUGH * len(classes))
        return (self._chance(0) + self.earlier.version * _GOLDEN) % 1 * self._takes_turns

    def _homes(
        self, kept: Mapping[str, range], splits: Sequence[str], pooled: Array | None = None
    ) -> tuple[Ints, Ints]:
        """Return the group of each pooled record, and each group's place among `splits`, or -1.

        Refuse a record that comes with another split than its group's.
        """
        earlier = self.earlier
        name = earlier and (self.options.group_by or contents_of(earlier).manifest.group_by)
        if not earlier or not name:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        old = [(split, np.ma.ravel(records[name])) for split, records in earlier.items()]
        new = [(split, self._column(name, [rows])) for split, rows in kept.items()]
        columns = [column for _, column in old + new] + ([] if pooled is None else [pooled])
        codes = codes_of(np.ma.concatenate(columns)) + 1  # type: ignore[no-untyped-call]
        groups = np.split(codes, np.cumsum([*map(len, columns)]))
        members = {split: np.zeros(codes.max() + 1, bool) for split, _ in old + new}
        for number, (split, column) in enumerate(old + new):
            if number >= len(old):
                self._check_at_home(name, split, column, groups[number], members)
            members[split][groups[number]] = True
        homes = np.full(codes.max() + 1, -1)
        for place, split in reversed(list(enumerate(splits))):
            homes[members.get(split, [])] = place
        return groups[len(old + new)], homes

    def _check_at_home(
        self, name: str, split: str, column: Array, groups: Ints, members: Mapping[str, Array]
    ) -> None:
        for other, has in members.items():
            if (strays := has[groups] & ~members[split][groups]).any():
                value, classes = column[strays.argmax()], self.source.schema[name].classes
                shown = "missing" if value is np.ma.masked else classes[value] if classes else value
                raise InputError(
                    f"The dataset keeps each group of --group-by {name} in one split. A new record "
                    f"whose {name} is {shown} is given for {split}, and that group is in {other}. "
                    "Nothing was added. Give the records with no split, or pass --split, and each "
                    "joins its group."
                )

    def _field(self, name: str) -> Field:
        return Field("int64") if name == IDENTITY else self.source.schema[name]

    def _column(self, name: str, ranges: Iterable[range]) -> Array:
        """Return one field of some rows, masked where they lack it."""
        field, rows = self._field(name), tuple(ranges)
        if field.shape not in ((), (1,)):
            raise OptionError(
                f"Cannot stratify or group by {name!r}: {field} is not a single value."
            )
        step, members = max(1, 32_000_000 // self.record_bytes), range(sum(map(len, rows)))
        parts = (members[at : at + step] for at in members[::step])
        tasks = (Call(len(part), _read_field, self.source, name, rows, part) for part in parts)
        values, present = zip(*self.runner.run("grouping", tasks, len(members)), strict=True)
        return np.ma.MaskedArray(np.concatenate(values), ~np.concatenate(present))


def own_splits(source: Source, limit: int | None) -> dict[str, range]:
    """Return the rows to take of each split that the source has records for."""
    return {check_split_name(n): rows[:limit] for n, rows in source._traits.splits.items() if rows}


def _read_field(
    tick: Tick, source: Source, name: str, ranges: tuple[range, ...], members: range
) -> tuple[Array, Array]:
    rows = source_rows(ranges, np.arange(members.start, members.stop))
    batch = source._values(name, rows)
    present = batch.get(presence(name), np.ones(len(rows), bool))
    tick(len(rows))
    return np.array(batch[name]).reshape(-1), present
