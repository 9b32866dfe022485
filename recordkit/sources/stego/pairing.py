"""Match covers with their stego versions by name, and put the pairs into their lists' splits."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from recordkit.account import left_out, total
from recordkit.dataset.split_names import Splits, in_usual_order
from recordkit.sources.images.folders import (
    Listing,
    left_out_files,
    not_images,
    plain_path,
    without_ending,
)
from recordkit.sources.images.list_columns import ListReader
from recordkit.sources.images.lists import Line, clean_path, read_list
from recordkit.storage.paths import Location
from recordkit.storage.url import Url
from recordkit.text import some


@dataclass(frozen=True)
class Pair:
    split: str  # Empty where there are none.
    name: str
    paths: tuple[str | Url, ...]  # The cover's first.


class Pairing:
    """`pairs` are those that can be converted. `faults` says, by kind, why others cannot."""

    def __init__(self, folders: Sequence[Listing], lists: Mapping[str, Location]) -> None:
        self._folders = folders
        self.faults: dict[str, list[str]] = defaultdict(list)
        read = {*map(plain_path, lists.values())}
        others = [path for f in folders for path in f.others if plain_path(path) not in read]
        self.account = total(folder.passed_over for folder in folders) + not_images(others)
        self.warnings: list[str] = []
        # Endings may differ between folders, unless one folder needs them to tell files apart.
        self._ambiguous = {
            stem
            for folder in folders
            for stem, count in Counter(map(without_ending, folder.images)).items()
            if count > 1
        }
        self._names = [{self._key(name): name for name in folder.images} for folder in folders]
        self._known = {key for names in self._names for key in names}
        if lists:
            self.splits = Splits.named([*lists], [*map(str, lists.values())])
            self.pairs = self._from_lists(lists)
        else:
            self.pairs = self._from_folders()

    def _from_folders(self) -> list[Pair]:
        pairs = [pair for key in sorted(self._known) if (pair := self._pair("", key, ""))]
        self.splits = found = self._folders[0].splits([pair.name for pair in pairs])
        if not found.of:
            return pairs
        pairs = [replace(pair, split=split) for pair, split in zip(pairs, found.of, strict=True)]
        loose = (pair.paths[0] for pair in pairs if not pair.split)
        self.faults["loose"] += [f"{path} lies beside the folders, not in one." for path in loose]
        order = in_usual_order(found.of)
        return sorted((pair for pair in pairs if pair.split), key=lambda p: order.index(p.split))

    def _key(self, name: str) -> str:
        stem = without_ending(name)
        return name if stem in self._ambiguous else stem

    def _orphan(self, key: str) -> str | None:
        has = [key in names for names in self._names]
        if all(has):
            return None
        found = has.index(True)
        lacking = (str(f.root) for f, there in zip(self._folders, has, strict=True) if not there)
        path = self._folders[found].images[self._names[found][key]]
        return f"{path} is an orphan: its partner is missing from {' and '.join(lacking)}."

    def _pair(self, split: str, key: str, where: str) -> Pair | None:
        if orphan := self._orphan(key):
            self.faults["orphan"].append(where + orphan)
            return None
        paths = (f.images[names[key]] for f, names in zip(self._folders, self._names, strict=True))
        return Pair(split, self._names[0][key], tuple(paths))

    def _look_up(self, path: str) -> tuple[str, str] | None:
        """Return the key of the longest tail of a path that is known, and what stood before it."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            if (key := self._key("/".join(parts[start:]))) in self._known:
                return key, "/".join(parts[:start])
        return None

    def _resolve(self, line: Line) -> tuple[str, str] | None:
        """Return the line's key, and what tells it from a line for the pair's other half."""
        # Try a label first: read whole, "cover/1.pgm stego/2.pgm" would pass for a path to 2.pgm.
        if not (readings := line.readings()):
            self.faults["cells"].append(f"{line} has more cells than the header.")
            return None
        whole, *labelled = readings
        exact = self._key(whole[0]) in self._known
        for path, label in [whole] if exact else [*labelled, whole]:
            if found := self._look_up(path):
                if label and without_ending(label) != label:
                    other = self._look_up(clean_path(label))
                    if not other or other[0] != found[0]:
                        self.faults["mismatch"].append(
                            f"{line}: pairs match by name, and these differ."
                        )
                        return None
                others = [*line.row.others.values()] if line.row else []
                return found[0], f"{found[1]} {label} {others}"
        path = (labelled or [whole])[0][0]
        if path in self._ambiguous:
            self.faults["ambiguous"].append(
                f"{line}: several files are called {path}. Add the ending."
            )
        elif not line.is_heading:
            self.faults["missing"].append(f"{line}: {line.text!r} is missing from the folders.")
        return None

    def _lines(self, file: Location) -> list[Line]:
        """Return a list's lines. Of a table, only the names count, and any of the other half."""
        reader = ListReader(names_pairs=True)
        lines = reader.arranged(read_list(file, self.warnings), self._key_of)
        unread = dict.fromkeys(name for line in lines if line.row for name in line.row.others)
        self.account += reader.account + left_out("column", "of the lists", [*unread])
        return lines

    def _key_of(self, path: str) -> str | None:
        found = self._look_up(path)
        return found[0] if found else None

    def _from_lists(self, lists: Mapping[str, Location]) -> list[Pair]:
        mentions: dict[str, list[tuple[str, str, Line]]] = defaultdict(list)
        for split, file in lists.items():
            for line in self._lines(file):
                if found := self._resolve(line):
                    mentions[found[0]].append((split, found[1], line))
        pairs = []
        for key, ((split, _, first), *rest) in mentions.items():
            if elsewhere := [(other, line) for other, _, line in rest if other != split]:
                self.faults["two splits"].append(
                    f"{key} is in two splits: {split} ({first}) and {elsewhere[0][0]} ({elsewhere[0][1]})."
                )
                continue
            halves = {half for _, half, _ in mentions[key]}
            if len(halves) <= len(rest) or len(halves) > len(self._folders):
                self.faults["twice"].append(
                    f"{key} is listed twice: {first} and line {rest[-1][2].number}."
                )
            if pair := self._pair(split, key, f"{first}: "):
                pairs.append(pair)
        unlisted = sorted(self._known - mentions.keys())
        each = [*zip(self._folders, self._names, strict=True)]
        files = [f.images[names[key]] for key in unlisted for f, names in each if key in names]
        self.account += left_out_files("that no list names", files)
        if orphans := [orphan for key in unlisted if (orphan := self._orphan(key))]:
            self.warnings.append("Among the files that no list names:\n" + some(orphans, 6, "\n"))
        return pairs
