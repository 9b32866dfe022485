"""`--split-by`: the split of each record, from the hash, the time or the text of one field."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import accumulate
from math import ceil
from typing import Any, NoReturn

import numpy as np

from recordkit.columns import Array, Ints
from recordkit.dataset.split_names import in_usual_order, spelled_as_in, words_in
from recordkit.dataset.value_names import named, without_zero_decimals
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.schema import Schema, array_dtype, notes_of
from recordkit.text import plural, some
from recordkit.write.splits import Shares, assign_grouped, fractions_of, split_sizes

_MOST_SPLITS = 100
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})([T ].*)?)?")


@dataclass(frozen=True)
class Keys:
    """The field that a rule goes by, masked where it is missing, and each value's row in the source."""

    rule: str
    schema: Schema
    name: str
    values: Array
    rows: Ints

    def refuse(self, which: Array, found: str, remedy: str) -> NoReturn:
        others = f", like {plural(int(which.sum()) - 1, 'other')}" * (int(which.sum()) > 1)
        raise InputError(
            f"--split-by {self.rule}:{self.name} cannot place record {self.rows[which.argmax()]} of "
            f"the source{others}: its {self.name!r} is {found}. {remedy}"
        )

    def check_present(self, missing: Array) -> None:
        if missing.any():
            remedy = "Fill that in, as --default does for CSV, or remove such records."
            self.refuse(missing, "missing", remedy)

    def names(self) -> tuple[list[str], Ints]:
        names, codes = named(self.schema, self.name, self.values)
        self.check_present(np.array([not name for name in names])[codes])
        return names, codes


def by_hash(keys: Keys, shares: Shares, seed: int) -> Ints:
    """Return each record's place among the shares. docs/splits.md states the function."""
    (names, codes), values = keys.names(), np.ma.getdata(keys.values)
    kind = notes_of(keys.schema).get(keys.name, {}).get("type", "")
    if kind.startswith(("time", "duration")):
        raise OptionError(
            f"{keys.name!r} is {kind}, whose hash would change with its unit. Give it as text, or "
            f"pass --split-by time:{keys.name}."
        )
    if values.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if (rounded := (np.abs(values) >= exact) | (values != np.floor(values))).any():
            keys.refuse(
                rounded,
                f"{values[rounded][0]}, a float that may have been rounded",
                f"Give the keys as integers or text, as --column {keys.name}:string does for CSV.",
            )
    texts = (f"{seed}:{without_zero_decimals(name)}" for name in names)
    hashes = (hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:8] for text in texts)
    points = np.frombuffer(b"".join(hashes), ">u8").astype(np.uint64)
    fractions, order = fractions_of(shares), sorted(shares)
    ends = accumulate(fractions[split] for split in order[:-1])
    cuts = np.array([min(ceil(end * 2**64), 2**64 - 1) for end in ends], np.uint64)
    places = np.array([[*shares].index(split) for split in order])
    owners: Ints = places[cuts.searchsorted(points, "right")][codes]
    return owners


def by_time(keys: Keys, shares: Shares, old: Mapping[str, Array] | None) -> Ints:
    """Return each record's place among the shares. `old` has the times that splits hold already.

    There, a split's period lasts from its earliest record until that of the next split.
    """
    held = [(place, old[split]) for place, split in enumerate(shares) if old and split in old]
    ranks, *others = _ranks(keys, [times for _, times in held])
    if held:
        starts = [own.min() for own in others[1:]]
        owners: Ints = np.array([place for place, _ in held])[
            np.searchsorted(starts, ranks, "right")
        ]
        return owners
    if (count := int(ranks.max()) + 1) < len(shares):
        raise OptionError(
            f"{keys.name!r} has {plural(count, 'different time')}, which cannot fill {len(shares)} "
            "splits, since equal times stay together. Ask for fewer splits."
        )
    order, owners = np.argsort(ranks), np.empty(len(ranks), np.int64)
    owners[order] = assign_grouped(ranks[order], [*split_sizes(shares, len(ranks)).values()], None)
    return owners


