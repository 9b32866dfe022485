"""Local copies of remote shards, in a folder with a size cap that processes share.

A lock on the folder guards every decision. A download holds its place in a `.part` file of the
full size, which it keeps locked, so others can wait for it or tell that its process has died.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from recordkit.errors import InputError, OptionError, RecordkitError
from recordkit.native.crc import crc32c
from recordkit.storage.local import cache_folder
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location
from recordkit.storage.url import RANGE_BYTES, Url
from recordkit.text import format_size, parse_size

CAP_SETTING = "RECORDKIT_CACHE_SIZE"
_USUAL_CAP = "10GB"  # Never taken from the free space: it decides the order, on every rank.


_folders = ["shards"]  # Within the cache. The last is in use.


@contextmanager
def with_empty_cache() -> Iterator[None]:
    """Keep copies in a new folder meanwhile, for a timing that must not find any."""
    with TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as folder:
        _folders.append(Path(folder).name)
        try:
            yield
        finally:
            _folders.pop()


def cache_cap() -> int:
    """Return the most bytes that the copies may take."""
    setting = os.environ.get(CAP_SETTING) or _USUAL_CAP
    try:
        return 0 if setting.strip() == "0" else parse_size(setting)
    except OptionError as error:
        raise OptionError(f"{CAP_SETTING}: {error}") from None


@contextmanager
def _unlocking(file: BinaryIO) -> Iterator[BinaryIO]:
    with file:
        try:
            yield file
        finally:  # Unlock by hand: a forked child may hold a copy of the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)


def _folder_lock(place: Path) -> AbstractContextManager[object]:
    import filelock  # It takes a while to import.

    return filelock.FileLock(place.with_name("lock"))


def _is_downloading(part: Path) -> bool:
    try:
        with _unlocking(open(part, "rb")) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # NFS gives a reader no other lock.
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _make_room(folder: Path, room: int) -> bool:
    """Remove the copies that were used longest ago, until at most `room` bytes are left."""
    entries = []
    for path in folder.glob("*-*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((path.suffix != ".part", status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, _, size, _ in entries)
    for whole, _, size, path in sorted(entries):
        if total > room if whole else not _is_downloading(path):
            path.unlink(missing_ok=True)
            total -= size
    return total <= room


def reserve(place: Path, size: int) -> None:
    """Make an empty, sparse file that counts in full, unless it is there or finds no room."""
    if not place.exists():
        with _folder_lock(place):
            if not place.exists() and _make_room(place.parent, cache_cap() - size):
                with open(place, "wb") as file:
                    file.truncate(size)


@dataclass
class Copy:
    """A remote file, read through the cache. `damage` makes the error for a wrong checksum."""

    url: Url
    size: int
    crc: str
    damage: Callable[[str], Exception]
    _place: Path | None = None
    _checked: bool = False

    def __str__(self) -> str:
        return str(self.url)

    def touch(self) -> None:
        """Mark the copy as in use, if it is still in the cache."""
        if self._place:
            with suppress(FileNotFoundError):
                os.utime(self._place, ns=(time.time_ns(),) * 2)

    @property
    def evicted(self) -> bool:
        return not (self._place and self._place.exists())

    def forget(self) -> None:
        """Remove the copy, since it may be what is damaged."""
        if self._place:
            self._place.unlink(missing_ok=True)

    def place(self) -> Path:
        """Return where the whole copy is kept, in a folder that exists."""
        key = hashlib.blake2b(str(self.url).encode(errors="replace"), digest_size=12).hexdigest()
        (folder := cache_folder() / _folders[-1]).mkdir(exist_ok=True)
        return folder / f"{key}-{self.size}-{self.crc.encode().hex()}"

    def open(self, mode: str = "rb", buffering: int = 0) -> BinaryIO:
        """Return a local file with the right checksum. It stays readable if it is evicted."""
        try:
            place = self._place = self.place()
            while not (file := self._present(place)):
                if file := self._fetched(place):
                    break
                time.sleep(0.02)  # Another download has the file, or the room.
        except OSError as error:
            raise RecordkitError(
                f"Cannot keep {self.url} in {cache_folder()}: {error.strerror}. "
                f"Lower {CAP_SETTING}, or set RECORDKIT_CACHE to another folder."
            ) from None
        self._checked = True
        self.touch()
        file.seek(0)
        return file

    def _present(self, place: Path) -> BinaryIO | None:
        try:
            file = open(place, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            return None
        # Copies are not synced, and the disk may have failed since.
        if self._checked or not self._fault(file):
            return file
        file.close()
        self.forget()
        return None

    def _fetched(self, place: Path) -> BinaryIO | None:
        cap, size, part = cache_cap(), self.size, place.with_suffix(".part")
        if size > cap:
            raise InputError(
                f"{self.url} takes {format_size(size)}, and the cache holds {format_size(cap)}. "
                f"Raise {CAP_SETTING}, or pass shuffle='stream', which needs no cache."
            )
        with _folder_lock(place):
            if place.exists() or _is_downloading(part) or not _make_room(place.parent, cap - size):
                return None
            target = open(part, "w+b", buffering=0)  # noqa: SIM115
            fcntl.flock(target, fcntl.LOCK_EX)
            target.truncate(size)
        with _unlocking(target):
            try:
                if self._download(target) and (fault := self._download(target)):
                    raise self.damage(fault)
                with _folder_lock(place):
                    return open(part.replace(place), "rb", buffering=0)
            except BaseException:
                part.unlink(missing_ok=True)
                raise

    def _download(self, target: BinaryIO) -> str | None:
        """Fill the file, and say what is wrong with it."""

        def fetch(start: int) -> None:
            rest = memoryview(self.url.read_range(start, min(RANGE_BYTES, self.size - start)))
            while len(rest):
                done = os.pwrite(target.fileno(), rest, start)
                rest, start = rest[done:], start + done

        try:
            medium_of(self.url).each(fetch, range(0, self.size, RANGE_BYTES))
        except FileNotFoundError:
            return f"{self.url.name} is missing"
        target.seek(0)
        return self._fault(target)

    def _fault(self, file: BinaryIO) -> str | None:
        crc = 0
        while chunk := file.read(1 << 21):
            crc = crc32c(chunk, crc)
        wrong = f"the file has the checksum {crc:08x}, and should have {self.crc}"
        return None if f"{crc:08x}" == self.crc else wrong


def copy_of(
    place: Location, size: int, crc: str, damage: Callable[[str], Exception]
) -> Copy | None:
    """Return the copy through which a file is read, unless it can be mapped where it is."""
    return Copy(place, size, crc, damage) if isinstance(place, Url) else None
