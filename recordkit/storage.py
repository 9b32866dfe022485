"""Finding, reading and durably writing local files."""

import fcntl
import glob
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from recordkit.columns import Array
from recordkit.errors import InputError, OptionError, RecordkitError, SourceChangedError

Result = TypeVar("Result")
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


def unreadable(path: PathLike, error: OSError) -> InputError:
    """Return the error for the system's complaint about an input file."""
    return InputError(f"{path}: cannot read it: {error.strerror or error}.")


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn the system's complaint about an input file into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None


class Stamp(NamedTuple):
    """A file as it was when first seen."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: PathLike) -> "Stamp":
        try:
            status = os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file. Save its content to a file first.")
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    def use(self, read: Callable[[int], Result]) -> Result:
        """Call `read` with a descriptor, and then raise if the file is no longer as it was."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                result, status = read(descriptor), os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise SourceChangedError(self.path) from None
        except OSError as error:
            raise unreadable(self.path, error) from None
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise SourceChangedError(self.path)
        return result

    def start(self, size: int) -> bytes:
        """Return the first `size` bytes, or the whole of a shorter file."""
        return self.use(lambda descriptor: os.read(descriptor, min(size, self.size)))


def read_into(descriptor: int, buffer: Array, offset: int) -> int:
    """Fill a flat byte array from `offset`. Return the count, which is short only at the end."""
    done = os.preadv(descriptor, [buffer.data], offset)
    while done < len(buffer) and (
        more := os.preadv(descriptor, [buffer[done:].data], offset + done)
    ):
        done += more
    return done


def read_ranges(reads: Iterable[tuple[Path, int, Array]]) -> None:
    """Fill each flat byte array from its offset in a file of our own. Past the end it gets zeros."""
    for path, offset, buffer in reads:
        with open(path, "rb", buffering=0) as file:
            buffer[read_into(file.fileno(), buffer, offset) :] = 0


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


@contextmanager
def exclusive(folder: Path, writer: str) -> Iterator[None]:
    """Hold the folder against other writers. A folder made in vain is removed again."""
    if folder.exists() and not folder.is_dir():
        raise OptionError(f"{folder} is a file. The output must be a folder.")
    made = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            made = False
            raise RecordkitError(
                f"Another {writer} is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        with suppress(
            OSError
        ):  # Unlock by hand: a forked worker may hold a copy of the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
        if made:
            with suppress(OSError):
                folder.rmdir()


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
