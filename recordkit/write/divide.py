"""How appended records are divided. No old record moves, and no group is parted."""

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.sampling import codes_of
from recordkit.parallel.runner import Runner
from recordkit.permutation import shuffled, uniform
from recordkit.sources.source import Source
from recordkit.write.options import Options
from recordkit.write.plan import Pool, field_values, listed_pool
from recordkit.write.splits import Shares, assign_stratified, split_sizes


def proportions(dataset: Dataset) -> Shares:
    total = sum(map(len, dataset.values()))
    return {name: Fraction(len(split), total) for name, split in dataset.items()}


def divide_new(
    dataset: Dataset,
    source: Source,
    ranges: tuple[range, ...],
    shares: Shares,
    options: Options,
    record_bytes: int,
    runner: Runner,
) -> tuple[Pool, dict[str, int]]:
    seed = options.seed if options.shuffle else None
    pool = Pool(ranges, None if seed is None else ("write", seed))
    # Rounding goes by chance, so that many small appends also keep the proportions.
    chance = float(uniform(np.array([dataset.version]), 1, "append", options.seed)[0, 0])
    sizes = _sizes(shares, len(pool), chance)
    if not (name := options.group_by or options.stratify or source._traits.default_stratify):
        return pool, {split: size for split, size in sizes.items() if size}
    values, has = field_values(source, pool, name, record_bytes, runner)
    column = np.ma.MaskedArray(values, ~has)
    if options.group_by:
        sizes |= {split: 0 for split in dataset if split not in sizes}
        olds = [
            np.ma.ravel(dataset[split][name]) if split in dataset else column[:0] for split in sizes
        ]
        codes = codes_of(np.ma.concatenate([column, *olds])) + 1  # type: ignore[no-untyped-call]
        homes, end = np.full(codes.max() + 1, -1), len(codes)
        for number, old in reversed(list(enumerate(olds))):
            homes[codes[end - len(old) : end]], end = number, end - len(old)
        owners = _by_group(codes[:end], homes, np.array([*sizes.values()]), seed, chance)
    else:
        sizes = {split: size for split, size in sizes.items() if size}
        owners = assign_stratified(codes_of(column), [*sizes.values()], seed)
    return listed_pool(ranges, owners, list(sizes), seed)


def _sizes(shares: Shares, total: int, chance: float) -> dict[str, int]:
    given = sum(share for share in shares.values() if share is not None)
    if not isinstance(given, Fraction):
        return split_sizes(shares, total)
    parts = [1 - given if share is None else share for share in shares.values()]
    ends = [int(end * total / sum(parts) + Fraction(chance)) for end in accumulate(parts)]
    return {name: b - a for name, (a, b) in zip(shares, pairwise([0, *ends]), strict=True)}


def _by_group(groups: Ints, homes: Ints, sizes: Ints, seed: int | None, chance: float) -> Ints:
    """Return each record's split. Groups with no home fill what the others leave of the sizes."""
    counts = np.bincount(groups, minlength=len(homes))
    fresh = np.flatnonzero((homes < 0) & (counts > 0))
    if len(fresh):
        fresh = fresh if seed is None else fresh[shuffled(len(fresh), "group", seed)]
        known = np.bincount(homes[groups] + 1, minlength=len(sizes) + 1)[1:]
        room = np.maximum(sizes - known, 0).cumsum()
        marks = counts[fresh].cumsum() - counts[fresh] * (1 - chance)
        homes[fresh] = np.searchsorted(room[:-1] / room[-1], marks / counts[fresh].sum(), "right")
    return homes[groups]
