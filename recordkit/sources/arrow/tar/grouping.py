"""From the names of members to records, with their splits, classes and fields."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from recordkit.account import Account, left_out, total
from recordkit.dataset.split_names import Splits, splits_of_tree
from recordkit.sources.arrow.parts import Wanted
from recordkit.sources.arrow.tar.endings import (
    CLASSES,
    IMAGES,
    alternatives,
    find_cuts,
    passed_over,
)
from recordkit.sources.images.entries import from_folders
from recordkit.sources.images.folders import Listing
from recordkit.text import some

LABEL = "label"

_LOOSE = "lies beside the folders, not in one"
_FEW_CLASSES = 10  # Beyond this, a folder for each record is no class.


@dataclass(slots=True)
class Record:
    archive: int
    stem: str
    split: str
    members: dict[str, int]  # By ending.
    label: str | None = None
    problem: str = ""

    @property
    def folder(self) -> str:
        return self.stem[: self.stem.rfind("/") + 1]

    @property
    def base(self) -> str:
        return self.stem.rpartition("/")[2]


class Grouping:
    """The `records` of some archives, each where its first member lies.

    Every other member is in the `account`. `splits` are those that the archives hold inside.
    """

    def __init__(
        self, names: Sequence[Sequence[str]], splits: Sequence[str], wanted: Wanted
    ) -> None:
        self._names, self._wanted = names, wanted
        self.account, self.notes, self.warnings = Account(), list[str](), list[str]()
        self.splits, self.named_for, self.has_classes = Splits(), "", False
        self.fields: dict[str, str] = {}  # Of the endings that do not name theirs.
        self.records = self._by_stem(splits)
        if self.records:
            inside = self._find_splits(is_given=any(splits))
            self._join_images()
            self._find_classes(any(splits) and not inside)

    def _by_stem(self, splits: Sequence[str]) -> list[Record]:
        kept, passed = [], defaultdict(list)
        for names in self._names:
            reasons = passed_over(names)
            kept.append([member for member in range(len(names)) if member not in reasons])
            for member, reason in reasons.items():
                passed[reason].append(names[member])
        self.account += total(left_out("member", *each) for each in passed.items())
        own = [[names[m] for m in each] for names, each in zip(self._names, kept, strict=True)]
        records, moved = [], None
        for archive, cuts in enumerate(find_cuts(own)):
            members = zip(kept[archive], own[archive], cuts, strict=True)
            records += (found := _records(archive, splits[archive], members))
            moved = moved or next((r.stem for r in found if "." in r.base), None)
        if moved:
            self.notes.append(f"Some stems hold dots, such as {moved!r}.")
        return records

    def _name(self, record: Record) -> str:
        return self._names[record.archive][next(iter(record.members.values()))]

    def _find_splits(self, is_given: bool) -> bool:
        """Return whether the members' names show several splits."""
        found = splits_of_tree([*map(self._name, self.records)])
        named = {*found.of} - {""}
        if is_given:
            self._warn_of_mixing(found.of)
        elif len(named) == 1 and all(found.of):
            self.named_for = min(named)
        else:
            self.splits = found
        if self.splits.of:
            for record, split in zip(self.records, found.of, strict=True):
                record.split, record.problem = split, record.problem or ("" if split else _LOOSE)
            usual = {ending for record in self.records if record.split for ending in record.members}
            self._leave_out([not r.split and usual.isdisjoint(r.members) for r in self.records])
        return len(named) > 1

    def _warn_of_mixing(self, inner: Sequence[str]) -> None:
        held: dict[str, dict[str, None]] = defaultdict(dict)
        for record, split in zip(self.records, inner, strict=False):
            held[record.split] |= {split: None} if split else {}
        self.warnings += [
            f"{split} gets all of its source: {', '.join(each)}. To keep those apart, give the "
            "archive with no split, under a name that has none."
            for split, each in held.items()
            if len(each) > 1
        ]

    def _leave_out(self, strays: Sequence[bool]) -> None:
        pairs = [*zip(self.records, strays, strict=True)]
        names = [self._names[r.archive][m] for r, out in pairs if out for m in r.members.values()]
        self.account += left_out("member", "of another kind", names)
        self.records = [record for record, out in pairs if not out]

    def _join_images(self) -> None:
        """Make one field of jpg and png, unless the options treat them differently."""

        def holders(ending: str) -> Iterator[Hashable]:
            # images/1.jpg and masks/1.png belong together, so they are not alternatives.
            held = {(r.folder, each) for r in self.records for each in r.members if each in images}
            by_folder = len(held) == len({folder for folder, _ in held})
            own = (r for r in self.records if ending in r.members)
            return ((r.split, r.base) if by_folder else id(r) for r in own)

        counts = Counter(ending for record in self.records for ending in record.members)
        images = {ending for ending in counts if ending.rpartition(".")[2] in IMAGES}
        selection = self._wanted.selection
        for field, endings in alternatives(counts, holders).items():
            renamed = [ending for ending in endings if ending in selection.rename]
            if not renamed[1:] and {*selection.fields, *selection.drop}.isdisjoint(endings):
                self.fields |= dict.fromkeys(endings, name := next(iter(renamed), field))
                shown = selection.rename.get(name, name)
                self.notes.append(f"The endings {', '.join(endings)} make one field, {shown}.")

    def _find_classes(self, by_archive: bool) -> None:
        """Folders are classes where a record is one file. Otherwise they are so only on request."""
        wanted = self._wanted
        endings = {ending for record in self.records for ending in record.members}
        asked = wanted.label in (LABEL, "folder") and wanted.label not in endings
        classed = {*CLASSES} & {e.rpartition(".")[2] for e in endings}
        if LABEL in endings or (not asked and (wanted.label or classed)):
            return
        strays = self._strays()
        kept = [r for n, r in enumerate(self.records) if not (strays and strays[n])]
        labels, loose = _classes(kept, by_archive)
        names = sorted({*filter(None, labels.values())})
        if len(names) < (1 if asked else 2):
            return
        if not asked and (strays is None or len(names) == len(kept) > _FEW_CLASSES):
            self.notes.append(f"--label folder would make classes of the folders {some(names, 3)}.")
            return
        self.has_classes = True
        if asked:
            wanted.label = wanted.needed = LABEL
        if strays:
            self._leave_out(strays)
        for record in self.records if wanted.inside((LABEL,)) else ():
            record.label = labels.get(place := (record.split, record.folder))
            record.problem = record.problem or (_LOOSE if place in loose else "")

    def _strays(self) -> list[bool] | None:
        """Where a record is one file, mark the few that are of another kind than the rest."""
        if any(len(record.members) > 1 for record in self.records):
            return None
        fields = [self.fields.get(e, e) for record in self.records for e in record.members]
        ((usual, count),) = Counter(fields).most_common(1)
        others = [r for r, field in zip(self.records, fields, strict=True) if field != usual]
        bases = {r.base for r, f in zip(self.records, fields, strict=True) if others and f == usual}
        matter = (r.base in bases or min(r.members).rpartition(".")[2] in IMAGES for r in others)
        return None if len(others) >= count or any(matter) else [f != usual for f in fields]


