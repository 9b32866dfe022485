"""HDF5 datasets as tables. Plain ones are read where they lie, and the others are spooled once."""

import itertools
import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from recordkit.collector import collector_paused
from recordkit.columns import Array, Ints
from recordkit.errors import InputError, RecordkitError
from recordkit.sources.hdf5.filters import missing_filter
from recordkit.sources.hdf5.items import ItemTable
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import reading, unreadable
from recordkit.storage.spool import Spool
from recordkit.storage.tables import (
    CACHED_SPOOL,
    CHUNK_BYTES,
    ChainedTable,
    FileTable,
    SpoolTable,
    Table,
    is_slow_to_seek,
)
from recordkit.text import format_size

MAX_CHUNK_BYTES = 2_000_000_000
_MOST_UNWRITTEN_BYTES = 1_000_000_000
_SLAB_BYTES = 128_000_000
_ITEMS_AT_ONCE = 1024
_HARD_LINK = 0


class Found(NamedTuple):
    """A dataset, or one member of its compound type."""

    file: InputFile
    name: str
    member: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    items: Any  # Where values vary in length: str, bytes, or the dtype of a list.
    offset: int | None  # Where it lies in the file, if it lies there as NumPy would hold it.

    @property
    def kind(self) -> str:
        items = getattr(self.items, "__name__", None) or (self.items and f"lists of {self.items}")
        return f"{items or self.dtype.name}{list(self.shape[1:]) or ''}"


@contextmanager
def opened_file(file: InputFile, name: str = "") -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise RecordkitError("Reading HDF5 needs h5py. Install it with: pip install h5py") from None
    # h5py holds its one lock while it waits for a reply. If the client's thread then collects an
    # h5py object, it waits for that lock, and the reply never comes.
    pause = collector_paused() if file.medium.has_latency else nullcontext()
    with pause, reading(file.path), file.open() as stream:
        try:
            with _opened(h5py, file, stream) as opened:
                yield opened
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise unreadable(file.path, error) from None
            what = f"{name!r} cannot be read" if name else "it is not a whole HDF5 file"
            raise InputError(f"{file.path}: {what} ({error}). Copy it again.") from None
        finally:
            file.check()


def _opened(h5py: Any, file: InputFile, stream: Any) -> Any:
    """Open it with no lock, which some file systems lack, and which a writer would refuse."""
    if file.medium.can_map:
        try:
            return h5py.File(file.path, "r", locking=False)
        except OSError as error:
            if error.errno:
                raise
    # All who open one path in a process must agree on locking. A stream is a file of its own.
    return h5py.File(stream, "r", locking=False)


def flush_open_files() -> None:
    """Put on disk what this process has written to HDF5 files that it still has open."""
    if h5py := sys.modules.get("h5py"):
        kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
        for each in {each.fileno: each for each in h5py.h5f.get_obj_ids(types=kinds)}.values():
            h5py.h5f.flush(each)


class Contents(NamedTuple):
    """Each dataset of a file by its path, or why it cannot be a field."""

    datasets: dict[str, Found | str]
    links: dict[str, Found | str]  # Further names of those datasets.
    unfollowed: list[str]  # All other links.
    attributes: list[str]


def contents_of(file: InputFile) -> Contents:
    """Links to other files are not followed."""
    found, seen, others = Contents({}, {}, [], []), set[str](), dict[str, bool]()

    def visit(name: str, node: Any, into: dict[str, Found | str] = found.datasets) -> None:
        seen.add(str(name))
        if len(node.attrs):
            found.attributes.extend(f"{key} of {name}" for key in node.attrs)
        if hasattr(node, "shape"):
            for member, dtype in _members(node.dtype):
                into[".".join([str(name), *member])] = _described(file, node, member, dtype)

    def visit_link(name: bytes, about: Any) -> None:
        with suppress(UnicodeError):  # h5py gives such a name as bytes, and it has been seen.
            if name.decode() not in seen:
                others[name.decode()] = about.type == _HARD_LINK

    with opened_file(file) as opened:
        found.attributes.extend(map(str, opened.attrs))
        opened.visititems(visit)
        opened.id.links.visit(visit_link, info=True)
        for name, is_hard in others.items():
            if is_hard and hasattr(opened[name], "shape"):
                visit(name, opened[name], found.links)
            else:
                found.unfollowed.append(name)
    if not found.datasets:
        raise InputError(f"{file.path} holds no datasets.")
    return found


