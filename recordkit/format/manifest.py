"""manifest.json: the one file that says what a dataset is. It is read as untrusted input."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from recordkit.errors import DamagedDatasetError, InputError, OptionError, one_of, whole_number
from recordkit.format import framing, wire
from recordkit.format.deflate import MOST_RATIO
from recordkit.format.layout import Layout, common_layout
from recordkit.kinds import kind_of
from recordkit.schema import (
    MAX_RECORD_BYTES,
    compressed_names,
    label_classes,
    notes_of,
    notes_to_json,
    schema_from_json,
    schema_to_json,
    value_count,
    with_classes,
    with_notes,
)
from recordkit.storage.paths import Location, reading

FORMAT_VERSION = 2  # The newest. A dataset states the oldest that can express it.
MANIFEST = "manifest.json"
WORK_FOLDER = ".recordkit"  # Present only while a conversion is running or unfinished.
OUR_FILE = re.compile(
    r"(manifest|dataset_info|features)\.json|.+\.labels\.txt"
    r"|[\w-]+-\d{5,}-of-\d{5,}\.(tfrecord(\.gz)?|index|idx)"
)
TAIL_BYTES = 8
# Facts among the options of a version.
DIGEST, GIVEN_SPLITS, GIVEN_GROUPS = "digest", "given_splits", "given_groups"
MAX_MANIFEST_BYTES = 512_000_000
MAX_RECORDS = 2**40

_CLOSING = b' "crc32c": "%08x"\n}\n'
_CLOSING_SIZE = len(_CLOSING % 0)
_MAX_UNSEEN_VALUES = 16_000_000


@dataclass(frozen=True)
class FileInfo:
    """A file in the dataset's folder."""

    name: str
    bytes: int
    crc32c: str


@dataclass(frozen=True)
class ShardInfo(FileInfo):
    """A shard. Its records all take `record_bytes` with their framing, or else that is None."""

    records: int
    raw_bytes: int  # Before compression.
    record_bytes: int | None
    tail: str  # The last bytes, in hex: a checksum that tells this shard from another at a glance.
    compression: str | None = None
    index: FileInfo | None = None
    text_index: FileInfo | None = None

    @property
    def files(self) -> list[FileInfo]:
        """The shard and its indexes."""
        return [file for file in (self, self.index, self.text_index) if file]


@dataclass(frozen=True)
class Version:
    """What the dataset was after its conversion, or after an append. Lists only ever grow."""

    shards: dict[str, int]  # How many each split had,
    classes: dict[str, int]  # and each class field.
    skipped: int
    fixed: bool  # The layout of the shards that it added.
    string_bytes: Sequence[int]
    options: dict[str, Any]
    crc32c: str | None = None  # The checksum of its manifest, once a later one has replaced that.


@dataclass(frozen=True)
class Manifest:
    layout: Layout
    splits: dict[str, tuple[ShardInfo, ...]]
    options: dict[str, Any] = field(default_factory=dict)  # Those that decide the bytes.
    extras: tuple[FileInfo, ...] = ()  # Files for other tools.
    skipped: tuple[str, ...] = ()
    versions: tuple[Version, ...] = ()  # None are listed until there are two.

    @property
    def version(self) -> int:
        return max(1, len(self.versions))

    @property
    def options_by_version(self) -> list[dict[str, Any]]:
        return [version.options for version in self.versions] or [self.options]

    @property
    def group_by(self) -> str | None:
        """The field whose equal values stay in one split."""
        named = (each.get("group_by") for each in self.options_by_version)
        return next(filter(None, named), self.options.get(GIVEN_GROUPS))

    @property
    def given_splits(self) -> set[str]:
        """The splits that began as a source's own, and not by dividing records."""
        before = [{}, *(version.shards for version in self.versions)]
        each = zip(before, self.options_by_version, strict=False)
        return {n for old, options in each for n in options.get(GIVEN_SPLITS, ()) if n not in old}

    def layout_of(self, number: int) -> Layout:
        """Return the layout of the shards that a version added, with the classes that it had."""
        if not self.versions:
            return self.layout
        version = self.versions[number - 1]
        return self._layout(version.classes, version.fixed, tuple(version.string_bytes))

    def _layout(self, counts: Mapping[str, int], fixed: bool, rooms: tuple[int, ...]) -> Layout:
        schema = self.layout.schema
        fewer = {
            name: with_classes(each, label_classes(each)[: counts[name]])
            for name, each in schema.items()
            if label_classes(each) and counts[name] < len(label_classes(each))
        }
        return Layout(
            with_notes({**schema, **fewer}, notes_of(schema)) if fewer else schema, fixed, rooms
        )

    @cached_property
    def shard_layouts(self) -> list[Layout]:
        """For each version, a layout that reads its shards. It may name classes that came later.

        Versions share these, so that opening takes no longer for their number times the classes.
        """
        names = [name for name, each in self.layout.schema.items() if label_classes(each)]
        known: dict[object, Layout] = {}
        layouts = []
        for version in self.versions:
            sizes = (whole_number("classes", version.classes[name], 1) for name in names)
            counts = tuple(128 ** wire.varint_size(size - 1) for size in sizes)
            how = version.fixed, tuple(version.string_bytes)
            if (counts, how) not in known:
                known[counts, how] = self._layout(dict(zip(names, counts, strict=True)), *how)
            layouts.append(known[counts, how])
        return layouts or [self.layout]

    @cached_property
    def layouts(self) -> dict[str, list[Layout]]:
        """By split, the layout of each shard."""
        found: dict[str, list[Layout]] = {name: [] for name in self.splits}
        counts = [v.shards for v in self.versions] or [{n: len(s) for n, s in self.splits.items()}]
        for shards, layout in zip(counts, self.shard_layouts, strict=True):
            for name, count in shards.items():
                found[name] += [layout] * (count - len(found[name]))
        return found

    def added_by(self, number: int) -> dict[str, tuple[ShardInfo, ...]]:
        """Return the shards that a version added."""
        if not self.versions:
            return self.splits
        before = self.versions[number - 2].shards if number > 1 else {}
        counts = self.versions[number - 1].shards.items()
        return {n: added for n, end in counts if (added := self.splits[n][before.get(n, 0) : end])}

    def as_of(self, number: int) -> "Manifest":
        """Return the dataset as it was. The files for other tools describe only the latest."""
        if number == self.version:
            return self
        version = self.versions[number - 1]
        return Manifest(
            common_layout(self.layout_of(number).schema, self.shard_layouts[:number]),
            {name: self.splits[name][:count] for name, count in version.shards.items()},
            self.options,
            skipped=self.skipped[: version.skipped],
            versions=self.versions[:number],
        )

    @property
    def shards(self) -> list[ShardInfo]:
        return [shard for shards in self.splits.values() for shard in shards]

    @property
    def files(self) -> list[FileInfo]:
        """Every file of the dataset but the manifest."""
        return [*(file for shard in self.shards for file in shard.files), *self.extras]


