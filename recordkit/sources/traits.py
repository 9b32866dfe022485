"""All that a source can tell a conversion beyond its records, as one frozen value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import accumulate, chain
from typing import Any, TypeAlias

from recordkit.account import Account, total
from recordkit.columns import Batch
from recordkit.format.layout import Layout

# From what was observed in each split while it was written, to notes and warnings.
Review: TypeAlias = Callable[[Mapping[str, Batch]], tuple[list[str], list[str]]]


def _fact(default: Any, of_several: Callable[[list[Any]], Any] | None) -> Any:
    """`of_several` gives the fact for sources end to end. Without it, the default holds there."""
    return field(default_factory=lambda: default, metadata={"of_several": of_several})


def _chained(each: list[Sequence[str]]) -> list[str]:
    return list(chain(*each))


def _first(each: list[str | None]) -> str | None:
    return next(filter(None, each), None)


def _longest(each: list[Mapping[str, int]]) -> dict[str, int]:
    return {n: max(e[n] for e in each) for n in each[0] if all(n in e for e in each)}


@dataclass(frozen=True)
class Traits:
    # Where the records come from.
    inputs: Sequence[str] = _fact((), _chained)  # The files, which the output must not replace.
    rows_by_input: Sequence[int] = _fact((), None)  # How many records each gave, where known.
    shares_inputs: bool = _fact(False, any)  # Another source may take other records from them.
    names_files: bool = _fact(False, all)  # The field `name` says which file a record came from.
    repeats: bool = _fact(False, None)  # Some rows are one record, and belong in one split.
    grouped_by: str | None = _fact(None, _first)  # The field that kept them together before.
    # Their splits. Whoever joins sources names these anew.
    splits: Mapping[str, range] = _fact({}, None)
    origins: Mapping[str, str] = _fact({}, None)  # Where each split is, in words.
    doubt: str = _fact("", None)  # Why it may have splits that were not found.
    named_for: str = _fact("", None)  # The one split that all its files are named for.
    default_split: Mapping[str, float] | None = _fact(None, None)  # To use although it has its own.
    default_stratify: str | None = _fact(None, None)
    # Their fields.
    infers_types: bool = _fact(False, any)  # From the values, so a few rows may give narrower ones.
    is_settled: bool = _fact(False, all)  # They are a dataset's, so their meaning is not in doubt.
    longest: Mapping[str, int] = _fact({}, _longest)  # Of string fields, in UTF-8 bytes.
    layout: Layout | None = _fact(None, None)  # That of its frames, if it has them already.
    # How to read them.
    slow_to_seek: bool = _fact(False, any)  # Shuffling should go through the scatter stage.
    is_spooled: bool = _fact(False, any)  # Workers may get the records through temporary files.
    record_bytes: int | None = _fact(None, None)  # The mean size of a frame, where it is known.
    rows_at_once: int = _fact(1 << 16, min)  # The most to take in one call.
    # What to tell the user.
    account: Account = _fact(Account(), total)  # What it found, and what became of that.
    faults: Sequence[str] = _fact((), _chained)  # An error, unless skipping is allowed.
    remedy: str = _fact("", lambda each: "\n".join(dict.fromkeys(filter(None, each))))
    notes: Sequence[str] = _fact((), _chained)
    warnings: Sequence[str] = _fact((), _chained)
    review: Review | None = _fact(None, None)  # A wrapper passes each part what it observed.


def end_to_end(each: Sequence[Traits]) -> Traits:
    """Return the traits of several sources as one."""
    if len(each) == 1:
        return each[0]
    rules = {fact.name: fact.metadata["of_several"] for fact in fields(Traits)}
    return Traits(
        **{name: rule([getattr(t, name) for t in each]) for name, rule in rules.items() if rule}
    )


def split_ranges(counts: Mapping[str, int]) -> dict[str, range]:
    """Return the rows of splits that lie end to end. A split called "" means there are none."""
    ends = zip(counts.items(), accumulate(counts.values()), strict=True)
    return {} if "" in counts else {name: range(end - count, end) for (name, count), end in ends}
