"""Reading parts of a file, local or remote, that must not change meanwhile."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

from recordkit.columns import Array
from recordkit.errors import SourceChangedError
from recordkit.storage.marks import Mark, regular_mark
from recordkit.storage.medium import Medium, medium_of
from recordkit.storage.paths import Location, PathLike, is_url, location, unreadable
from recordkit.storage.url import Status, Url

Result = TypeVar("Result")

# Fills a flat byte array from an offset. It returns the count, which is short only at the end.
ReadAt: TypeAlias = Callable[[Array, int], int]


class InputFile(NamedTuple):
    """A file as it was when first seen."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: PathLike) -> "InputFile":
        url = location(path) if is_url(str(path)) else None
        name = str(url) if isinstance(url, Url) else os.path.abspath(str(path))
        try:
            mark = regular_mark(path, url.stat() if isinstance(url, Url) else os.stat(name))
        except OSError as error:
            raise unreadable(path, error) from None
        return cls(name, mark.size, mark.modified)

    @property
    def _remote(self) -> bool:
        return is_url(self.path)

    @property
    def medium(self) -> Medium:
        return medium_of(self.path)

    def identity(self) -> tuple[object, ...]:
        """Return what tells this file from another, or from itself after a change.

        Unpacked archives are full of files with one size and time. The time of the inode's last
        change differs, and no program can set it back.
        """
        return tuple(self) if self._remote else (*self, self.changed_at())

    def changed_at(self) -> int:
        """Return when the inode of a local file last changed, in nanoseconds."""
        return self._use_local(lambda descriptor: Mark.of(os.fstat(descriptor))).changed

    def open(self) -> BinaryIO:
        """Return the file as a stream. Call `check` after reading."""
        return location(self.path).open("rb")

    def check(self) -> None:
        """Raise if the file is no longer as it was."""
        self.use(lambda _: None)

    def use(self, read: Callable[[ReadAt], Result]) -> Result:
        """Call `read`, and then raise if the file is no longer as it was."""
        if not self._remote:
            return self._use_local(lambda descriptor: read(partial(_read_local, descriptor)))
        url = Url.parse(self.path)
        try:
            result, status = read(partial(_read_remote, url)), url.stat()
        except FileNotFoundError:
            raise SourceChangedError(self.path) from None
        self._check_status(status)
        return result

    def _use_local(self, read: Callable[[int], Result]) -> Result:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                result, status = read(descriptor), os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise SourceChangedError(self.path) from None
        except OSError as error:
            raise unreadable(self.path, error) from None
        self._check_status(status)
        return result

    def _check_status(self, status: os.stat_result | Status) -> None:
        if not Mark.of(status).matches((self.size, self.modified)):
            raise SourceChangedError(self.path)

    def start(self, size: int) -> bytes:
        """Return the first `size` bytes, or the whole of a shorter file."""
        if not self._remote:
            return self._use_local(lambda descriptor: os.read(descriptor, min(size, self.size)))
        # One request gives one version of an object, so a second to check it would add little.
        wanted = self.size and min(size, self.size) + (size >= self.size)
        try:
            data = Url.parse(self.path).read_range(0, wanted, self.size)
        except FileNotFoundError:
            raise SourceChangedError(self.path) from None
        if len(data) != min(size, self.size):
            raise SourceChangedError(self.path)
        return data


def _read_local(descriptor: int, buffer: Array, offset: int) -> int:
    done = os.preadv(descriptor, [buffer.data], offset)
    while done < len(buffer) and (
        more := os.preadv(descriptor, [buffer[done:].data], offset + done)
    ):
        done += more
    return done


def _read_remote(url: Url, buffer: Array, offset: int) -> int:
    data = url.read_range(offset, len(buffer))
    buffer.data[: len(data)] = data
    return len(data)


def read_ranges(reads: Sequence[tuple[Location, int, Array]]) -> None:
    """Fill each flat byte array from its offset in a file of our own. Past the end it gets zeros."""

    def read(item: tuple[Location, int, Array]) -> None:
        path, offset, buffer = item
        if isinstance(path, Url):
            buffer[_read_remote(path, buffer, offset) :] = 0
            return
        with open(path, "rb", buffering=0) as file:
            buffer[_read_local(file.fileno(), buffer, offset) :] = 0

    medium_of(*(path for path, _, _ in reads[:1])).each(read, reads)
