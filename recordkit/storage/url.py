"""`Url`: the part of `pathlib.Path` that recordkit uses, for any fsspec URL.

Listings cannot be cached, since other machines write what this one lists. universal-pathlib then
makes 202 requests for the sizes of 200 files, where this makes one. And an fsspec file has one block
size: with blocks of 16 MB it fetches 16 MB for a header, where this fetches 64 kB.
"""

import errno
import hashlib
import io
import posixpath
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, TypeVar

from recordkit.errors import InputError, OptionError, SourceChangedError
from recordkit.storage import replies
from recordkit.storage.client import RefusedError, call
from recordkit.storage.s3_ranges import s3_ranges
from recordkit.threads import ordered_map

Result = TypeVar("Result")

RANGE_BYTES = 16_000_000
_LISTINGS_AT_ONCE = 8
_SLOW_SECONDS = 10  # For each megabyte. A request that takes longer is made once more.

# Protocols, a path, and then a query or the rest of a chain such as zip://a.csv::s3://b/c.zip.
_PARTS = re.compile(r"(?s)(https?://)([^?]*)(.*)|((?:[\w+.-]+::)*[\w+.-]+://)(.*?)(::\w+://.*|)$")
_CREDENTIALS = re.compile(
    r"(?i)://[^/@:]*:(?!\d*/)[^@]*@|[?&][\w-]*(sig(nature)?|token|key|secret|password|credential)="
)
_VERSIONS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
    "modify",
    "created",
    "blob_id",
)


class Status(NamedTuple):
    """The names are those of `os.stat_result`. The time is any number that a change alters."""

    is_dir: bool
    st_size: int
    st_mtime_ns: int
    is_exact: (
        bool  # False if the time counts whole seconds, or is missing, as with many web servers.
    )

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Status":
        version = next((info[key] for key in _VERSIONS if info.get(key)), "")
        version = version.timestamp() if isinstance(version, datetime) else version
        digest = hashlib.blake2b(str(version).strip('"').encode(), digest_size=7).digest()
        size = replies.size_in(info)
        exact = bool(version) and version != info.get("Last-Modified")
        return cls(info["type"] == "directory", size, int.from_bytes(digest), exact)


