"""Noticing that a large share of one split's records are also in another."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from recordkit.columns import Array
from recordkit.schema import INTEGERS, Field, Schema
from recordkit.text import some
from recordkit.write.checks.roles import content_of, is_bulky
from recordkit.write.checks.sampled import ABSENT, Sample

_SHARE = 0.25  # Of the smaller split.
_FEWEST, _FEWEST_ROWS = 4, 8  # The matches that mean something: of images or texts, and of rows.
_BEYOND_CHANCE = 4  # How many times the matches must exceed those that repeats would explain.
_PROSE = 24  # Text of this mean size is content by itself. Shorter text may be a code.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def overlaps(
    schema: Schema, samples: Mapping[str, Sample], records: Mapping[str, int], given: Sequence[str]
) -> Iterator[str]:
    """Compare each of the source's own splits with every other split."""
    for pair in combinations(sorted(samples, key=records.__getitem__), 2):
        small, large = pair
        ours, theirs = samples[small], samples[large]
        if not {*pair} & {*given} or not len(ours) or not len(theirs):
            continue
        # The samples are drawn apart, so this many would match if all the records were in both.
        possible = len(ours) * len(theirs) / records[large]
        for names in _readings(schema, ours, theirs):
            is_rich = any(_is_rich(schema, name, ours) for name in names)
            matches = _matches(_hashes(ours, names), _hashes(theirs, names))
            if matches >= max(_SHARE * possible, _FEWEST if is_rich else _FEWEST_ROWS):
                yield (
                    f"About {min(1, round(matches / possible, 1)):.0%} of the records of {small} are "
                    f"also in {large}, with the same {some(names, 3)}. A score on one says little "
                    "after training on the other. Give only splits that are apart, as in "
                    "train=PATH test=PATH, or give one alone and divide it with --split."
                )
                break


def _readings(schema: Schema, *samples: Sample) -> list[list[str]]:
    """Return the sets of fields that may be all that makes a record what it is."""
    names = [
        name
        for name in content_of(schema)
        if not _is_tags(schema[name])
        and all(name in each.hashes and each.hashes[name].any() for each in samples)
    ]
    bulky = [name for name in names if is_bulky(schema[name])]
    rich = bulky or [name for name in names if _is_rich(schema, name, samples[0])]
    unnamed = [n for n in names if n in rich or not _may_be_id(schema, n, samples)]
    readings = [names, unnamed, *([name] for name in rich)]
    return [
        [*each]
        for each in dict.fromkeys(map(tuple, readings))
        # One column of whole numbers is a counter, which may start again in each split.
        if len(each) > 1 or any(n in rich or schema[n].dtype not in INTEGERS for n in each)
    ]


def _is_tags(field: Field) -> bool:
    """Say whether a field lists flags, classes or a value for each box, which repeat by nature."""
    is_flags = field.dtype == "bool" and field.shape == (None,)
    return bool(field.follows or is_flags or (field.classes and len(field.shape) == 1))


def _is_rich(schema: Schema, name: str, sample: Sample) -> bool:
    is_prose = schema[name].dtype == "string" and sample.sizes[name] >= _PROSE * len(sample)
    return is_prose or is_bulky(schema[name])


def _may_be_id(schema: Schema, name: str, samples: Sequence[Sample]) -> bool:
    columns = (each.hashes[name] for each in samples)
    return schema[name].dtype in (*INTEGERS, "string") and all(
        len(np.unique(column)) == len(column) for column in columns
    )


def _hashes(sample: Sample, names: Sequence[str]) -> Array:
    hashes = np.zeros(len(sample), np.uint64)
    for name in names:
        hashes = hashes * _MIXER + sample.hashes[name]
    return hashes


def _matches(ours: Array, theirs: Array) -> int:
    """Return how many of our records they have, or none if the records repeat by nature.

    By nature, two records of one split are as likely to be equal as two of different splits.
    """
    (values, counts), (others, theirs_each) = (
        np.unique(each[each != ABSENT], return_counts=True) for each in (ours, theirs)
    )
    if not len(others):
        return 0
    at = others.searchsorted(values).clip(max=len(others) - 1)
    singles = int(((others[at] == values) & (counts == 1) & (theirs_each[at] == 1)).sum())
    doubles = int((counts == 2).sum() + (theirs_each == 2).sum())
    by_chance = (doubles + 1) * 2 * len(ours) * len(theirs) / (len(ours) ** 2 + len(theirs) ** 2)
    if singles >= _BEYOND_CHANCE * by_chance:
        return singles
    # Pooled folds repeat in one split only. Then the other alone says how often chance repeats.
    sides = [(values, counts, others), (others, theirs_each, values)]
    own, each, rest = max(sides, key=lambda side: len(side[0]) / max(1, side[1].sum()))
    singles = int(np.isin(own[each == 1], rest).sum())
    most_doubles = (np.sqrt((each == 2).sum()) + 1.5) ** 2
    return singles if singles >= 4 * most_doubles * len(rest) / max(1, each.sum()) else 0
