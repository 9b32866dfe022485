"""Finding other people's TFRecord files, and telling their compression and their splits."""

import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from recordkit.account import Account, left_out, total
from recordkit.dataset.split_names import in_usual_order, kept_spelling, splits_of_files
from recordkit.errors import InputError
from recordkit.format import framing, tfds
from recordkit.format.manifest import MANIFEST, looks_like_ours
from recordkit.storage.client import RefusedError
from recordkit.storage.finding import (
    find_inputs,
    is_hidden,
    names_a_range,
    why_passed_over,
    without,
)
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import (
    Location,
    PathLike,
    common_folder,
    in_order,
    location,
    reading,
    walk_files,
)
from recordkit.storage.url import Url
from recordkit.text import plural, some

_OTHER = "of another kind"
_RECORD_NAME = re.compile(r"(?i)tfrec|\.records?(\.|-|$)|-\d+-of-\d+")
_SIDE_FILE = re.compile(r"(?i)\.(idx|index|tfindex|json|crc|md5|sha\d*|txt|md|py|csv|pbtxt|tmp)$")
_NUMBERED = re.compile(r"(.*-)(\d+)-of-(\d{1,7})(\D.*)?")


@dataclass(frozen=True)
class Collection:
    """The files of each split, and the record counts that TFDS's metadata promises."""

    splits: dict[str, list[Location]]
    promised: dict[Location, int] = field(default_factory=dict)
    doubt: str = ""  # Why a split may be several.
    account: Account = field(default_factory=Account)  # Of the files that were passed over.
    warnings: Sequence[str] = ()

    @property
    def files(self) -> list[Location]:
        return [path for paths in self.splits.values() for path in paths]

    @property
    def root(self) -> Location:
        return common_folder(self.files)


def compression_of(start: bytes) -> str | None:
    """Tell the compression from a file's first bytes."""
    # The header's checksum comes first: a plain file's length can look like gzip's magic.
    if framing.payload_length(start) is not None:
        return None
    if start[:3] == b"\x1f\x8b\x08":
        return "gzip"
    # Zlib's mark is weak. Zeros where a length has its high bytes show a plain, damaged file.
    is_zlib = start[:1] == b"x" and int.from_bytes(start[:2], "big") % 31 == 0
    return "zlib" if is_zlib and start[4:8] != bytes(4) else None


def holds_records(path: Location) -> bool:
    """Say whether a file starts with a valid frame header, once decompressed."""
    start = InputFile.of(path).start(1 << 16)
    if compression_of(start):
        try:
            start = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(start, framing.HEADER)
        except zlib.error:
            return False
    return framing.payload_length(start) is not None


def find_files(paths: list[Location]) -> Collection:
    """Return the TFRecords in files, patterns and folders, or in one TFDS folder."""
    if len(paths) == 1 and not names_a_range(paths[0]):
        if unlisted := _from_unlisted_tfds(paths[0]):
            return unlisted
        if paths[0].is_dir():
            return _accounted(paths[0])
    files, account, warnings = list[Location](), Account(), list[str]()
    for path in paths:
        is_range = names_a_range(path)
        if not is_range and path.is_dir():
            own = _accounted(path)
            files, account = [*files, *own.files], account + own.account
            warnings += own.warnings
        elif not is_range and len(paths) == 1 and path.exists():
            files.append(path)
        else:
            found = find_inputs(path)
            side = {f for f in found.files if _SIDE_FILE.search(f.name) and not holds_records(f)}
            files += [file for file in found.files if file not in side]
            account += found.account + left_out("file", _OTHER, sorted(map(str, side)))
    named = _by_name(find_inputs(files).files)
    warnings = list(dict.fromkeys([*warnings, *named.warnings]))
    return replace(named, account=without(account, {*map(str, files)}), warnings=warnings)


def _from_unlisted_tfds(folder: Location) -> Collection | None:
    """Return a TFDS folder that cannot be listed. Its metadata names every shard."""
    if not isinstance(folder, Url):
        return None
    with suppress(RefusedError):
        if not folder.is_on_web_server:
            folder.exists()
            return None
    return _from_tfds(folder) if (folder / tfds.INFO).can_read() else None


def _accounted(folder: Location) -> Collection:
    """Return a folder's TFRecords, with an account of every other file below it."""
    below = dict(sorted(walk_files(folder, is_hidden), key=lambda item: item[0]))
    _check_holds_no_datasets(folder, below)
    found, entries, lost = _in_folder(folder), [], []
    taken = {*map(str, found.files)}
    for name, path in ((n, location(p)) for n, p in below.items() if str(p) not in taken):
        reason = why_passed_over(name)
        if not reason and _RECORD_NAME.search(path.name) and not _SIDE_FILE.search(path.name):
            lost.append(path)
        else:
            entries.append(left_out("file", reason or _OTHER, [str(path)]))
    remedy = "To read them, give their folders or a pattern. To leave them out, name the others."
    entries.append(left_out("file", "beside those that are read", [*map(str, lost)], remedy))
    return replace(found, account=total(entries))