def check_split_name(name: object) -> str:
    """Return a name that is safe in a file name, and that TFDS accepts."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,49}", name):
        raise OptionError(
            f"A split cannot be called {name!r}. Use up to 50 letters, digits, _ and -."
        )
    if name.lower() == "all":
        raise OptionError("A split cannot be called 'all': TFDS keeps that name. Try 'train'.")
    return name


def first_count(shards: Sequence[ShardInfo]) -> int:
    """Return the total in the names of a split's shards. Appends leave it as it was."""
    match = re.search(r"-of-(\d{1,9})\.", shards[0].name)
    return int(match[1]) if match else len(shards)


def shard_from_json(shard: dict[str, Any]) -> ShardInfo:
    """Undo `dataclasses.asdict`."""
    indexes = {key: FileInfo(**shard[key]) for key in ("index", "text_index") if shard.get(key)}
    return ShardInfo(**{**shard, **indexes})


def dump_manifest(manifest: Manifest) -> bytes:
    """Return the file's bytes. The last member is the CRC32C of all the lines before it."""
    layout = manifest.layout
    content: dict[str, Any] = {
        "format": "recordkit",
        "format_version": 2 if compressed_names(layout.schema) else 1,
        "schema": schema_to_json(layout.schema),
        "layout": {"fixed": layout.fixed, "string_bytes": layout.string_bytes},
        "options": manifest.options,
        "splits": {
            name: {"records": sum(s.records for s in shards), "shards": [*map(asdict, shards)]}
            for name, shards in manifest.splits.items()
        },
        "extras": [asdict(file) for file in manifest.extras],
        "skipped": manifest.skipped,
    }
    content |= {"versions": [*map(asdict, manifest.versions)]} if manifest.versions else {}
    content |= {"notes": notes} if (notes := notes_to_json(layout.schema)) else {}
    body = json.dumps(content, indent=1).removesuffix("\n}").encode() + b",\n"
    return body + _CLOSING % framing.crc32c(body)


def is_sealed(text: bytes) -> bool:
    """Say whether a manifest matches its own checksum."""
    return text[-_CLOSING_SIZE:] == _CLOSING % framing.crc32c(memoryview(text)[:-_CLOSING_SIZE])


def looks_like_ours(start: bytes) -> bool:
    """Tell by its first bytes our manifest, however damaged, from another program's."""
    return b'"recordkit"' in start or b'"format_version"' in start or not start