def _records(archive: int, split: str, members: Iterator[tuple[int, str, int]]) -> list[Record]:
    """A stem that comes again, with all the same endings, is another record."""
    records, latest, again = list[Record](), dict[str, Record](), list[tuple[Record, Record]]()
    record = None
    for member, name, cut in members:
        stem, ending = name[:cut], sys.intern(name[cut + 1 :].lower())
        before, record = record, latest.get(stem)
        if record is None or (ending in record.members and record is not before):
            records.append(new := Record(archive, stem, split, {}))
            again += [(record, new)] if record else []
            record = latest[stem] = new
        elif ending in record.members:
            record.problem = f"has the ending {ending!r} twice"
        record.members[ending] = member
    for first, second in again:
        if first.members.keys() != second.members.keys():
            twice = min(first.members.keys() & second.members.keys())
            first.problem = second.problem = f"has the ending {twice!r} twice"
    return records


_Place = tuple[str, str]  # A split, and a folder.


def _classes(
    records: Sequence[Record], by_archive: bool
) -> tuple[dict[_Place, str | None], set[_Place]]:
    """Return the class of each folder, by the rule for images, and the folders that lack one."""
    places = dict.fromkeys((record.split, record.folder) for record in records)
    names = {p: f"{p[0]}/{p[1]}x" if by_archive else f"{p[1]}x" for p in places}
    given = {split: split for split, _ in places} if by_archive else None
    listing = Listing(Path(), {name: name for name in sorted(names.values())}, given=given)
    entries, _ = from_folders(listing, defaultdict(list), True)
    found = {entry.name: entry.label for entry in entries}
    labels = {place: found[name] for place, name in names.items() if name in found}
    return labels, places.keys() - labels.keys()