def _check_holds_no_datasets(folder: Location, below: Mapping[str, PathLike]) -> None:
    """Joined, their shards would lose their manifests, and their splits would mix."""
    marks: dict[str, PathLike] = {
        name.rpartition("/")[0]: path
        for name, path in below.items()
        if name.endswith((f"/{MANIFEST}", f"/{tfds.INFO}")) and not why_passed_over(name)
    }
    ours = [
        name
        for name in marks
        if (path := below.get(f"{name}/{MANIFEST}"))
        and looks_like_ours(InputFile.of(path).start(200))
    ]
    if (len(marks) > 1 or ours) and not _records_in(folder):
        inside = [f"{folder}/{name}" for name in (marks if len(marks) > 1 else ours)]
        if len(inside) > 1 or len({name.partition("/")[0] for name in below}) > 1:
            raise InputError(
                f"{folder} is not a dataset, but holds {plural(len(inside), 'dataset')}: "
                f"{some(inside)}. Give one of those. `recordkit convert tfrecord` merges several."
            )


def _listing(folder: Location) -> list[Location]:
    with reading(folder):
        return in_order(path for path in folder.iterdir() if not _is_clutter(path))


def _is_clutter(path: Location) -> bool:
    return bool(why_passed_over(path.name) or why_passed_over(f"{path.name}/x"))


def _records_in(folder: Location) -> list[Location]:
    files = [path for path in _listing(folder) if path.is_file()]
    intact = {path for path in files if holds_records(path)}
    # A file that is named like the others is a shard too, however damaged or empty it is.
    patterns = {re.sub(r"\d+", "", path.name) for path in intact}
    return [
        path
        for path in files
        if path in intact
        or re.sub(r"\d+", "", path.name) in patterns
        or (_RECORD_NAME.search(path.name) and not _SIDE_FILE.search(path.name))
    ]


def _records_below(folder: Location, depth: int) -> list[Location]:
    if (files := _records_in(folder)) or depth < 2:
        return files
    below = [path for path in _listing(folder) if path.is_dir()]
    return [file for path in below for file in _records_below(path, depth - 1)]


def _in_folder(folder: Location, depth: int = 3) -> Collection:
    if collection := _from_tfds(folder):
        return collection
    if files := _records_in(folder):
        named, info = _by_name(files), folder / tfds.INFO
        unused = [f"{info} is not as TFDS writes it, so it is not used."] if info.is_file() else []
        return replace(named, warnings=[*unused, *named.warnings])
    below = [path for path in _listing(folder) if path.is_dir()]
    if len(below) == 1 and depth:
        return _in_folder(below[0], depth - 1)
    found = {path.name: files for path in below if (files := _records_below(path, depth))}
    if found and all(kept_spelling(name) == name for name in found):
        return Collection(found)
    if found and len((named := _by_name([f for fs in found.values() for f in fs])).splits) > 1:
        return named
    hint = (
        f"Give one of its folders: {some([*found])}."
        if found
        else "Make one with `recordkit convert`."
    )
    raise InputError(
        f"{folder} is not a dataset: it has no manifest.json and no TFRecord files. {hint}"
    )


def _by_name(files: list[Location]) -> Collection:
    """Files whose names all say train, test and so on make those splits. Any others make one."""
    sets: dict[tuple[Location, str, int], set[int]] = defaultdict(set)
    splits: dict[str | None, list[Location]] = defaultdict(list)
    for path in files:
        splits[kept_spelling(path.name)].append(path)
        if match := _NUMBERED.fullmatch(path.name):
            sets[path.parent, match[1], int(match[3])].add(int(match[2]))
    warnings = [
        f"{parent / prefix}*: reading {len(numbers):,} of {plural(count, 'shard')}."
        for (parent, prefix, count), numbers in sets.items()
        if len(numbers) < count
    ]
    found = splits_of_files([*map(str, files)])
    # The old spellings stand, unless they would join sets that the rule for all names keeps apart.
    if None not in splits and len(splits) > 1 and len(splits) >= len(found.origins):
        kept = {name or "": paths for name, paths in splits.items()}
        return Collection(kept, doubt=found.doubt if found.joins else "", warnings=warnings)
    pairs = list(zip(found.of or ["train"] * len(files), files, strict=True))
    order = in_usual_order(split for split, _ in pairs)
    return Collection(
        {s: [f for of, f in pairs if of == s] for s in order}, doubt=found.doubt, warnings=warnings
    )


def _from_tfds(folder: Location) -> Collection | None:
    path = folder / tfds.INFO
    if not path.is_file():
        return None
    collection = Collection({})
    try:
        with reading(path):
            info = json.loads(path.read_bytes())
        if info.get("fileFormat", "tfrecord") != "tfrecord":
            raise InputError(f"{folder} holds {info['fileFormat']} files, not TFRecords.")
        for split in info["splits"]:
            template = split.get(
                "filepathTemplate", "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
            )
            lengths, width = split["shardLengths"], max(5, len(str(len(split["shardLengths"]))))
            for number, length in enumerate(lengths):
                index, count = f"{number:0{width}d}", f"{len(lengths):0{width}d}"
                words = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
                words |= {
                    "SHARD_INDEX": index,
                    "NUM_SHARDS": count,
                    "SHARD_X_OF_Y": f"{index}-of-{count}",
                }
                name = "".join(str(words.get(part, part)) for part in re.split("[{}]", template))
                if os.path.isabs(name) or ".." in Path(name).parts or "\0" in name:
                    raise InputError(f"{path} names {name!r}, which is not inside its folder.")
                collection.splits.setdefault(str(split["name"]), []).append(folder / name)
                collection.promised[folder / name] = int(length)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return collection if collection.splits else None