@dataclass(frozen=True, order=True)
class Url:
    """One that comes from a listing remembers its status, and so saves a request.

    One that has a `stop` sits out a longer outage, unless that event is set.
    """

    protocol: str
    path: str
    tail: str = ""
    listed: Status | None = field(default=None, compare=False)
    stop: threading.Event | None = field(default=None, compare=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Refuse credentials, so that a URL is safe to show, and to store, everywhere after."""
        if _CREDENTIALS.search(text):
            raise OptionError(
                "A URL holds a password or a signature, which would show in messages and files. "
                "Leave it out, and set the store's environment variables or fsspec's configuration."
            )
        if not (match := _PARTS.fullmatch(text)):
            raise OptionError(f"{text} is not a URL. Write it like s3://bucket/folder.")
        protocol, path, tail = (part for part in match.groups() if part is not None)
        return cls(protocol, path.rstrip("/"), tail)

    def __str__(self) -> str:
        return self.protocol + self.path + self.tail

    def __truediv__(self, name: str) -> "Url":
        return Url(self.protocol, f"{self.path}/{name}" if self.path else name, self.tail)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "Url":
        return Url(self.protocol, posixpath.dirname(self.path), self.tail)

    @property
    def is_on_web_server(self) -> bool:
        return self.protocol.startswith("http")

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: writing a file makes its folders, where the store has any."""

    def rmdir(self) -> None:
        """Do nothing: `remove_tree` takes the folders with the files."""

    def resolve(self) -> "Url":
        return self

    def _call(self, doing: str, request: Callable[[Any, str], Result]) -> Result:
        store = self.protocol + self.path.partition("/")[0] + self.tail

        def on_path(system: Any) -> Result:
            own = self.protocol.rpartition("::")[2] + self.path
            return request(
                system, str(self) if self.is_on_web_server else system._strip_protocol(own)
            )

        return call(store, str(self), doing, on_path, self.stop)

    def stat(self) -> Status:
        return self.listed or Status.of(self._call("read", replies.checked_info))

    def _status(self) -> Status | None:
        with suppress(FileNotFoundError):
            return self.stat()
        return None

    def exists(self) -> bool:
        return self._status() is not None

    def is_file(self) -> bool:
        return (status := self._status()) is not None and not status.is_dir

    def is_dir(self) -> bool:
        return (status := self._status()) is not None and status.is_dir

    def can_read(self) -> bool:
        """Say whether this is a file that may be read. A refusal counts as a no."""
        with suppress(FileNotFoundError, RefusedError):
            return bool(self.read_range(0, 1))
        return False

    def _below(self, list_all: Callable[[Any, str], Iterable[dict[str, Any]]]) -> list["Url"]:
        """Return what a listing finds; nothing, for a folder that does not exist. Clients page it."""

        def request(system: Any, at: str) -> list["Url"]:
            found, start = [], at.strip("/") and at.strip("/") + "/"
            for info in list_all(system, at):
                # Consoles mark a folder with an empty object whose name ends in a slash.
                marker = info["name"].endswith("/") and info["type"] != "directory"
                if (name := info["name"].strip("/")).startswith(start) and not marker:
                    path = (self / name.removeprefix(start)).path
                    status = Status.of(info)
                    known = status.is_dir or status.st_size >= 0
                    found.append(Url(self.protocol, path, self.tail, status if known else None))
            return sorted(found)

        with suppress(FileNotFoundError):
            return self._call("list", request)
        return []

    def iterdir(self) -> list["Url"]:
        if self.is_on_web_server:
            return self._below(replies.checked_links)
        return self._below(lambda system, at: system.ls(at, detail=True))

    def files_below(self) -> list["Url"]:
        """Return the files at any depth. A web page is refused, since it may link to only some."""
        if self.is_on_web_server:
            raise InputError(
                f"{self} is a web page, not a file. Give the URLs of the files themselves, or a "
                f"pattern for the page's links, such as {self / '*.csv'}. For images, give the URL "
                "of a text file beside them that lists their names."
            )
        return self._below(lambda system, at: system.find(at, detail=True).values())

    def glob(self, pattern: str) -> list["Url"]:
        """Return what matches. fsspec's own search passes over a folder whose listing fails."""
        first, _, rest = pattern.partition("/")
        if first == "**" and not self.is_on_web_server:
            from fsspec.utils import glob_translate

            matches, start = re.compile(glob_translate(pattern)).match, len((self / "").path)
            return [file for file in self.files_below() if matches(file.path[start:])]
        entries = [entry for entry in self.iterdir() if fnmatchcase(entry.name, first)]
        if first != "**" and not rest:
            return entries
        here, below = (self.glob(rest or "*"), pattern) if first == "**" else ([], rest)
        folders = [entry for entry in entries if entry.is_dir()]
        found = ordered_map(lambda folder: folder.glob(below), folders, _LISTINGS_AT_ONCE)
        return sorted(chain(here, *found))

    def read_range(self, start: int, size: int, end: int | None = None) -> bytes:
        """Return `size` bytes; fewer, only if the file ends. A reply that lacks any is retried.

        Knowing the file's `end` saves the request that would confirm it.
        """
        if size <= 0:
            return b""
        return self._call(
            "read", lambda system, at: replies.checked_range(system, at, start, size, end)
        )

    def read_exactly(self, start: int, size: int) -> bytes | memoryview:
        """Return `size` bytes. A slow or short answer is retried; a short file is an `EOFError`."""
        limits = iter([{"timeout": _SLOW_SECONDS * max(1, size / 1e6)}])

        def request(system: Any, at: str) -> bytes | memoryview:
            # Only the first attempt has a deadline: a slow network must still get there.
            limit = next(limits, {}) if system.async_impl else {}
            if ranges := s3_ranges(system, at):
                return ranges.read(at, start, size, **limit)
            if len(data := replies.checked_range(system, at, start, size, None, **limit)) < size:
                raise EOFError
            return data

        return self._call("read", request)

    def honours_ranges(self) -> bool:
        """Say whether the server sends a part of this file when asked to. Some web servers do not."""
        return not self.is_on_web_server or self._call("read", replies.sends_parts)

    def read_bytes(self) -> bytes:
        """Return the whole file. A reply of another size is retried."""
        sizes = iter([self.listed.st_size] if self.listed else [])  # It may be out of date.
        return self._call(
            "read", lambda system, at: replies.checked_content(system, at, next(sizes, None))
        )

    def open(self, mode: str = "rb", buffering: int = -1) -> BinaryIO:
        if (size := self.stat().st_size) < 0:
            raise replies.of_unknown_size(self)
        return io.BufferedReader(_Stream(self, size))

    def _write(self, write: Callable[[Any, str], object]) -> None:
        def request(system: Any, at: str) -> None:
            if (
                not system.async_impl
            ):  # An object store has no folders, and this would make a bucket.
                system.makedirs(posixpath.dirname(at), exist_ok=True)
            write(system, at)

        self._call("write", request)

    def write_bytes(self, content: bytes) -> None:
        self._write(lambda system, at: system.pipe_file(at, content))

    def create(self, content: bytes) -> None:
        """Write the file unless it exists. Read it back to learn whose it is."""

        def write(system: Any, at: str) -> None:
            if system.exists(at):  # Also where a conditional write has just been refused.
                return
            try:
                system.pipe_file(at, content, mode="create")
            except FileExistsError:
                pass
            except OSError as error:
                if error.errno != errno.ENOSYS:  # The store has no conditional write.
                    raise
                system.pipe_file(at, content)

        self._write(write)

    def upload(self, file: Path) -> None:
        """Store a local file. An object appears whole, or not at all."""
        self._write(lambda system, at: system.put_file(str(file), at))

    def remove_all(self, files: Iterable["Url"]) -> None:
        """Remove files of this store, in as few requests as it allows."""
        names = [file.protocol + file.path for file in files]

        def request(system: Any, _: str) -> None:
            paths = [system._strip_protocol(name) for name in names]
            # `rm` takes many names at once from an object store, but reads each as a pattern.
            plain = sorted({p for p in paths if system.async_impl and not re.search(r"[*?\[]", p)})
            for start in range(0, len(plain), 1000):
                system.rm(plain[start : start + 1000])
            for path in set(paths).difference(plain):
                with suppress(FileNotFoundError):
                    system.rm_file(path)

        with suppress(FileNotFoundError):
            self._call("remove", request)

    def remove_tree(self) -> None:
        def remove_folders(system: Any, at: str) -> None:
            # An object store has none. Elsewhere, an empty one that stays does no harm.
            for folder, _, _ in [] if system.async_impl else reversed([*system.walk(at)]):
                with suppress(OSError):
                    system.rmdir(folder)

        self.remove_all(self.files_below())
        self._call("remove", remove_folders)


class _Stream(io.RawIOBase):
    """Reads little at first, for those who want a header, and then ever larger ranges."""

    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size = url, size
        self._at, self._start, self._held = 0, 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        within = self._at - self._start
        if not 0 <= within < len(self._held):
            ahead = 8 * len(self._held) if within == len(self._held) else 0
            size = min(max(ahead, 8 * len(buffer)), RANGE_BYTES, self._size - self._at)
            if len(data := self._url.read_range(self._at, size)) < size:
                raise SourceChangedError(str(self._url))
            self._held, self._start, within = memoryview(data), self._at, 0
        part = self._held[within : within + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._at += len(part)
        return len(part)