def read_manifest(path: Location) -> Manifest:
    """Return the manifest in a file, or say why it cannot be trusted."""
    with reading(path):
        if path.stat().st_size > MAX_MANIFEST_BYTES or not path.is_file():
            raise _damaged(path, "it is not a file of at most 512 MB")
        text = path.read_bytes()
    # Parsing takes many times a file's size in memory, so only a sealed one is parsed.
    stated = re.search(rb'"format_version":\s*(\d{1,9})\b', text[:200])
    if stated and int(stated[1]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {int(stated[1])}, and this recordkit reads up to version "
            f"{FORMAT_VERSION}. Upgrade recordkit."
        )
    if not is_sealed(text):
        raise _damaged(path, "it does not match its checksum, so it was edited or corrupted")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged(path, "it is not JSON") from None
    if not isinstance(content, dict) or content.get("format") != "recordkit":
        raise _damaged(path, "it is not a recordkit manifest")
    try:
        return _checked(content)
    except OptionError as error:
        raise _damaged(path, str(error).rstrip(".")) from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(path, f"an entry is missing or wrong ({error})") from None


def _damaged(path: Location, reason: str) -> DamagedDatasetError:
    return DamagedDatasetError(
        f"{path}: {reason}. Restore it, convert again with --overwrite, or run `recordkit repair`."
    )


def _checked(content: dict[str, Any]) -> Manifest:
    one_of("format_version", content["format_version"], range(1, FORMAT_VERSION + 1))
    rooms = tuple(whole_number("string_bytes", n) for n in content["layout"]["string_bytes"])
    schema = with_notes(schema_from_json(content["schema"]), content.get("notes", {}))
    manifest = Manifest(
        Layout(schema, bool(content["layout"]["fixed"]), rooms),
        {
            check_split_name(name): tuple(map(shard_from_json, split["shards"]))
            for name, split in content["splits"].items()
        },
        dict(content["options"]),
        tuple(FileInfo(**file) for file in content["extras"]),
        tuple(map(str, content["skipped"])),
        tuple(Version(**version) for version in content.get("versions", ())),
    )
    for file in manifest.files:
        whole_number("bytes", file.bytes)
        if not re.fullmatch(r"[^/\\\0\ud800-\udfff]{1,255}", file.name) or file.name in (".", ".."):
            raise OptionError(f"{file.name!r} is not the name of a file inside the folder")
    if len({file.name for file in manifest.files}) < len(manifest.files):
        raise OptionError("it lists a file twice")
    _check_versions(manifest)
    for name, shards in manifest.splits.items():
        for shard, layout in zip(shards, manifest.layouts[name], strict=True):
            _check_shard(shard, layout)
    for name, shards in manifest.splits.items():
        total = sum(shard.records for shard in shards)
        if not 0 < total <= MAX_RECORDS or total != content["splits"][name]["records"]:
            raise OptionError(f"the record count of {name!r} is wrong")
    if not manifest.splits:
        raise OptionError("it has no splits")
    # A missing value is read as zeros, so its size is not borne out by any file.
    room = max(_MAX_UNSEEN_VALUES, *(8 * shard.raw_bytes for shard in manifest.shards))
    for name, each in manifest.layout.schema.items():
        most = room * (MOST_RATIO if each.compressed else 1)
        if not kind_of(each).holds_files and value_count(each) > most:
            raise OptionError(f"{name!r} is {each}, far more than any shard holds")
    return manifest


def _check_versions(manifest: Manifest) -> None:
    counts = [version.shards for version in manifest.versions]
    for earlier, later in pairwise([*counts, {n: len(s) for n, s in manifest.splits.items()}]):
        if not earlier or any(whole_number("shards", n, 1) > later[s] for s, n in earlier.items()):
            raise OptionError("its versions do not agree with its splits")
    for version in manifest.versions:
        whole_number("skipped", version.skipped)
    for options in manifest.options_by_version:
        names = [options.get(key) or "" for key in ("group_by", "stratify", GIVEN_GROUPS)]
        if not all(isinstance(name, str) for name in [*names, *options.get(GIVEN_SPLITS, ())]):
            raise OptionError("its options name a field or a split by something that is not text")
    layouts = manifest.shard_layouts
    if manifest.layout.geometry != common_layout(manifest.layout.schema, layouts).geometry:
        raise OptionError("its versions do not agree with its layout")


def _check_shard(shard: ShardInfo, layout: Layout) -> None:
    records = whole_number("records", shard.records, 1)
    raw = whole_number("raw_bytes", shard.raw_bytes, records * framing.OVERHEAD)
    if shard.record_bytes is None:
        sized = bool(shard.compression or (shard.index and shard.index.bytes == 8 * records))
    else:
        sized = whole_number("record_bytes", shard.record_bytes) * records == raw
    if not (
        sized
        and len(bytes.fromhex(shard.tail)) == TAIL_BYTES
        and raw <= min(records * MAX_RECORD_BYTES, 2**56)
        and shard.compression in (None, "gzip")
        and (raw <= shard.bytes * MOST_RATIO if shard.compression else raw == shard.bytes)
        and (not layout.fixed or shard.record_bytes == layout.frame_size)
    ):
        raise OptionError(f"the sizes of {shard.name} do not agree with each other")
