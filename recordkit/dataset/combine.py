"""`recordkit.concat` and `recordkit.mix`: several Splits as one, with no record copied."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from recordkit.dataset.agreement.as_stored import Mismatch, common_schema
from recordkit.dataset.rows import Chained, Cycled, Rows, Woven
from recordkit.dataset.sampling import apportioned
from recordkit.dataset.shard_set import ShardSet, united
from recordkit.dataset.split import Split, view_of
from recordkit.dataset.view import View
from recordkit.errors import OptionError, whole_number


def concat(splits: Iterable[Split]) -> Split:
    """Return the records of several Splits, end to end. They must have one schema."""
    parts = _checked(splits)
    return _combined(parts, [*map(len, parts)], Chained)


def mix(
    splits: Iterable[Split], weights: Sequence[float] | None = None, length: int | None = None
) -> Split:
    """Return `length` records for each epoch, from several Splits in the shares of `weights`.

    The default length is the sum of theirs, and the default weights are equal. Each share is met to
    within a record. A source that is too small is repeated evenly, and each epoch goes on through a
    large one where the last one stopped. Indexing and conversion see epoch 0.
    """
    parts = _checked(splits)
    try:
        shares = [
            Fraction(str(float(w))) for w in ([1] * len(parts) if weights is None else weights)
        ]
    except (TypeError, ValueError):
        shares = []
    if len(shares) != len(parts) or min(shares) < 0 or not sum(shares):
        raise OptionError(
            f"weights must be {len(parts)} numbers of 0 or more, and not all 0. They are {weights!r}."
        )
    total = sum(map(len, parts)) if length is None else whole_number("length", length, 1)
    if total > Woven.MOST:
        raise OptionError(f"A mix can have {Woven.MOST:,} records an epoch. Pass a smaller length.")
    for number, (part, share) in enumerate(zip(parts, shares, strict=True)):
        if share and not len(part):
            raise OptionError(f"Split {number} of the mix has a weight, and no records.")
    return _combined(parts, apportioned(shares, total), Woven)


def _checked(splits: Iterable[Split]) -> list[Split]:
    if isinstance(splits, Split) or not isinstance(splits, Iterable):
        raise OptionError("Pass a list of Splits, such as [a['train'], b['train']].")
    parts = list(splits)
    if not sum([len(view_of(part)) for part in parts]):
        raise OptionError("The Splits have no records, and a view needs at least one.")
    try:
        common_schema([part.schema for part in parts], read_apart=True)
    except Mismatch as error:
        found = error.told(f"Split {error.one}", f"Split {error.other}")
        raise OptionError(f"The Splits must have one schema, but {found}.") from None
    return parts


def _combined(parts: list[Split], counts: list[int], kind: type[Chained | Woven]) -> Split:
    stores: dict[object, tuple[ShardSet, int]] = {}  # Each once, with its first row among all.
    rows: list[Rows] = []
    for view, count in zip(map(view_of, parts), counts, strict=True):
        if count:
            key = tuple((str(shard.path), shard.info.crc32c) for shard in view.store.shards)
            taken = sum(len(store) for store, _ in stores.values())
            rows.append(Cycled(view.rows, count, stores.setdefault(key, (view.store, taken))[1]))
    store = united([store for store, _ in stores.values()])
    name = "+".join(dict.fromkeys(part.name for part in parts))
    return Split(name, View(store, kind(rows) if rows[1:] else rows[0]))
