"""How many records each split gets, and which, when classes or groups have a say."""

import re
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np

from recordkit.columns import Ints, offsets_of
from recordkit.dataset.sampling import apportioned
from recordkit.errors import OptionError
from recordkit.format.manifest import check_split_name
from recordkit.permutation import shuffled
from recordkit.text import plural

SplitSpec: TypeAlias = str | Mapping[str, float | int | str]
Shares: TypeAlias = dict[str, Fraction | int | None]  # A fraction, a count, or the rest.

_EXAMPLES = "train=0.9,eval=0.1 or train=90%,eval=10% or eval=1000,train=rest"


def parse_split(spec: SplitSpec) -> Shares:
    """Read the `split` option, refusing anything that could leave records out."""
    if isinstance(spec, str):
        parts = [part.partition("=") for part in spec.split(",") if part.strip()]
        items = [(name.strip(), value) for name, _, value in parts]
    elif isinstance(spec, Mapping):
        items = [(name, str(value)) for name, value in spec.items()]
    else:
        items = []
    if not items or not all(value.strip() for _, value in items):
        raise OptionError(f"Cannot read the split {spec!r}. Write it like {_EXAMPLES}.")
    shares = {check_split_name(name): _share(name, value) for name, value in items}
    if len({name.casefold() for name in shares}) < len(items):
        raise OptionError(f"The split {spec!r} has a name twice.")
    if len(shares) == 1 and shares[items[0][0]] == 1:
        return {items[0][0]: None}
    rests = sum(share is None for share in shares.values())
    fractions = [share for share in shares.values() if isinstance(share, Fraction)]
    if rests > 1:
        raise OptionError("Only one split can take the rest.")
    if fractions and len(fractions) + rests < len(shares):
        raise OptionError(f"Use fractions or counts in a split, not both: {_EXAMPLES}.")
    total = float(sum(fractions))
    if fractions and (total >= 1 if rests else abs(total - 1) > 1e-9):
        raise OptionError(
            f"The fractions of the splits sum to {total:.10g}. They must sum to 1, or to less "
            "beside one split that takes the rest, as in train=rest,eval=0.1."
        )
    return shares


def _share(name: str, text: str) -> Fraction | int | None:
    text = text.strip().lower()
    share: Fraction | int = 0
    if text == "rest":
        return None
    if re.fullmatch(r"[0-9]{1,18}", text):
        share = int(text)
    elif match := re.fullmatch(r"([0-9]{0,18}\.?[0-9]{1,30}(?:e-[0-9]{1,2})?)\s*(%?)", text):
        share = Fraction(match[1]) / (100 if match[2] else 1)
    if share <= 0:
        raise OptionError(f"{name}={text} is not a share above zero. Write it like {_EXAMPLES}.")
    return share


def fractions_of(shares: Shares) -> dict[str, Fraction]:
    """Return shares that are not counts as fractions that sum to 1."""
    given = sum(share for share in shares.values() if share is not None)
    parts = {name: Fraction(1 - given if s is None else s) for name, s in shares.items()}
    return {name: part / sum(parts.values()) for name, part in parts.items()}


def split_sizes(shares: Shares, total: int) -> dict[str, int]:
    """Return sizes that sum to `total`, none of them zero. Fractions round by largest remainder."""
    given = sum(share for share in shares.values() if share is not None)
    if isinstance(given, Fraction):
        parts = [1 - given if share is None else Fraction(share) for share in shares.values()]
        sizes = dict(zip(shares, apportioned(parts, total), strict=True))
        if total < len(sizes):
            raise OptionError(f"{plural(total, 'record')} cannot fill {len(sizes)} splits.")
        for name in [name for name, size in sizes.items() if not size]:
            sizes[max(sizes, key=sizes.__getitem__)] -= 1
            sizes[name] = 1
        return sizes
    sizes = {name: total - given if s is None else int(s) for name, s in shares.items()}
    if sum(sizes.values()) != total or min(sizes.values()) < 1:
        raise OptionError(
            f"The counts of the splits sum to {given:,}, and there are {total:,} records to divide. "
            f"Every record needs a split, and every split a record: {_EXAMPLES}."
        )
    return sizes


