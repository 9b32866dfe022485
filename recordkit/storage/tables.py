"""Arrays whose rows are fetched on demand: from memory, a spool or a user's file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints, offsets_of
from recordkit.errors import SourceChangedError
from recordkit.native.crc import crc32c
from recordkit.storage.input_file import InputFile
from recordkit.storage.medium import medium_of
from recordkit.storage.nearby import read_nearby
from recordkit.storage.spool import Spool

CHUNK_BYTES = medium_of().read_bytes
CACHED_SPOOL = 256_000_000  # A spool up to this size is taken to stay in the page cache.


def is_slow_to_seek(files: Sequence[InputFile], row_bytes: int, rows: int) -> bool:
    """Say whether a read for each row would cost far more than reading the files in order."""
    medium = medium_of(*(file.path for file in files))
    several = rows > 1 if medium.has_latency else row_bytes * rows > CHUNK_BYTES
    return bool(files) and row_bytes < medium.seek_bytes and several


class Table:
    """The part of an ndarray's interface that a source needs."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def slow_to_seek(self) -> bool:
        return False

    def take(self, rows: Ints) -> Array:
        """Return a copy of the rows, in the stored byte order."""
        raise NotImplementedError

    def fingerprint(self) -> object:
        """Return a value that changes with the content."""
        crc = 0
        for chunk in self.chunks():
            crc = crc32c(_as_bytes(chunk), crc)
        return self.shape, self.dtype.str, crc

    def chunks(self) -> Iterator[Array]:
        """Yield all the rows in order, a few megabytes at a time."""
        step = max(1, CHUNK_BYTES // max(1, self.row_bytes))
        for start in range(0, len(self), step):
            yield self._run(start, min(start + step, len(self)))

    def _run(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))


def _as_bytes(chunk: Array) -> Any:
    if chunk.dtype.hasobject:
        return repr(chunk.tolist()).encode()
    return np.ascontiguousarray(chunk).reshape(-1).view(np.uint8)


class MemoryTable(Table):
    """An array in memory. A large one is spooled when first pickled, and pickles as its spool."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self._spooled: SpoolTable | None = None

    def take(self, rows: Ints) -> Array:
        return buffers.take(self.array, rows)

    def _run(self, start: int, stop: int) -> Array:
        return self.array[start:stop]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.dtype.hasobject or self.array.nbytes < 4096:
            return MemoryTable, (self.array,)
        self._spooled = self._spooled or spooled(self)
        return SpoolTable, (self._spooled.spool, self.shape, self.dtype)


@dataclass
class SpoolTable(Table):
    """An array in C order in a spool."""

    spool: Spool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def slow_to_seek(self) -> bool:
        return self.row_bytes < medium_of().seek_bytes and self.spool.size > CACHED_SPOOL

    def _array(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.spool.mapped())

    def take(self, rows: Ints) -> Array:
        if self.spool.is_borrowed:  # Dask counts mapped pages against a worker's memory limit.
            return FileTable(InputFile.of(self.spool.local_path), 0, self.shape, self.dtype).take(
                rows
            )
        return buffers.take(self._array(), rows)

    def _run(self, start: int, stop: int) -> Array:
        return super()._run(start, stop) if self.spool.is_borrowed else self._array()[start:stop]


def spooled(table: Table) -> SpoolTable:
    """Return a copy of a table in C order, in a spool."""
    return SpoolTable(Spool(map(_as_bytes, table.chunks())), table.shape, table.dtype)


@dataclass
class FileTable(Table):
    """An array in C order at `offset` in a user's file.

    It is read, never mapped: a mapped file that shrinks kills the process.
    """

    file: InputFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def slow_to_seek(self) -> bool:
        return is_slow_to_seek([self.file], self.row_bytes, len(self))

    def fingerprint(self) -> object:
        return self.file.identity(), self.offset, self.shape, self.dtype.str

    def take(self, rows: Ints) -> Array:
        block = buffers.empty((len(rows), self.row_bytes))
        self.read(rows, block, np.arange(len(rows)))
        return block.view(self.dtype).reshape(len(rows), *self.shape[1:])

    def read(self, rows: Ints, block: Array, places: Ints) -> None:
        """Put the bytes of each row at its place in `block`. Rows that lie close share a read."""
        size = self.row_bytes
        if not len(rows) or not size:
            return
        if size >= self.file.medium.gap_bytes:  # Looking for neighbours would cost more.
            reads = zip(places.tolist(), rows.tolist(), strict=True)
            counts = self.file.use(
                lambda read: [read(block[at], self.offset + row * size) for at, row in reads]
            )
            if min(counts) < size:
                raise SourceChangedError(self.file.path)
            return
        order = np.argsort(rows, kind="stable")
        rows, places = rows[order], places[order]

        def keep(data: Array, part: slice) -> None:
            block[places[part]] = data.reshape(-1, size).take(rows[part] - rows[part.start], 0)

        starts = self.offset + rows * size
        read_nearby(self.file, starts, starts + size, block.reshape(-1), places * size, keep)


class ChainedTable(Table):
    """Tables of one dtype and row shape, end to end."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self._parts = parts
        self._starts = offsets_of(np.array([len(part) for part in parts]))
        self.shape, self.dtype = (int(self._starts[-1]), *parts[0].shape[1:]), parts[0].dtype

    @property
    def slow_to_seek(self) -> bool:
        files = [part.file for part in self._parts if isinstance(part, FileTable)]
        together = is_slow_to_seek(files, self.row_bytes, len(self))
        return together or any(part.slow_to_seek for part in self._parts)

    def fingerprint(self) -> object:
        return [part.fingerprint() for part in self._parts]

    def take(self, rows: Ints) -> Array:
        result = buffers.empty((len(rows), *self.shape[1:]), self.dtype)
        block = result.reshape(-1).view(np.uint8).reshape(len(rows), self.row_bytes)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        for number in np.unique(owners).tolist():
            part, places = self._parts[number], np.flatnonzero(owners == number)
            local = rows[places] - self._starts[number]
            if isinstance(part, FileTable) and part.dtype == self.dtype:
                part.read(local, block, places)
            else:
                result[places] = part.take(local)
        return result
