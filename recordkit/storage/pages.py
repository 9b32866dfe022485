"""The parts of a remote file that have been fetched, kept in the shard cache.

They lie in a sparse file of the full size, followed by a table with each page's checksum. A page
is there only if it matches its entry, so processes share the file with no lock, and a crash or a
full disk can only lose pages.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from recordkit import native
from recordkit.columns import Array
from recordkit.errors import InputError
from recordkit.storage.cache import Copy, cache_cap, reserve

Content = bytes | memoryview

PAGE = 8192
_ENTRY = np.dtype("<u8")
# Neighbouring ranges share a page. If just one page in this many is there, fetching it again costs
# less than joining it to the others.
_FEW = 16
_PRESENT = 1 << 32  # A hole in the table reads as zero.


def _entries(data: Array) -> Array:
    checksums = np.frombuffer(native.page_crcs(data, PAGE), np.uint32)
    return checksums.astype(_ENTRY) | _ENTRY.type(_PRESENT)


class PageCache:
    """Pages of one `version` of a file. New ones count only after `commit`."""

    def __init__(self, copy: Copy, version: int, may_keep: bool) -> None:
        self._copy, self._version, self._may_keep = copy, version, may_keep
        self._new: list[tuple[int, Array]] = []

    @cached_property
    def _places(self) -> tuple[Path, Path] | None:
        """The whole copy, and the sparse one. There is neither if no folder can be written to."""
        with suppress(InputError, OSError):
            if cache_cap():
                whole = self._copy.place()
                return whole, whole.with_name(f"{whole.name}-{self._version:x}.pages")
        return None

    @contextmanager
    def _opened(self) -> Iterator[int | None]:
        with ExitStack() as stack:
            descriptor, size = None, self._copy.size
            with suppress(OSError):  # Streaming goes on without a disk.
                if self._may_keep and self._places:
                    reserve(self._places[1], size + -(-size // PAGE) * _ENTRY.itemsize)
                    stack.callback(os.close, descriptor := os.open(self._places[1], os.O_RDWR))
                    os.utime(descriptor)
            yield descriptor

    def read(
        self, ranges: Sequence[range], download: Callable[[int, int], Content], honoured: bool
    ) -> Iterator[Array]:
        """Yield the bytes of each range. Unless ranges are `honoured`, download all or nothing."""
        content = None
        with self._opened() as descriptor:

            def missing(start: int, end: int) -> Array:
                nonlocal content
                if honoured:
                    return self._kept(descriptor, start, download(start, end))
                if content is None:
                    content = self._kept(descriptor, 0, download(0, self._copy.size))
                return content[start:end]

            for part in ranges:
                if (copied := self._from_whole_copy(part)) is not None:
                    yield copied
                elif descriptor is None:
                    yield missing(part.start, part.stop)
                else:
                    yield self._from_pages(descriptor, part, missing)

    def _from_whole_copy(self, part: range) -> Array | None:
        with suppress(OSError):
            if self._places:
                data = np.fromfile(self._places[0], np.uint8, len(part), offset=part.start)
                return data if len(data) == len(part) else None
        return None

    def _from_pages(
        self, descriptor: int, part: range, missing: Callable[[int, int], Array]
    ) -> Array:
        first, count = part.start // PAGE, -(-part.stop // PAGE) - part.start // PAGE
        start, end = first * PAGE, min((first + count) * PAGE, self._copy.size)
        table, wanted = np.zeros(count, _ENTRY), slice(part.start - start, part.stop - start)
        with suppress(OSError):
            os.preadv(descriptor, [table.data], self._copy.size + first * _ENTRY.itemsize)
        if np.count_nonzero(table) * _FEW <= count:
            return missing(start, end)[wanted]
        data = np.zeros(end - start, np.uint8)
        with suppress(OSError):
            os.preadv(descriptor, [data.data], start)
        edges = np.flatnonzero(np.diff(_entries(data) != table, prepend=False, append=False)) * PAGE
        for a, b in edges.reshape(-1, 2).tolist():
            data[a:b] = missing(start + a, min(start + b, end))
        return data[wanted]

    def _kept(self, descriptor: int | None, start: int, content: Content) -> Array:
        data = np.frombuffer(content, np.uint8)
        if descriptor is not None:
            with suppress(OSError):
                os.pwrite(descriptor, content, start)
                self._new.append((start // PAGE, _entries(data)))
        return data

    def commit(self) -> None:
        """Let readers use the pages that were downloaded."""
        with self._opened() as descriptor, suppress(OSError):
            if descriptor is not None:
                for first, entries in self._new:
                    os.pwrite(descriptor, entries.data, self._copy.size + first * _ENTRY.itemsize)

    def forget(self) -> None:
        """Remove what is cached of the file, since it may be what is damaged."""
        for place in self._places or ():
            with suppress(OSError):
                place.unlink()