def sizes_by_chance(shares: Shares, total: int, chance: float) -> dict[str, int]:
    """Return sizes that round by a `chance` from 0 to 1, so that many small ones keep the shares."""
    given = sum(share for share in shares.values() if share is not None)
    if not isinstance(given, Fraction):
        return split_sizes(shares, total)
    parts = [1 - given if share is None else share for share in shares.values()]
    ends = [int(end * total / sum(parts) + Fraction(chance)) for end in accumulate(parts)]
    return {name: b - a for name, (a, b) in zip(shares, pairwise([0, *ends]), strict=True)}


def stable_order(keys: Ints) -> Ints:
    """Return a stable argsort. NumPy's is several times faster for keys of 16 bits."""
    is_small = keys.min() >= -(2**15) and keys.max() < 2**15
    return np.argsort(keys.astype(np.int16) if is_small else keys, kind="stable")


def assign_stratified(classes: Ints, sizes: list[int], seed: int | None, turn: float = 0) -> Ints:
    """Return each record's split. Sizes are exact, and each class is spread as evenly as they let.

    With no seed, the first records of a class go to the first split. `turn`, from 0 to 1, moves
    the picks along the classes, and so decides which of them the rounding favours.
    """
    visit = np.arange(len(classes)) if seed is None else shuffled(len(classes), "stratify", seed)
    visit = visit[stable_order(classes[visit])]
    # Lay the records out by class, and space each split's picks evenly along that line.
    ticks = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    dealt = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(ticks, kind="stable")]
    dealt = np.roll(dealt, int(turn * len(dealt)))
    owners = np.empty(len(classes), np.int64)
    owners[visit] = dealt[stable_order(classes[visit] * len(sizes) + dealt)]
    return owners


def assign_grouped(groups: Ints, sizes: list[int], seed: int | None) -> Ints:
    """Return each record's split, keeping groups whole. Sizes are met as nearly as that allows."""
    _, first, groups, counts = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(counts) < len(sizes):
        raise OptionError(
            f"{plural(len(counts), 'group')} cannot fill {len(sizes)} splits. "
            "Group by another field, or ask for fewer splits."
        )
    visit = np.argsort(first)
    if seed is not None:
        visit = visit[shuffled(len(counts), "group", seed)]
    totals, cuts = offsets_of(counts[visit]), [0]
    for number, target in enumerate(np.cumsum(sizes), 1):
        nearest = int(np.abs(totals - target).argmin())
        cuts.append(min(max(nearest, cuts[-1] + 1), len(counts) - len(sizes) + number))
    owners = np.empty(len(counts), np.int64)
    owners[visit] = np.repeat(np.arange(len(sizes)), np.diff(cuts))
    return owners[groups]


def assign_to_homes(
    groups: Ints, homes: Ints, sizes: list[int], seed: int | None, chance: float
) -> Ints:
    """Return each record's split. Groups whose home is -1 fill what the others leave of the sizes."""
    counts, homes = np.bincount(groups, minlength=len(homes)), homes.copy()
    fresh = np.flatnonzero((homes < 0) & (counts > 0))
    if len(fresh):
        fresh = fresh if seed is None else fresh[shuffled(len(fresh), "group", seed)]
        known = np.bincount(homes[groups] + 1, minlength=len(sizes) + 1)[1:]
        room = np.maximum(np.array(sizes) - known, 0).cumsum()
        marks = counts[fresh].cumsum() - counts[fresh] * (1 - chance)
        homes[fresh] = np.searchsorted(room[:-1] / room[-1], marks / counts[fresh].sum(), "right")
    return homes[groups]
