"""Each kernel in NumPy: what it must return, and what runs where there is no compiler."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from recordkit import buffers
from recordkit.columns import Array, Ints
from recordkit.native import crc

# A value's offset in a frame and its size, whether each byte becomes a float32, and a matrix with
# a row for each value.
Column: TypeAlias = tuple[int, int, bool, Array]

BYTE_TO_FLOATS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)

_BYTES_AT_ONCE = 1 << 16  # NumPy widens each to an index of eight bytes, which should stay cached.
_ADVISED_RUNS = 256
_PIECE_BYTES = 2_100_000  # Gathered, checked and copied while it is in the cache.


def gather(
    files: tuple[Array, ...],
    frame_size: int,
    owners: Ints,
    records: Ints,
    places: Ints,
    columns: tuple[Column, ...],
    check: bool,
) -> int:
    """Copy values from frame `records[i]` of `files[owners[i]]` to row `places[i]` of the columns.

    Return the first `i` whose frame is damaged, or -1. After damage, the columns are undefined.
    """
    step = max(1, _PIECE_BYTES // frame_size)
    for start in range(0, len(owners), step):
        order = start + np.argsort(owners[start : start + step], kind="stable")
        frames = buffers.empty((len(order), frame_size))
        cuts = np.searchsorted(owners[order], np.arange(len(files) + 1)).tolist()
        for file, (a, b) in zip(files, pairwise(cuts), strict=True):
            if a < b:  # In its default mode, `take` would gather into a buffer and copy that.
                file.reshape(-1, frame_size).take(records[order[a:b]], 0, frames[a:b], "clip")
        if check and not crc.rows_intact(frames):
            return min(
                int(i)
                for i, row in zip(order, frames, strict=True)
                if not crc.rows_intact(row[None])
            )
        fill_columns(frames, columns, places[order])
    return -1


def fill_columns(frames: Array, columns: Iterable[Column], places: Ints | slice) -> None:
    """Copy the values in a matrix of frames to their places in the columns."""
    for offset, size, as_float, rows in columns:
        values = frames[:, offset : offset + size]
        if as_float:
            rows[places] = values
        else:  # As one item, a value is copied without an inner loop.
            rows.view(f"V{size}")[:, 0][places] = values.view(f"V{size}")[:, 0]


def frame(out: Array, pieces: tuple[Array, ...]) -> None:
    """Make each row of `out` a frame, whose payload is that row of each piece in turn.

    A piece is a matrix of bytes. One that has a single row gives it to every frame.
    """
    size = out.shape[1] - crc.OVERHEAD
    join_rows(out, (np.frombuffer(crc.header(size), np.uint8)[None], *pieces))
    payloads = out[:, crc.HEADER : -crc.FOOTER]
    # Making a bytes object of a small row is quicker than making a view of it.
    items = payloads.view(f"V{size}")[:, 0].tolist() if 0 < size < 2048 else payloads
    out[:, -crc.FOOTER :] = crc.footers(items, len(out))


def join_rows(out: Array, pieces: Iterable[Array]) -> None:
    """Write the pieces side by side, from the start of each row."""
    at = 0
    for piece in pieces:
        width = piece.shape[1]
        out[:, at : at + width].view(f"V{width}")[:] = piece.view(f"V{width}")
        at += width


def unpack_bits(packed: Array, count: int, out: Array) -> None:
    """Write the first `count` bits of each row as float32 0 and 1. The high bit comes first."""
    if count % 8:
        out.reshape(len(packed), count)[:] = np.unpackbits(packed, axis=1, count=count)
        return
    flat, floats = packed.reshape(-1), out.reshape(-1, 8)
    for at in range(0, len(flat), _BYTES_AT_ONCE):
        part = slice(at, at + _BYTES_AT_ONCE)
        BYTE_TO_FLOATS.take(flat[part], 0, floats[part], "clip")


def file_marks(paths: tuple[bytes, ...]) -> bytes:
    """Return 24 bytes for each file: its inode and its two times of change, or zeros."""
    marks = np.zeros((len(paths), 3), "<u8")
    for mark, path in zip(marks, paths, strict=True):
        with suppress(OSError):
            status = os.stat(path)
            mark[:] = status.st_ino, status.st_mtime_ns % 2**64, status.st_ctime_ns % 2**64
    return marks.tobytes()


def page_crcs(data: Array, page: int) -> bytes:
    """Return the CRC32C of each page of the bytes, as uint32. The last page may be short."""
    if page < 4:
        raise ValueError("a page has at least four bytes")
    crcs = [crc.crc32c(data[at : at + page]) for at in range(0, len(data), page)]
    return np.array(crcs, np.uint32).tobytes()


def read_spans(file: int, starts: Ints, ends: Ints, out: Array) -> int:
    """Read ascending spans of a file, end to end, and nothing else. Return the bytes that it had.

    The system is told of the coming spans, so that the disk has many to work on at once.
    """
    if len(starts) != len(ends) or (ends < starts).any() or (ends - starts).sum() > len(out):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    apart = np.flatnonzero(starts[1:] != ends[:-1])
    firsts, lasts = np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:])
    runs, done = list(zip(firsts.tolist(), (lasts - firsts).tolist(), strict=True)), 0
    if can_advise := hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    for number, (start, size) in enumerate(runs):
        if can_advise and number % _ADVISED_RUNS == 0:
            for coming in runs[number : number + _ADVISED_RUNS]:
                os.posix_fadvise(file, *coming, os.POSIX_FADV_WILLNEED)
        while size:
            if not (got := os.preadv(file, [out[done : done + size].data], start)):
                return done
            start, size, done = start + got, size - got, done + got
    return done


_COSINES = np.cos(np.outer(np.arange(8), np.arange(1, 16, 2)) * np.pi / 16) / 2
_COSINES = (_COSINES / np.sqrt([[2], *[[1]] * 7])).astype(np.float32)


def place_blocks(blocks: Array, factors: Array, out: Array) -> None:
    """Multiply int16 of the shape (down, across, 8, 8) by 8x8 `factors`, and lay the blocks side by side.

    If `factors` and `out` are float32, each block first goes through JPEG's inverse DCT. The last
    digits may then differ from the kernel's.
    """
    values = blocks * factors
    values = _COSINES.T @ values @ _COSINES + 128 if out.dtype == np.float32 else values
    out[...] = values.transpose(0, 2, 1, 3).reshape(out.shape)
