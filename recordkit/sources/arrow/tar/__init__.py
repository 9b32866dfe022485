"""Tar archives as tables. Nothing is unpickled, and nothing is written under a member's name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from recordkit.account import Account, left_out, used
from recordkit.dataset.split_names import in_usual_order, words_in
from recordkit.errors import InputError, SourceChangedError
from recordkit.sources.arrow.parts import BATCH_BYTES, BadFileError, Part, Wanted
from recordkit.sources.arrow.tar.cells import KEY, batch_of, value_of
from recordkit.sources.arrow.tar.endings import IMAGES, first_dot
from recordkit.sources.arrow.tar.grouping import LABEL, Grouping, Record
from recordkit.sources.arrow.tar.members import Members
from recordkit.sources.files import SplitFiles
from recordkit.sources.stream import Faults
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.spool import Spool

MAX_ENDINGS = 1000

_MOST_ROWS = 4096


class Archives:
    """Making one reads the names of the members. `parts` has one for each archive in each split."""

    def __init__(
        self, files: SplitFiles, wanted: Wanted, faults: Faults, limit: int | None
    ) -> None:
        self._files, self._wanted, self._faults = files, wanted, faults
        self.stopped_early = False
        self._members = self._scan(limit)
        self._found = Grouping([each.names for each in self._members], files.splits, wanted)
        self._features: dict[str, Any] = {}  # By field, over all the files.
        if self._found.has_classes:
            self._features[LABEL] = {"_type": "Label"}
        self._bad: set[int] = set()  # The ids of the records that have been reported.
        self.parts = self._parts()

    def _scan(self, limit: int | None) -> list[Members]:
        spool, found, counts = Spool(), [], Counter[str]()
        for file, split in zip(self._files.files, self._files.splits, strict=True):
            members = Members(file, spool)
            room = limit - counts[split] if limit else None
            try:
                is_wanted = room is None or room > 0
                whole = is_wanted and members.scan(self._may_keep, partial(_is_enough, room))
                self.stopped_early |= not whole
            except BadFileError as error:
                self._faults.add(str(error), error.remedy, "files")
                members = Members(file, spool)
            # Half the stems, since some may be of bad records or of none.
            if limit and not _may_hold_splits(members.names):
                counts[split] += len({name[: first_dot(name)] for name in members.names}) // 2
            found.append(members)
        return found

    def _may_keep(self, name: str) -> bool:
        """Say whether a member may be wanted, wherever its ending turns out to start."""
        if not self._wanted.selection:
            return True
        pieces = name.rpartition("/")[2].lower().split(".")
        endings = (".".join(pieces[start:]) for start in range(1, len(pieces)))
        return pieces[-1] in IMAGES or any(self._wanted.inside((each,)) for each in endings)

    def _parts(self) -> list[Part]:
        records: dict[tuple[str, int], list[Record]] = defaultdict(list)
        for record in self._found.records:
            records[record.split, record.archive].append(record)
        if not self._found.splits.of:
            places = [(split, archive) for archive, split in enumerate(self._files.splits)]
        else:
            order = in_usual_order(split for split, _ in records)
            places = sorted(records, key=lambda place: (order.index(place[0]), place[1]))
        return [
            Part(
                self._members[archive].file.path,
                split,
                partial(self._batches, self._members[archive], records[split, archive]),
                sparse=True,
                key=KEY,
                features=self._features,
            )
            for split, archive in places
        ]

    def _batches(self, members: Members, records: Sequence[Record]) -> Iterator[Any]:
        rows, size = list[dict[str, Any]](), 0
        with members.opened() as read:
            for record in records:
                row, taken = self._row(members, record, read)
                if row:
                    rows.append(row)
                    size += taken
                if len(rows) == _MOST_ROWS or size > BATCH_BYTES:
                    yield batch_of(rows)
                    rows, size = [], 0
        if rows:
            yield batch_of(rows)

    def _row(
        self, members: Members, record: Record, read: Callable[[int], bytes]
    ) -> tuple[dict[str, Any] | None, int]:
        """Return a record's values and their size, or report what is wrong with it."""
        row, size = dict[str, Any]({KEY: record.stem}), 0
        problem = record.problem and f"{record.stem!r} {record.problem}"
        for ending, member in record.members.items():
            field = self._found.fields.get(ending, ending)
            if field not in self._wanted.names and len(self._wanted.names) > MAX_ENDINGS:
                raise InputError(
                    f"{members.file.path}: the members have over {MAX_ENDINGS:,} endings, the "
                    f"limit. One is {ending!r}. Give the members of all records the same endings."
                )
            if not self._wanted.column((field,)):
                continue
            try:
                if field == KEY:
                    raise ValueError("has the ending of the stem's field")
                row[field] = value_of(ending, field, content := read(member), self._features)
                size += len(content)
            except (BadFileError, SourceChangedError):
                raise
            except (ValueError, InputError) as error:
                problem = problem or f"{members.names[member]!r} {error}"
        if self._found.has_classes:
            row[LABEL] = record.label
        if problem and id(record) not in self._bad:  # The parts are read twice.
            self._bad.add(id(record))
            self._faults.add(f"{members.file.path}: {problem}.", what="records")
        return None if problem else row, size

    def describe(self, traits: Traits, counts: Sequence[int]) -> Traits:
        """Add the splits and the account, given the number of records in each part."""
        found, sizes = self._found, Counter[str]()
        for part, count in zip(self.parts, counts, strict=True):
            sizes[part.split] += count
        traits = self._files.describe(traits, [0] * len(self._members))
        inside = bool(found.splits.of)
        return replace(
            traits,
            splits=split_ranges({s: n for s, n in sizes.items() if s or not inside}),
            origins=found.splits.origins if inside else traits.origins,
            doubt=traits.doubt or found.splits.doubt,
            named_for="" if inside else traits.named_for or found.named_for,
            account=traits.account + found.account + self._account(),
            notes=[*found.notes, *traits.notes],
            warnings=[*found.warnings, *traits.warnings],
        )

    def _account(self) -> Account:
        kept, dropped, bad = 0, 0, 0
        for record in self._found.records:
            if id(record) in self._bad:
                bad += len(record.members)
                continue
            for ending in record.members:
                is_kept = self._wanted.inside((self._found.fields.get(ending, ending),))
                kept, dropped = kept + is_kept, dropped + (not is_kept)
        others = sum(each.count for each in self._found.account.left_out)
        repeated = sum(len(each.names) for each in self._members) - kept - dropped - bad - others
        return (
            used("member", kept)
            + left_out("member", "by --fields or --drop", dropped)
            + left_out("member", "of bad records", bad + repeated)
        )


def _may_hold_splits(names: Sequence[str]) -> bool:
    return any(map(words_in, {name.rpartition("/")[0] for name in names}))


def _is_enough(room: int | None, names: list[str]) -> bool:
    """Say whether there are `room` records of several members, and no sign that any has more."""
    # Looking only at powers of two keeps the time linear.
    if room is None or len(names) & (len(names) - 1) or len(names) < max(1024, 4 * room):
        return False
    runs = groupby(names, lambda name: name[: first_dot(name)])
    records = [frozenset(name[len(stem) :] for name in own) for stem, own in runs][:-1]
    is_even = len({*records}) == 1 and len(records[0]) > 1
    return len(records) > 2 * room and is_even and not _may_hold_splits(names)
