"""Fetching many parts of remote files at once, and making sure that the files did not change."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recordkit.columns import Array, Ints, offsets_of
from recordkit.errors import StoreError
from recordkit.storage.cache import Copy
from recordkit.storage.client import CONNECTIONS
from recordkit.storage.nearby import merge_nearby
from recordkit.storage.pages import Content, PageCache
from recordkit.storage.url import Status
from recordkit.threads import ordered_map

CHANGED = "it changed after the dataset was opened"

_REQUEST_BYTES = 2_000_000  # Larger runs are parted, so that more of them is under way at once.
_WHOLE_FILES_AT_ONCE = 2


@dataclass(eq=False)
class RangedFile:
    """A remote file in the `version` that was first seen. Where `may_keep`, pages are cached."""

    copy: Copy
    version: Status | None
    may_keep: bool

    def _status(self, stop: threading.Event | None) -> Status:
        try:
            return replace(self.copy.url, stop=stop).stat()
        except FileNotFoundError:
            raise self.copy.damage(f"{self.copy.url.name} is missing") from None

    def pages(self, stop: threading.Event | None) -> PageCache:
        self.version = self.version or self._status(stop)
        return PageCache(self.copy, self.version.st_mtime_ns, self.may_keep)

    def forget(self) -> None:
        if self.version:
            self.pages(None).forget()

    def check_unchanged(self, stop: threading.Event | None) -> None:
        status = self._status(stop)
        if status.st_size != self.copy.size or status[:3] != (self.version or status)[:3]:
            raise self.copy.damage(CHANGED)


class Spans(NamedTuple):
    """Ascending spans of a file that do not overlap, and room for their bytes end to end."""

    file: RangedFile
    starts: Ints
    ends: Ints
    out: Array


def fetch_spans(
    wanted: Sequence[Spans], gap: int, honoured: bool, stop: threading.Event | None = None
) -> None:
    """Fill each `out`. Spans up to `gap` apart share a request. Setting `stop` gives up.

    Unless ranges are `honoured`, the server sends a whole file, so each is asked for only once.
    """
    files = list(dict.fromkeys(spans.file for spans in wanted))
    at_once = CONNECTIONS // 2 if honoured else _WHOLE_FILES_AT_ONCE  # Two stretches may overlap.

    def each(tasks: list[Callable[[], object]]) -> None:
        def run(task: Callable[[], object]) -> None:
            if stop and stop.is_set():
                raise StoreError("The reading was stopped.")
            task()

        list(
            ordered_map(run, tasks, at_once, ahead=len(tasks))
            if len(tasks) > 1
            else map(run, tasks)
        )

    each([partial(file.pages, stop) for file in files if not file.version])
    pages, asked = {file: file.pages(stop) for file in files}, set()

    def download(file: RangedFile, start: int, end: int) -> Content:
        asked.add(file)
        with _blaming_a_change(file, stop):
            return replace(file.copy.url, stop=stop).read_exactly(start, end - start)

    def fill(file: RangedFile, parts: Sequence[Spans]) -> None:
        ranges = [range(int(spans.starts[0]), int(spans.ends[-1])) for spans in parts]
        found = pages[file].read(ranges, partial(download, file), honoured)
        for spans, data in zip(parts, found, strict=True):
            _keep_spans(data, spans)

    pieces = [piece for spans in wanted for piece in _pieces(spans, gap)]
    if honoured:
        each([partial(fill, piece.file, [piece]) for piece in pieces])
    else:
        each([partial(fill, f, [piece for piece in pieces if piece.file is f]) for f in files])
    # A request cannot name a version in every store. But if a file is the same afterwards, it was
    # the same throughout. Only then may other readers trust the pages.
    each([partial(file.check_unchanged, stop) for file in asked])
    for file in asked:
        pages[file].commit()


@contextmanager
def _blaming_a_change(file: RangedFile, stop: threading.Event | None) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, EOFError):
        file.check_unchanged(stop)
        raise file.copy.damage(CHANGED) from None


def _pieces(spans: Spans, gap: int) -> Iterator[Spans]:
    """Yield the spans of each request."""
    file, starts, ends, out = spans
    offsets = offsets_of(ends - starts)
    for a, b in pairwise(merge_nearby(starts, ends, gap, _REQUEST_BYTES).edges.tolist()):
        yield Spans(file, starts[a:b], ends[a:b], out[offsets[a] : offsets[b]])


def _keep_spans(data: Array, spans: Spans) -> None:
    """Copy the spans out of all the bytes from the first of them to the last."""
    if len(data) > len(spans.out):
        lengths = np.diff(np.column_stack([spans.starts, spans.ends]).ravel())
        data = data[np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)]
    spans.out[:] = data
