"""Telling whether a file is still the one that was seen."""

import os
from contextlib import suppress
from typing import TypeAlias

from recordkit.errors import StoreError
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, reading
from recordkit.storage.url import Status, Url

Mark: TypeAlias = tuple[int, int, int, int]


def mark_of(path: Location) -> Mark:
    """Return numbers that change whenever a file does, even if its time is set back."""
    if isinstance(path, Url):
        _, size, version = InputFile.of(str(path))  # As text, so that no old listing is believed.
        return size, version, 0, 0
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def mark_is_exact(path: Location) -> bool:
    """Say whether every change shows in the mark. On a web server with no ETag, it may not."""
    return not isinstance(path, Url) or path.stat().is_exact


def last_bytes(path: Location, count: int) -> bytes | None:
    """Return the end of a file, if it can be read. A named pipe does not block this."""
    with suppress(OSError):
        if isinstance(path, Url):
            return path.read_range(max(0, path.stat().st_size - count), count)
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            file.seek(-count, os.SEEK_END)
            return file.read()
    return None


def listed_versions(folder: Location) -> dict[str, Status]:
    """Return the status of files in a folder, where one listing saves a request for each."""
    with suppress(StoreError):  # A store may allow reading, and not listing.
        files = folder.iterdir() if isinstance(folder, Url) else []
        return {file.name: file.stat() for file in files if file.is_file()}
    return {}
