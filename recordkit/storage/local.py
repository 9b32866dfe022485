"""Mapping, locking and durably writing local files."""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from platformdirs import user_cache_path

from recordkit.columns import Array
from recordkit.errors import InputError, OptionError, RecordkitError

LOCK_FILE = ".recordkit.lock"

_UNSUPPORTED = errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Only Linux has it.
_SYNC_FILE_RANGE_WRITE = 2


def map_file(file: BinaryIO) -> Array:
    """Map a whole file as read-only bytes, and close it. The map lasts as long as any view of it."""
    with file:
        if not os.fstat(file.fileno()).st_size:
            return np.empty(0, np.uint8)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def disk_reads() -> int:
    """Return a number that grows whenever this thread makes the system read from a disk."""
    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_inblock + usage.ru_majflt


def write_atomically(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Write aside, then rename: `path` never holds a part of `content`."""
    aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    with open(aside, "wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    os.replace(aside, path)


def start_write_back(descriptor: int, offset: int, size: int) -> None:
    """Have the disk begin on these bytes, so that less is left for `fsync`. It reports any error."""
    if _sync_file_range:
        _sync_file_range(descriptor, *map(ctypes.c_int64, (offset, size)), _SYNC_FILE_RANGE_WRITE)


def sync_folder(path: Path) -> None:
    """Make the renames and removals in a folder survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # Some network and FUSE mounts cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(folder: Path, writer: str) -> Iterator[None]:
    """Hold the folder against other writers. A folder made in vain is removed again."""
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder} is a file. The output must be a folder.")
    made = not folder.exists()
    try:
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                _hold_folder(folder, stack)
            except BlockingIOError:
                made = False
                raise RecordkitError(
                    f"Another {writer} is writing to {folder}. Wait for it, or choose another folder."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
            yield
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()


def _hold_folder(folder: Path, stack: ExitStack) -> None:
    """Lock the folder itself. NFS locks only a file that is open for writing, so use one there.

    filelock cannot lock a folder, and would put a file of its own into every dataset.
    """
    if not _lock(os.open(folder, os.O_RDONLY), stack):
        path = folder / LOCK_FILE
        _lock(descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o666), stack)
        if not path.exists() or not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise BlockingIOError  # Its last holder removed it just now.
        stack.callback(path.unlink, missing_ok=True)


def _lock(descriptor: int, stack: ExitStack) -> bool:
    """Hold a lock until the stack closes. Return False if the file system gives none."""
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    # Unlock by hand: a forked worker may hold a copy of the descriptor.
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
    return True


def cache_folder() -> Path:
    """Return RECORDKIT_CACHE or the user's cache; or a temporary folder, if that is read-only."""
    usual = Path(os.environ.get("RECORDKIT_CACHE") or user_cache_path("recordkit")).absolute()
    for folder in usual, Path(tempfile.gettempdir(), f"recordkit-cache-{os.getuid()}"):
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK) and (folder == usual or folder.stat().st_uid == os.getuid()):
            return folder
    raise InputError(f"Cannot write to the cache {usual}. Set RECORDKIT_CACHE to another folder.")
