"""Temporary files that turn a stream into something that can be read in any order."""

import fcntl
import os
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from recordkit.columns import Array
from recordkit.errors import RecordkitError
from recordkit.format.scan import read_chunks
from recordkit.storage.local import map_file
from recordkit.storage.paths import is_url, location

_PREFIX = "recordkit-spool-"


class Spool:
    """A file in the temporary folder that lasts as long as this object. It pickles as its path."""

    def __init__(self, chunks: Iterable[Any] = ()) -> None:
        _sweep()
        # The lock tells `_sweep` that the file is in use, so take it before the file has its name.
        self._descriptor, unnamed = tempfile.mkstemp()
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
        try:
            while len(rest):
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError as error:
            raise RecordkitError(
                f"Cannot write the temporary file {self.path}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from None

    def mapped(self) -> Array:
        """Return the bytes. Nobody else writes to the file, so mapping it is safe."""
        if self._mapped is None or len(self._mapped) != self.size:
            with location(self.path).open("rb") as file:
                remote = is_url(self.path)  # A worker got it through the output's store.
                self._mapped = Spool(read_chunks(file)).mapped() if remote else map_file(file)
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
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
