"""One shard: check that it is the file that was promised, and fetch frames from it."""

import mmap
import os
import resource
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from recordkit import native
from recordkit.columns import Array, Ints, Ragged
from recordkit.dataset.frame_reader import FrameReader
from recordkit.errors import DamagedDatasetError
from recordkit.format import framing, scan, spans
from recordkit.format.checksums import checksum_fault, file_fault
from recordkit.format.manifest import TAIL_BYTES, FileInfo, ShardInfo
from recordkit.storage.cache import cache_cap, copy_of
from recordkit.storage.local import map_file
from recordkit.storage.marks import Mark, Watch, any_changed, local_mark
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, reading
from recordkit.storage.ranges import CHANGED
from recordkit.storage.replies import of_unknown_size
from recordkit.storage.tables import MemoryTable
from recordkit.storage.url import Status

REMEDY = "Run `recordkit verify` on the dataset to list all the damage."


class Origin(Protocol):
    """Where a dataset was opened from. It pickles small."""

    def check_unchanged(self, shard: Location) -> None:
        """Raise if the shard no longer belongs to the dataset that was opened."""

    def open(self) -> Any:
        """Open the same dataset again, perhaps in another process."""


def _fault(path: Location, file: FileInfo) -> str | None:
    return file_fault(path.parent, replace(file, name=path.name))


@dataclass(frozen=True, eq=False)
class _Mapping:
    data: Array
    ends: Array | None

    @cached_property
    def file_size(self) -> Callable[[], int]:
        """Asks the system for the present size of the shard's file."""
        return _map_of(self.data).size


_kept: "weakref.WeakSet[_Mapping]" = weakref.WeakSet()


