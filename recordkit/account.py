"""What became of a conversion's input: how much went into records, and what was left out and why."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from recordkit.text import plural

_UNITS = "file", "member", "row", "column"  # In the order in which they are told.


@dataclass(frozen=True)
class LeftOut:
    """`reason` follows a count, as in "2 files that are hidden". `names` may be only the first few."""

    unit: str
    reason: str
    count: int
    names: Sequence[str] = ()
    remedy: str = ""  # Given where the user may well have wanted them. That makes it a warning.

    def told(self, most: int) -> str:
        shown = [*self.names[:most]]
        shown += [f"and {self.count - len(shown):,} more"] if 0 < len(shown) < self.count else []
        listed = f": {', '.join(shown)}" if shown else ""
        return (
            f"Left out {plural(self.count, self.unit)} {self.reason}{listed}. {self.remedy}".strip()
        )


@dataclass(frozen=True)
class Account:
    """`used` counts what was read, by unit. Accounts add up."""

    used: Mapping[str, int] = field(default_factory=dict)
    left_out: Sequence[LeftOut] = ()

    def __add__(self, other: "Account") -> "Account":
        return total([self, other])

    def notes(self, most: int = 3) -> list[str]:
        """Return the lines for the summary, with up to `most` names in each."""
        units = [
            *(unit for unit in _UNITS if unit in self.used),
            *sorted(self.used.keys() - _UNITS),
        ]
        *first, last = [plural(self.used[unit], unit) for unit in units] or [""]
        read = [f"Read {', '.join(first)}{' and ' * bool(first)}{last}."] if last else []
        return read + [each.told(most) for each in self.left_out if not each.remedy]

    def warnings(self, most: int = 3) -> list[str]:
        return [each.told(most) for each in self.left_out if each.remedy]


def used(unit: str, count: int) -> Account:
    return Account({unit: count})


def left_out(unit: str, reason: str, which: Sequence[str] | int, remedy: str = "") -> Account:
    """Return the account of some things by their names, or of a number of them."""
    count, names = (which, ()) if isinstance(which, int) else (len(which), tuple(which))
    return Account({}, [LeftOut(unit, reason, count, names, remedy)] if count else [])


def of_columns(found: Iterable[str], kept: Collection[str]) -> Account:
    """Return the account of columns, of which --fields and --drop have kept some."""
    others = [name for name in found if name not in kept]
    return used("column", len(kept)) + left_out("column", "by --fields or --drop", others)


def total(accounts: Iterable[Account]) -> Account:
    """Add accounts up. Splits share their columns, so those are not counted twice."""
    counts, entries = Counter[str](), dict[tuple[str, str, str], list[LeftOut]]()
    for account in accounts:
        for unit, count in account.used.items():
            counts[unit] = max(counts[unit], count) if unit == "column" else counts[unit] + count
        for each in account.left_out:
            entries.setdefault((each.unit, each.reason, each.remedy), []).append(each)
    return Account(dict(counts), [*map(_joined, entries.values())])


def _joined(alike: Sequence[LeftOut]) -> LeftOut:
    names, count = [name for each in alike for name in each.names], sum(e.count for e in alike)
    distinct = list(dict.fromkeys(names)) if alike[0].unit in ("file", "column") else names
    return replace(alike[0], count=count - len(names) + len(distinct), names=tuple(distinct))