def _ranks(keys: Keys, others: Sequence[Array]) -> list[Ints]:
    """Return numbers that sort as the times do: for the keys, and for each of the other columns."""
    field, columns = keys.schema[keys.name], [keys.values, *others]
    values = np.concatenate([np.ma.getdata(column) for column in columns])
    if field.classes or array_dtype(field).hasobject:
        keys.names()
        names, codes = named(keys.schema, keys.name, values)
        moments = _moments(keys, names, codes[: len(keys.values)])
        places = {moment: place for place, moment in enumerate(sorted({*moments}))}
        ranks = np.array([places[moment] for moment in moments])[codes]
    else:
        keys.check_present(np.ma.getmaskarray(keys.values) | np.isnan(np.ma.getdata(keys.values)))
        ranks = np.unique(values, return_inverse=True)[1]
    return np.split(ranks, np.cumsum([*map(len, columns)])[:-1])


def _moments(keys: Keys, texts: list[str], codes: Ints) -> list[Any]:
    if all(map(_NUMBER.fullmatch, texts)):
        return [*map(Decimal, texts)]
    moments = [*map(_moment, texts)]
    if (unread := np.array([moment is None for moment in moments])[codes]).any():
        keys.refuse(
            unread,
            f"{texts[codes[unread.argmax()]][:60]!r}, which is no date with the year first",
            "Write times like 2024-03-01 or 2024-03-01T14:30:00+01:00, or as numbers.",
        )
    kinds = {m and bool(m.tzinfo): text for m, text in zip(moments, texts, strict=True)}
    if len(kinds) > 1:
        raise InputError(
            f"--split-by time:{keys.name} cannot order {' and '.join(map(repr, kinds.values()))}. "
            "Write all times as dates with a time zone, or all without one, or all as numbers."
        )
    return moments


def _moment(text: str) -> datetime | None:
    if not (match := _YEAR_FIRST.fullmatch(text.strip())):
        return None
    year, month, day, clock = match.groups("")
    clock = re.sub(r" ?UTC$", "Z", re.sub(r" (?=[-+][0-9:]+$)", "", clock))
    clock = re.sub(r"^[T ](?=[0-9]:)", "T0", clock)
    try:
        return datetime.fromisoformat(f"{year}-{month:0>2}-{day or '1':0>2}{clock}")
    except ValueError:
        return None


def by_value(keys: Keys, own: Mapping[str, range], known: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the splits, and each record's place among them. `known` are those of the dataset.

    The source's `own` train split is divided. In its others, the field must agree or be missing.
    """
    names, codes = named(keys.schema, keys.name, keys.values)
    names = [spelled_as_in(known, name) for name in names]
    for split, rows in own.items():
        if words_in(split) != ["train"]:
            inside = (keys.rows >= rows.start) & (keys.rows < rows.stop)
            agrees = np.array([not name or spelled_as_in([split], name) == split for name in names])
            if (strays := inside & ~agrees[codes]).any():
                keys.refuse(
                    strays,
                    f"{names[codes[strays.argmax()]]!r}, and it is given for {split}",
                    "To go by the field alone, give all the records as train=PATH.",
                )
            codes[inside], names = len(names), [*names, split]
    keys.check_present(np.array([not name for name in names])[codes])
    used = sorted({names[code] for code in np.unique(codes)})
    if len(used) > _MOST_SPLITS:
        raise OptionError(
            f"{keys.name!r} has {len(used):,} values, and --split-by value: makes {_MOST_SPLITS} "
            f"splits at most. If they are keys, pass --split-by hash:{keys.name}."
        )
    for split in used:
        try:
            check_split_name(split)
        except OptionError as error:
            keys.refuse(np.array([n == split for n in names])[codes], repr(split[:60]), str(error))
        if len(alike := {n for n in (*known, *used) if n.casefold() == split.casefold()}) > 1:
            raise InputError(
                f"{keys.name!r} would give the splits {some(sorted(alike))}, which differ only in "
                "letter case. Spell them one way."
            )
    places = {split: place for place, split in enumerate(in_usual_order(used))}
    return [*places], np.array([places.get(name, 0) for name in names])[codes]
