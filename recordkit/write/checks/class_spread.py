"""Noticing a class for nearly every record, and classes that only one split has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from recordkit.columns import Array, Ints, presence
from recordkit.dataset.split_names import in_usual_order, words_in
from recordkit.errors import InputError
from recordkit.text import plural, some
from recordkit.write.checks.roles import class_labels
from recordkit.write.checks.sampled import ABSENT, Sample
from recordkit.write.divide import Pool, source_rows
from recordkit.write.plan import Plan

_FEWEST = 20  # With fewer labels, any spread of them is usual.
_NEARLY_ALL = 0.9
_OF_A_CLASS, _SAMPLED_OF_A_CLASS = 3, 8  # Records, before a class is missed in another split.
_CHANCE = 0.2  # The most classes that a random division may be expected to leave so one-sided.


def odd_classes(plan: Plan, samples: Mapping[str, Sample]) -> Iterator[str]:
    """Samples only raise the suspicion. The whole column is read before anything is said."""
    for name in class_labels(plan.source.schema):
        with suppress(InputError):  # Some records are bad, and have their own warning.
            yield from [*_one_each(plan, name)] or _one_sided(plan, name, samples)


def _one_each(plan: Plan, name: str) -> Iterator[str]:
    field = plan.source.schema[name]
    # Where labels may be missing, a split that has none must not hide the others.
    least = min(map(len, plan.pools)) if field.optional else len(plan)
    if len(field.classes or ()) >= _NEARLY_ALL * max(least, _FEWEST):
        counts = _counts(plan, name, plan.pools)
        used, total = np.count_nonzero(counts), int(counts.sum())
        if total >= _FEWEST and used >= _NEARLY_ALL * total:
            yield (
                f"{name!r} has {used:,} classes for {total:,} records, so it looks like a name or a "
                "measurement. Name the column of classes with --label, or leave --label out. For "
                "images, give the folder that holds the classes, or a table with --labels."
            )


def _one_sided(plan: Plan, name: str, samples: Mapping[str, Sample]) -> Iterator[str]:
    first = in_usual_order(split for pool in plan.pools for split in pool.sizes)[0]
    ours = [p for p in plan.pools if any(s == first or words_in(s) == ["train"] for s in p.sizes)]
    # After `map`, the splits that were divided from one pool have a pool each.
    divided = [pool for pool in plan.pools if not pool.sizes.keys() <= {*plan.division.given}]
    if any(pool is each for pool in divided for each in ours):
        ours = [pool for pool in plan.pools if any(pool is each for each in (*ours, *divided))]
    sides = ours, [pool for pool in plan.pools if not any(pool is each for each in ours)]
    if not sides[1] or not _is_suspect(plan, name, samples, sides):
        return
    counts = [_counts(plan, name, side) for side in sides]
    sizes, used = [int(each.sum()) for each in counts], np.count_nonzero(counts[0] + counts[1])
    if not all(sizes) or sum(sizes) < _FEWEST:
        return
    called = [" or ".join(split for pool in side for split in pool.sizes) for side in sides]
    classes = plan.source.schema[name].classes or ()
    for own, other in (1, 0), (0, 1):
        is_unlikely = used * (sizes[own] / sum(sizes)) ** counts[own] < _CHANCE
        only = np.flatnonzero((counts[own] >= _OF_A_CLASS) & (counts[other] == 0) & is_unlikely)
        if len(only):
            yield (
                f"{name!r} has {plural(len(only), 'class')} in {called[own]} and not in "
                f"{called[other]}: {some([classes[n] for n in only], 5)}. If the splits spell their "
                "labels differently, put that right. To divide the records anew, give all as "
                "train=PATH, with --split."
            )


def _is_suspect(
    plan: Plan, name: str, samples: Mapping[str, Sample], sides: Sequence[Sequence[Pool]]
) -> bool:
    if plan.source._traits.names_files:  # Its labels are in memory.
        return True
    found: list[Array] = []
    for side in sides:
        own = (samples[split] for pool in side for split in pool.sizes if split in samples)
        hashes = np.concatenate([np.zeros(0, np.uint32), *(s.hashes[name] for s in own if len(s))])
        found.append(hashes)
    least = _OF_A_CLASS if sum(map(len, found)) == len(plan) else _SAMPLED_OF_A_CLASS
    seen = [np.unique(each[each != ABSENT], return_counts=True) for each in found]
    return all(len(values) for values, _ in seen) and any(
        {*values[counts >= least].tolist()} - {*others.tolist()}
        for (values, counts), (others, _) in (seen, seen[::-1])
    )


def _counts(plan: Plan, name: str, pools: Sequence[Pool]) -> Ints:
    """Return the number of records of each class."""
    source = plan.source
    counts = np.zeros(len(source.schema[name].classes or ()), np.int64)
    step = max(1, min(32_000_000 // plan.record_bytes, source._traits.rows_at_once))
    for pool in pools:
        for start in range(0, len(pool), step):
            rows = source_rows(pool.ranges, np.arange(start, min(start + step, len(pool))))
            batch = source._values(name, rows)
            values = np.asarray(batch[name]).reshape(-1)[batch.get(presence(name), slice(None))]
            np.add.at(counts, values[(values >= 0) & (values < len(counts))], 1)
    return counts
