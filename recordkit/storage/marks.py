"""Telling whether a file is still the one that was seen."""

import os
import stat
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from recordkit import native
from recordkit.errors import InputError, StoreError
from recordkit.storage.paths import Location, reading
from recordkit.storage.replies import of_unknown_size
from recordkit.storage.url import Status, Url


class Mark(NamedTuple):
    """One version of a file. A local file's mark changes with the file, even if its time is set back.

    Fingerprints, pickles and the names of cached indexes hold these numbers, in this order.
    """

    size: int
    modified: int  # In nanoseconds. At a URL, a number made from the ETag or the time.
    changed: int = 0  # When the inode last changed, which no program can set back.
    inode: int = 0  # A URL has neither of these two.

    @classmethod
    def of(cls, status: os.stat_result | Status) -> "Mark":
        if isinstance(status, Status):
            return cls(status.st_size, status.st_mtime_ns)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def matches(self, other: tuple[int, ...]) -> bool:
        """Compare size and time alone: the rest differs between machines that mount one folder."""
        return self[:2] == other[:2]

    def packed(self) -> bytes:
        """Return the bytes that `native.file_marks` gives for this version."""
        return struct.pack("<3Q", self.inode, self.modified % 2**64, self.changed % 2**64)


_ABSENT = Mark(0, 0)


def regular_mark(path: object, status: os.stat_result | Status) -> Mark:
    """Refuse a folder, a pipe or a stream of unknown size, whose changes no mark would show."""
    if isinstance(status, Status):
        if status.is_dir:
            raise InputError(f"{path} is a folder or a web page, not a regular file. Name a file.")
        if status.st_size < 0:
            raise of_unknown_size(path)
    elif not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file. Save its content to a file first.")
    return Mark.of(status)


def mark_of(path: Location) -> Mark:
    """Return the present mark of a file that must be there."""
    place = Url.parse(str(path)) if isinstance(path, Url) else path  # Believe no old listing.
    with reading(path):
        return regular_mark(path, place.stat())


def local_mark(path: Location) -> Mark:
    """Return the present mark of a local file. All that cannot be found have the same one."""
    try:
        return Mark.of(os.stat(str(path)))
    except OSError:
        return _ABSENT


class Watch:
    """Local files that are mapped, with the marks that they had then.

    A write in place shows through a map. Removing a file, or renaming another over it, does not.
    """

    def __init__(self, marks: Mapping[Location, Mark]) -> None:
        self._inodes = {path: mark.inode for path, mark in marks.items()}
        self._whole = {path: (mark.inode, mark.size) for path, mark in marks.items()}
        self._names = tuple(os.fsencode(str(path)) for path in marks)
        self._accept(marks)

    def _accept(self, marks: Mapping[Location, Mark]) -> None:
        self._seen, self._packed = marks, b"".join(mark.packed() for mark in marks.values())
        # Whether the paths still lead to the files that were mapped, and those have their sizes.
        self.has_its_files = all(
            (m.inode, m.size) == self._whole[path] for path, m in marks.items()
        )

    def is_mapped(self, path: Location, mark: Mark) -> bool:
        """Say whether a mark is that of the very file that was mapped from this path."""
        return mark.inode == self._inodes[path]

    def check(self, check_content: Callable[[Location], None]) -> None:
        """Call the function for each file that may have been written to since a check last passed."""
        marks = {path: local_mark(path) for path in self._inodes}
        for path, mark in marks.items():
            if mark != self._seen[path] and self.is_mapped(path, mark):
                check_content(path)
        self._accept(marks)


def any_changed(watches: Sequence[Watch]) -> bool:
    """Say whether any of the watches needs a check. It takes one native call for all their files."""
    names = tuple([name for watch in watches for name in watch._names])
    return native.file_marks(names) != b"".join([watch._packed for watch in watches])


def mark_is_exact(path: Location) -> bool:
    """Say whether every change shows in the mark. On a web server with no ETag, it may not."""
    return not isinstance(path, Url) or path.stat().is_exact


def last_bytes(path: Location, count: int) -> bytes | None:
    """Return the end of a file, if it can be read. A named pipe does not block this."""
    with suppress(OSError):
        if isinstance(path, Url):
            return path.read_range(max(0, regular_mark(path, path.stat()).size - count), count)
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            file.seek(-count, os.SEEK_END)
            return file.read()
    return None


def listed_versions(folder: Location) -> dict[str, Status]:
    """Return the status of files in a folder, where one listing saves a request for each."""
    with suppress(StoreError):  # A store may allow reading, and not listing.
        files = folder.iterdir() if isinstance(folder, Url) and not folder.is_on_web_server else []
        return {file.name: file.listed for file in files if file.listed and file.is_file()}
    return {}
