"""Temporary files that turn a stream into something that can be read in any order."""

import fcntl
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from recordkit.columns import Array
from recordkit.errors import StoreError
from recordkit.storage.local import map_file
from recordkit.storage.paths import is_url, location
from recordkit.storage.url import RANGE_BYTES

_PREFIX = "recordkit-spool-"


@contextmanager
def writing_temporary() -> Iterator[None]:
    """Name TMPDIR in the error for a failed write there."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write a temporary file in {tempfile.tempdir or 'any temporary folder'}: "
            f"{error.strerror}. Set TMPDIR to a folder with more room."
        ) from None


class Spool:
    """A file in the temporary folder that lasts as long as this object. It pickles as its path."""

    def __init__(self, chunks: Iterable[Any] = ()) -> None:
        _sweep()
        # The lock tells `_sweep` that the file is in use, so take it before the file has its name.
        with writing_temporary():
            self._descriptor, unnamed = tempfile.mkstemp()
        with suppress(OSError):  # Where there are no locks, nothing is swept either.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.path = str(Path(unnamed).with_name(_PREFIX + Path(unnamed).name))
        os.rename(unnamed, self.path)
        weakref.finalize(self, _remove, self.path, self._descriptor, os.getpid())
        self.size = 0
        self._mapped: Array | None = None
        for chunk in chunks:
            self.append(chunk)

    def append(self, data: Any) -> None:
        """Add contiguous bytes to the end."""
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        self.size += len(rest)
        with writing_temporary():
            while len(rest):
                rest = rest[os.write(self._descriptor, rest) :]

    @property
    def is_borrowed(self) -> bool:
        return not hasattr(self, "_descriptor")

    @cached_property
    def local_path(self) -> str:
        """The file on this machine. A worker may have got it through the output's store."""
        if not is_url(self.path):
            return self.path
        with location(self.path).open("rb") as file:
            self._copy = Spool(iter(lambda: file.read(RANGE_BYTES), b""))
        return self._copy.path

    def mapped(self) -> Array:
        """Return the bytes. Nobody else writes to the file, so mapping it is safe."""
        if self._mapped is None or len(self._mapped) != self.size:
            self._mapped = map_file(open(self.local_path, "rb"))  # noqa: SIM115
        return self._mapped

    def __reduce__(self) -> tuple[Any, ...]:
        return borrowed, (self.path, self.size)


def borrowed(path: str, size: int) -> Spool:
    """Return a spool that another process wrote, and owns."""
    spool = Spool.__new__(Spool)
    spool.path, spool.size, spool._mapped = path, size, None
    return spool


def is_spool(path: str) -> bool:
    return os.path.basename(path).startswith(_PREFIX)


def _remove(path: str, descriptor: int, owner: int) -> None:
    os.close(descriptor)
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


@cache
def _sweep() -> None:
    """Remove the spools of processes that were killed."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # NFS gives a reader no other lock.
            path.unlink()
