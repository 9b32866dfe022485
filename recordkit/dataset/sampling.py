"""Which records go into a selection, a balanced sample or a fold. Arithmetic on columns."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from recordkit.columns import Array, Ints
from recordkit.errors import OptionError, OutOfRangeError
from recordkit.permutation import shuffled


def chosen_records(given: Any, length: int) -> Ints:
    """Return record numbers, from numbers or from a mask."""
    array = np.asarray(np.ma.filled(given, False) if np.ma.isMaskedArray(given) else given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise OptionError("Give a flat list of record numbers, or a bool for each record.")
    if array.dtype == bool:
        if len(array) != length:
            raise OptionError(f"The mask has {len(array):,} values, for {length:,} records.")
        return np.flatnonzero(array)
    if (outside := (array < -length) | (array >= length)).any():
        raise OutOfRangeError(
            f"Record {array[outside][0]} is outside the {length:,} that there are."
        )
    return array.astype(np.int64) % max(1, length)


def codes_of(column: Array) -> Ints:
    """Return numbers from 0 that are equal where the values are, and -1 for a missing value."""
    has, codes = ~np.ma.getmaskarray(column).reshape(-1), np.full(len(column), -1)
    values = np.ma.getdata(column).reshape(-1)[has]
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < len(values):
        codes[has] = ((np.bincount(values) > 0).cumsum() - 1)[values]  # Classes need no sorting.
    else:
        codes[has] = np.unique(values, return_inverse=True)[1]
    return codes


def apportioned(weights: Sequence[Fraction], total: int) -> list[int]:
    """Return whole numbers that sum to `total`, each within one of its share."""
    exact = [weight * total / sum(weights) for weight in weights]
    counts = [int(share) for share in exact]
    for place in sorted(range(len(exact)), key=lambda n: -(exact[n] % 1))[: total - sum(counts)]:
        counts[place] += 1
    return counts


def fold_numbers(count: int, seed: int, classes: Ints, groups: Ints | None) -> Ints:
    """Return each record's fold. Each class is spread as evenly as whole groups allow."""
    if groups is None:
        visit = shuffled(len(classes), "folds", seed)
        folds = np.empty_like(visit)
        folds[visit[np.argsort(classes[visit], kind="stable")]] = np.arange(len(visit)) % count
        return folds
    groups, classes = (np.unique(each, return_inverse=True)[1] for each in (groups, classes))
    sizes, kinds = np.bincount(groups), int(classes.max()) + 1
    if len(sizes) < count:
        raise OptionError(f"{len(sizes):,} groups cannot fill {count} folds. Ask for fewer.")
    pairs, members = np.unique(groups * kinds + classes, return_counts=True)
    edges = pairs.searchsorted(np.arange(len(sizes) + 1) * kinds)
    shares = members / np.bincount(classes)[pairs % kinds]  # Of a class, what a group holds.
    held, totals, owners = np.zeros((kinds, count)), np.zeros(count), np.empty_like(sizes)
    visit = shuffled(len(sizes), "folds", seed)
    # Large groups go first, each to the fold that has least of its classes.
    for turn, group in enumerate(visit[np.argsort(-sizes[visit], kind="stable")].tolist()):
        own = slice(edges[group], edges[group + 1])
        crowding = (held[pairs[own] % kinds] * shares[own, None]).sum(0)
        fold = owners[group] = turn if turn < count else np.lexsort((totals, crowding))[0]
        held[pairs[own] % kinds, fold] += shares[own]
        totals[fold] += sizes[group]
    return owners[groups]
