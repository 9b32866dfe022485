"""Finding, reading and durably writing local files."""

import glob
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from recordkit.columns import Array
from recordkit.errors import InputError, OptionError, SourceChangedError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]


def local_path(path: PathLike) -> Path:
    """Return a path with `~` expanded. A URL is refused, not taken for a folder's name."""
    text = os.fspath(path)
    if "://" in text:
        raise OptionError(
            f"{text.partition('://')[0]}:// URLs are not supported. Use a local path."
        )
    if not text:
        raise OptionError("A path is empty. Use . for the current folder.")
    return Path(os.path.expanduser(text))


def expand(paths: Paths) -> list[Path]:
    """Return the files named, in order. A pattern or a folder gives its files, sorted by name."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = local_path(given)
        if path.is_dir():
            matches = [p for p in path.iterdir() if not p.name.startswith(".") and not p.is_dir()]
        elif path.exists():  # A name that exists is never a pattern, brackets or not.
            matches = [path]
        else:
            matches = [
                Path(p) for p in glob.glob(str(path), recursive=True) if not os.path.isdir(p)
            ]
        if not matches:
            problem = "the folder has no files" if path.is_dir() else "no such file"
            raise InputError(f"{path}: {problem}. Check the path.")
        found += sorted(matches)
    if not found:
        raise OptionError("No input files were given.")
    seen: set[Path] = set()
    for path in found:
        if (real := path.resolve()) in seen:
            raise InputError(
                f"{path} is given twice, which would double its records. Name it once."
            )
        seen.add(real)
    return found


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn the system's complaint about an input file into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from None


@dataclass(frozen=True)
class Stamp:
    """A file as it was when first seen."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: PathLike) -> "Stamp":
        with reading(path):
            status = os.stat(path)
        if not os.path.isfile(path):
            raise InputError(f"{path} is not a regular file. Save its content to a file first.")
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Yield a descriptor, and raise afterwards if the file is no longer as it was."""
        with reading(self.path):
            try:
                descriptor = os.open(self.path, os.O_RDONLY)
            except FileNotFoundError:
                raise SourceChangedError(self.path) from None
            try:
                yield descriptor
                status = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise SourceChangedError(self.path)


def read_into(descriptor: int, buffer: Array, offset: int) -> int:
    """Fill a flat byte array from `offset`. Return the count, which is short only at the end."""
    done = os.preadv(descriptor, [buffer.data], offset)
    while done < len(buffer) and (
        more := os.preadv(descriptor, [buffer[done:].data], offset + done)
    ):
        done += more
    return done


def map_file(path: PathLike) -> Array:
    """Map a whole file as read-only bytes. The map is closed when its last view is dropped."""
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return np.empty(0, np.uint8)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def write_atomically(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Write aside, then rename: `path` never holds a part of `content`."""
    aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    with open(aside, "wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())
    os.replace(aside, path)


def sync_folder(path: Path) -> None:
    """Make the renames and removals in a folder survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
