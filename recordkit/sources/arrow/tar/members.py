"""An index of an archive's members, by which they are read in any order.

A plain local archive is read where it lies. Any other is read once, into a spool.
"""

import os
import posixpath
import tarfile
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any

from recordkit.errors import InputError, SourceChangedError
from recordkit.sources.arrow.parts import MAX_ROW_BYTES, BadFileError
from recordkit.sources.images.folders import name_as_text
from recordkit.storage.compressed import codec_of, open_content
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import reading
from recordkit.storage.spool import Spool
from recordkit.text import format_size

_LONGEST_HEADER = _PIECE = 1 << 20


class _Place(IntEnum):
    FILE = 0
    SPOOL = 1
    NOWHERE = 2
    TOO_LARGE = 3


class _Header(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the end of the archive, and reads a long name whole."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        start = archive.offset
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {start:,}") from None

    def _proc_member(self, archive: Any) -> Any:
        if self.type in b"LKxgX" and self.size > _LONGEST_HEADER:
            raise tarfile.ReadError(f"a header takes {format_size(self.size)}")
        return super()._proc_member(archive)  # type: ignore[misc]


def _content(tar: Any, member: Any) -> Any:
    """`extractfile` costs more than reading a small member does. `next` finds a short read."""
    if member.issparse():
        return tar.extractfile(member).read()
    tar.fileobj.seek(member.offset_data)
    return tar.fileobj.read(member.size)


class Members:
    """`names` are those of all but folders, in the archive's order. A member is a place in it."""

    def __init__(self, file: InputFile, spool: Spool) -> None:
        self.file, self._spool, self._unwritten = file, spool, bytearray()
        self.names: list[str] = []
        self._places, self._offsets, self._sizes = bytearray(), array("q"), array("q")
        self._links: dict[int, str] = {}

    def scan(self, may_keep: Callable[[str], bool], is_enough: Callable[[list[str]], bool]) -> bool:
        """Fill the index until its names are enough. Return whether it has the whole archive."""
        codec = codec_of(self.file)
        mode: Any = "r|" if codec else "r:"
        in_place = not codec and self.file.medium.can_map
        try:
            with (
                open_content(self.file) as stream,
                tarfile.open(fileobj=stream, mode=mode, tarinfo=_Header, bufsize=1 << 16) as tar,
            ):
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    if not member.isdir():
                        self._add(tar, member, in_place, may_keep)
                        if is_enough(self.names):
                            break
                # Reading to the end checks a compressed stream, and finds a header that was wiped.
                while not member and (rest := tar.fileobj.read(_PIECE)):
                    if rest.strip(b"\0"):
                        raise tarfile.ReadError("there is more after the mark for its end")
        except SourceChangedError:
            raise
        except InputError as error:
            raise BadFileError(str(error), "Put that right") from None
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            last = repr(self.names[-1]) if self.names else "the start"
            raise BadFileError(
                f"{self.file.path} cannot be read as a tar after {last}: {error}."
            ) from None
        self._flush()
        self._follow_links()
        return not member

    def _add(self, tar: Any, member: Any, in_place: bool, may_keep: Callable[[str], bool]) -> None:
        name, place, offset = name_as_text(member.name), _Place.NOWHERE, member.offset_data
        while name.startswith("./"):
            name = name[2:]
        if member.issym() or member.islnk():
            folder = posixpath.dirname(name) if member.issym() else ""
            self._links[len(self.names)] = posixpath.join(folder, name_as_text(member.linkname))
        elif not member.isfile():
            pass
        elif not 0 <= member.size <= MAX_ROW_BYTES:
            place = _Place.TOO_LARGE
        elif in_place and not member.issparse():
            place = _Place.FILE
        elif may_keep(name):
            place, offset = _Place.SPOOL, self._spool.size + len(self._unwritten)
            self._unwritten += _content(tar, member)
            if len(self._unwritten) > _PIECE:
                self._flush()
        self._places.append(place)
        self._offsets.append(offset)
        self._sizes.append(member.size)
        self.names.append(name)

    def _flush(self) -> None:
        self._spool.append(self._unwritten)
        self._unwritten = bytearray()

    def _follow_links(self) -> None:
        """Give a link the content of the member that it names. It never leads out of the archive."""
        names = self.names if self._links else []
        numbers = {posixpath.normpath(name): number for number, name in enumerate(names)}
        for link, name in self._links.items():
            if (target := numbers.get(posixpath.normpath(name))) is not None:
                for column in self._places, self._offsets, self._sizes:
                    column[link] = column[target]

    @contextmanager
    def opened(self) -> Iterator[Callable[[int], bytes]]:
        """Yield what reads a member. It raises ValueError for one that has no content."""

        def read(member: int) -> bytes:
            place, size = self._places[member], self._sizes[member]
            if place in files:
                content = os.pread(files[place], size, self._offsets[member])
                if len(content) < size:
                    raise SourceChangedError(self.file.path)
                return content
            if place == _Place.NOWHERE:
                raise ValueError("is a device, or a link to no file in the archive")
            raise BadFileError(
                f"{self.file.path}: {self.names[member]!r} takes {format_size(size)}, and the "
                f"limit is {format_size(MAX_ROW_BYTES)}.",
                "Leave its ending out with --drop",
            )

        paths = {_Place.FILE: self.file.path, _Place.SPOOL: self._spool.path}
        with reading(self.file.path), ExitStack() as stack:
            files: dict[int, int] = {
                place: stack.enter_context(open(path, "rb")).fileno()
                for place, path in paths.items()
                if place in self._places
            }
            yield read
        if _Place.FILE in files:
            self.file.check()