def _may_keep_another() -> bool:
    """Each map holds a descriptor, and a shard may have two. Leave the program at least half."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return len(_kept) < min(limit // 4 if limit > 0 else 16384, 16384)


_copies_in_use: "OrderedDict[weakref.ref[Shard], None]" = OrderedDict()  # The latest comes last.


def _release_evicted() -> None:
    """Unmap copies that have left the cache, or they would keep their room on the disk.

    Those used last stay, so that processes at different places cannot evict each other for ever.
    """
    room = cache_cap() * 2 // 3  # Two groups of shards.
    for reference in reversed(list(_copies_in_use)):
        shard = reference()
        room -= shard.info.bytes if shard else 0
        if not shard or (room < 0 and any(copy.evicted for copy in shard.copies)):
            _copies_in_use.pop(reference, None)
            if shard:
                shard._mapping = None


class Shard:
    """A shard's file. It is mapped at first use, and stays so while descriptors are to spare."""

    def __init__(
        self, info: ShardInfo, folder: Location, origin: Origin, listed: Mapping[str, Status]
    ) -> None:
        self.listed = listed  # The folder's files when the dataset was opened, if a store said.
        self.info, self.path, self.origin = info, folder / info.name, origin
        self.is_remote = not medium_of(self.path).can_map
        self._mapping: _Mapping | None = None
        self._as_opened: Mark | None = None
        self._sound_index: Mark | None = None  # The index's mark when its checksum was last right.
        self._watch = Watch({})  # The dataset's own files, once they are mapped.
        self.index: Location | None = None
        if info.index:  # That of a foreign file lies in the local cache.
            name = info.index.name
            self.index = Path(name) if os.path.isabs(name) else folder / name
        places = ((self.path, info), (self.index, info.index))
        copies = (copy_of(at, f.bytes, f.crc32c, self.damage) for at, f in places if at and f)
        self.copies = [copy for copy in copies if copy]

    def damage(self, reason: str, record: int | None = None) -> DamagedDatasetError:
        """Return the error for this shard, unless the true cause is that it was replaced."""
        for copy in self.copies:
            copy.forget()
            self._mapping = None
        self.origin.check_unchanged(self.path)
        where = "" if record is None else f"record {record}: "
        return DamagedDatasetError(f"{self.path}: {where}{reason}. {REMEDY}")

    def check_size(self, size: int | None = None) -> None:
        """Raise unless the file is there, with the size in the manifest."""
        if size is None:
            if not self.path.is_file():
                raise self.damage("the shard is missing")
            size = self.path.stat().st_size
            self._as_opened = self._as_opened or local_mark(self.path)
        if size < 0:
            raise of_unknown_size(self.path)
        if size != self.info.bytes:
            each = None if self.info.compression else self.info.record_bytes
            raise self.damage(
                f"the shard has {size:,} bytes, and should have {self.info.bytes:,}",
                size // each if each and size < self.info.bytes else None,
            )

    def check(self) -> None:
        """Raise if the file is missing, has the wrong size, or comes from another conversion."""
        self.check_size()
        with reading(self.path), self.path.open("rb") as file:
            file.seek(-TAIL_BYTES, os.SEEK_END)
            self.check_tail(file.read())
        if not self.copies:
            self._check_as_opened()
        if medium_of(self.index).can_map:
            self.local_index()

    def _check_as_opened(self) -> Mark:
        """Raise if the file was replaced since the dataset was opened, though its tail is right."""
        mark = local_mark(self.path)
        if mark != self._as_opened and _fault(self.path, self.info):
            parts = scan.scan_file(self.path, self.info.compression, recover=False)
            # Damage is named by whoever reads the damaged record, and the others can still be read.
            if not any(isinstance(part, scan.Gap) for part in parts):
                raise self.damage(CHANGED)
        self._as_opened = mark
        return mark

    def _check_content(self, path: Location) -> None:
        """Raise unless the shard, or its index, still has the checksum in the manifest."""
        promised = self.info if path == self.path else self.info.index
        if promised and (fault := _fault(path, promised)):
            self._mapping = None
            for _ in self.stream():  # This names the record, if one is damaged.
                pass
            raise self.damage(f"{CHANGED} ({fault})")

    def check_tail(self, tail: bytes) -> None:
        """Raise unless these are the shard's last bytes."""
        if tail.hex() != self.info.tail:
            reason = "it is damaged, or the shard comes from another conversion"
            raise self.damage(reason, self.info.records - 1)
        if not self.copies:  # In a store, no dataset is ever swapped for another.
            self.origin.check_unchanged(self.path)

    def _mapped(self) -> _Mapping:
        if mapping := self._mapping:
            # Touching a mapped page that has been cut off the file kills the process.
            self.check_size(mapping.file_size())
            if mapping.ends is not None and _map_of(mapping.ends).size() != mapping.ends.nbytes:
                raise self.damage("its index was cut short")
        else:
            mapping = self._map_copies() if self.copies else self._map_files()
            if _may_keep_another():
                _kept.add(mapping)
                self._mapping = mapping
        if self.copies:
            for copy in self.copies:
                copy.touch()
            _copies_in_use.pop(reference := weakref.ref(self), None)
            _copies_in_use[reference] = None
        return mapping

    def _map_files(self) -> _Mapping:
        self.check_size()
        with reading(self.path):
            index_marks = {self.index: local_mark(self.index)} if self.index else {}
            data, ends = map_file(self.path.open("rb")), self.local_index()
            self.check_size(len(data))
            self.check_tail(data[-TAIL_BYTES:].tobytes())
            self._watch = Watch({self.path: self._check_as_opened(), **index_marks})
        return _Mapping(data, ends)

    def _map_copies(self) -> _Mapping:
        """A copy has the manifest's checksum, which leaves nothing else to check."""
        data, *index = (map_file(copy.open()) for copy in self.copies)
        _release_evicted()
        return _Mapping(data, index[0].view("<i8") if index else self.local_index())

    def local_index(self) -> Array | None:
        if not self.index or not self.info.index:
            return None
        if not self.index.is_file() or self.index.stat().st_size != 8 * self.info.records:
            raise self.damage(f"its index {self.index.name} is missing or cut short")
        mark, index = local_mark(self.index), map_file(self.index.open("rb"))
        if mark != self._sound_index:
            self.check_index(index)
        self._sound_index = mark  # Where maps cannot be kept, this runs for every block.
        return index.view("<i8")

    def check_index(self, content: Array) -> None:
        """An entry in the wrong place can point at an intact record, which no CRC would catch."""
        if self.info.index and checksum_fault(self.info.index, framing.crc32c(content)):
            raise self.damage(f"its index {os.path.basename(self.info.index.name)} is damaged")

    def read_spans(self, starts: Ints, ends: Ints, out: Array) -> None:
        """Fill `out` with ascending spans of a local, uncompressed shard, without its map."""
        mapping = self._mapped()
        with reading(self.path), ExitStack() as stack:
            try:
                file = stack.enter_context(open(str(self.path), "rb", 0)).fileno()
                as_mapped = self._watch.is_mapped(self.path, Mark.of(os.fstat(file)))
            except FileNotFoundError:
                as_mapped = False
            if not as_mapped:  # It was removed or renamed over, which leaves the map as it was.
                out[:] = spans.cut(mapping.data, starts, ends).values
            elif native.read_spans(file, starts, ends, out) < len(out):
                self.check_size()
                raise self.damage(CHANGED)
        check_unwritten([self])

    def content(self) -> Array:
        """Return the bytes of an uncompressed shard, where they are mapped."""
        mapping = self._mapping
        if mapping and not self.copies and mapping.file_size() == self.info.bytes:
            return mapping.data
        return self._mapped().data

    def _reader(self) -> FrameReader:
        mapping, info = self._mapped(), self.info
        index = None if mapping.ends is None else MemoryTable(mapping.ends)
        return FrameReader(mapping.data, info.records, info.record_bytes, index, self.damage)

    def bounds(self, records: Ints) -> tuple[Ints, Ints]:
        """Return where the frames of ascending records of an uncompressed shard start and end."""
        return self._reader().bounds(records)

    def frames(self, records: Ints, check: bool) -> Ragged:
        """Return a copy of the frames of ascending records of an uncompressed shard."""
        frames = self._reader().frames(records, check)
        check_unwritten([self])
        return frames

    def stream(self) -> Iterator[Ragged]:
        """Yield all the frames in order, checked, and no more of them than the manifest says."""
        if not self.copies:
            self.check()
        count, file = 0, self.copies[0] if self.copies else self.path
        for part in scan.scan_file(
            file, self.info.compression, limit=self.info.raw_bytes, recover=False
        ):
            if not count and not self.copies:  # The file is open by now.
                self.origin.check_unchanged(self.path)
            if isinstance(part, scan.Gap):
                raise self.damage(part.reason, count)
            count += len(part.frames)
            sized = self.info.record_bytes in (None, spans.one_length(part.frames))
            beyond = part.offset + len(part.frames.values) > self.info.raw_bytes
            if count > self.info.records or beyond or not sized:
                raise self.damage("the shard holds other records than the manifest says")
            yield part.frames
        if count < self.info.records:
            raise self.damage("the shard ends before it", count)


def indexed_contents(shards: Sequence[Shard]) -> list[tuple[Array, Array | None]]:
    """Return the bytes of each shard, and where each frame ends in them if they differ in size."""
    # One look at all the files spares two calls of the system for each, which each leave the GIL.
    kept = [m for shard in shards if not shard.copies and (m := shard._mapping)]
    watches = [shard._watch for shard in shards]
    if len(kept) < len(shards) or not all(w.has_its_files for w in watches) or any_changed(watches):
        kept = [shard._mapped() for shard in shards]
    return [(mapping.data, mapping.ends) for mapping in kept]


def check_unwritten(shards: Sequence[Shard]) -> None:
    """Raise if a mapped file was written to. Call it after reading, which `cp` can overlap."""
    if any_changed([shard._watch for shard in shards]):
        for shard in shards:
            shard._watch.check(shard._check_content)


def _map_of(mapped: Any) -> mmap.mmap:
    while isinstance(mapped, np.ndarray):
        mapped = mapped.base
    found: mmap.mmap = getattr(mapped, "obj", mapped)
    return found
