"""Writing a file so that nobody sees a part of it, on a disk or in a store."""

import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from recordkit.native.crc import crc32c
from recordkit.storage.local import start_write_back
from recordkit.storage.paths import Location
from recordkit.storage.spool import Spool, writing_temporary
from recordkit.storage.url import Url

_WRITE_BACK_BYTES = 1_000_000
_TAIL_BYTES = 64


class Output:
    """A file that appears under its name only when whole; or, if `dry`, only its checksum.

    If `lasting`, it is on disk by then. Leaving its context without `publish` leaves nothing.
    """

    def __init__(self, path: Location, dry: bool = False, lasting: bool = True) -> None:
        self.path, self._lasting = path, lasting and isinstance(path, Path)
        self._file: IO[bytes] | None = None
        self._writing = nullcontext if isinstance(path, Path) else writing_temporary
        if isinstance(path, Path):
            # A name of its own, so that a task that runs twice at once does no harm.
            self._aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
            self._file = None if dry else open(self._aside, "wb")  # noqa: SIM115
        elif not dry:
            # From a local file, a failed upload can start again, and none is ever left half done.
            self._spool = Spool()
            self._aside = Path(self._spool.path)
            self._file = open(self._aside, "wb")  # noqa: SIM115
        self.size = self.crc = self._sent = 0
        self.tail = b""

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        self.crc = crc32c(view, self.crc)
        self.size += len(view)
        self.tail = (self.tail + bytes(view[-_TAIL_BYTES:]))[-_TAIL_BYTES:]
        if self._file:
            with self._writing():
                self._file.write(view)
            if self._lasting and self.size - self._sent >= _WRITE_BACK_BYTES:
                start_write_back(self._file.fileno(), self._sent, self.size - self._sent)
                self._sent = self.size

    def publish(self) -> None:
        if self._file:
            with self._writing():
                self._file.flush()
            if self._lasting:
                os.fsync(self._file.fileno())
            self._file.close()
            if isinstance(self.path, Url):
                self.path.upload(self._aside)
                self._aside.unlink()
            else:
                os.replace(self._aside, self.path)
            self._file = None

    def discard(self) -> None:
        """Remove the file, unless it was published."""
        if self._file:
            with suppress(OSError):  # A full disk fails the flush again.
                self._file.close()
            self._aside.unlink(missing_ok=True)


def copy_file(file: Path, copy: Location) -> None:
    """Copy or link a private temporary file to where other users' processes can read it."""
    if isinstance(copy, Url):
        copy.upload(file)
        return
    try:
        os.link(file, copy)
    except OSError:
        shutil.copyfile(file, copy)
    copy.chmod(copy.parent.stat().st_mode & 0o666)