def _members(dtype: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name in dtype.names or ():
        yield from _members(dtype[name], (*path, name))
    if not dtype.names:
        yield path, dtype


def _described(file: InputFile, dataset: Any, member: tuple[str, ...], dtype: Any) -> Found | str:
    import h5py

    if dataset.shape is None:
        return "has no rows"
    if dataset.is_virtual or dataset.external:
        return "lies in other files"
    shape, dtype = (*dataset.shape, *dtype.shape), dtype.base
    text, items = h5py.check_string_dtype(dtype), h5py.check_vlen_dtype(dtype)
    if text:
        items = str
    if (items is None and dtype.kind not in "biufc") or (
        items is not None and not text and len(shape) > 1
    ):
        return f"holds values of a kind that no field can hold ({dtype})"
    size = dataset.size * dataset.dtype.itemsize
    if size > _MOST_UNWRITTEN_BYTES + 10_000 * dataset.id.get_storage_size():
        return f"would take {format_size(size)}, and hardly any of that was ever written"
    if math.prod(dataset.chunks or (1,)) * dataset.dtype.itemsize > MAX_CHUNK_BYTES:
        return f"has chunks of over {format_size(MAX_CHUNK_BYTES)}, the limit"
    if dataset.chunks and (problem := missing_filter(dataset)):
        return problem
    plain = not member and items is None and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    offset = dataset.id.get_offset() if plain and dataset.id.get_storage_size() == size else None
    if offset is not None and offset + size > file.size:
        return "reaches past the end of the file"
    dtype = np.dtype(dtype.str if items is None else object)
    return Found(file, dataset.name, member, shape, dtype, items, offset)


class Hdf5Table(Table):
    """The datasets of one name in several files. Nothing is read until rows are asked for."""

    def __init__(self, parts: Sequence[Found]) -> None:
        self._parts, self._lock, self._table = parts, threading.Lock(), list[Table]()
        self.shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        self.dtype = parts[0].dtype

    @property
    def slow_to_seek(self) -> bool:
        files = [part.file for part in self._parts if part.offset is not None]
        large = sum(part.file.size for part in self._parts) > CACHED_SPOOL
        large |= self.row_bytes * len(self) > CACHED_SPOOL
        return is_slow_to_seek(files or [self._parts[0].file] * large, self.row_bytes, len(self))

    def fingerprint(self) -> object:
        return [(part.file.identity(), part.name, part.member) for part in self._parts]

    def take(self, rows: Ints) -> Array:
        return self._loaded().take(rows)

    def chunks(self) -> Iterator[Array]:
        if not self.dtype.hasobject:
            return super().chunks()
        starts = range(0, len(self), _ITEMS_AT_ONCE)
        return (self._run(start, min(start + _ITEMS_AT_ONCE, len(self))) for start in starts)

    def _loaded(self) -> Table:
        with self._lock:
            if not self._table and (first := self._parts[0]).items is not None:
                slabs = (slab for part in self._parts for slab in _slabs(part))
                self._table.append(ItemTable(slabs, self.shape, first.items))
            elif not self._table:
                tables = [*map(_numbers, self._parts)]
                self._table.append(ChainedTable(tables) if tables[1:] else tables[0])
        return self._table[0]

    def __getstate__(self) -> dict[str, Any]:
        self._loaded()
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _read(part: Found, dataset: Any, place: Any) -> Array:
    values = dataset[place]
    for name in part.member:
        values = values[name]
    return np.ascontiguousarray(values, part.dtype)


def _slabs(part: Found) -> Iterator[Array]:
    """Yield runs of whole rows that end where chunks end, so that each chunk is read once."""
    with opened_file(part.file, part.name) as opened:
        dataset = opened[part.name]
        row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
        most = CHUNK_BYTES // row_bytes if part.items is None else _ITEMS_AT_ONCE
        rows = dataset.chunks[0] if dataset.chunks else 1
        step = max(1, most // rows) * rows
        for start in range(0, len(dataset), step):
            yield _read(part, dataset, slice(start, start + step))


def _numbers(part: Found) -> Table:
    if part.offset is not None:
        return FileTable(part.file, part.offset, part.shape, part.dtype)
    row_bytes = math.prod(part.shape[1:]) * part.dtype.itemsize
    with opened_file(part.file, part.name) as opened:
        dataset = opened[part.name]
        if not dataset.chunks or dataset.chunks[0] * row_bytes <= _SLAB_BYTES:
            slabs = (slab.reshape(-1).view(np.uint8) for slab in _slabs(part))
            return SpoolTable(Spool(slabs), part.shape, part.dtype)
        # Tall, narrow chunks: put each in its place. Writing zeros first finds a full disk.
        pieces, rest = divmod(part.shape[0] * row_bytes, CHUNK_BYTES)
        spool = Spool([*itertools.repeat(bytes(CHUNK_BYTES), pieces), bytes(rest)])
        whole = np.memmap(os.fspath(spool.path), part.dtype, "r+", shape=part.shape)
        for place in dataset.iter_chunks():
            whole[place] = _read(part, dataset, place)
        return SpoolTable(spool, part.shape, part.dtype)
