"""What users name: paths, patterns and URLs."""

import errno
import glob
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypeGuard
from urllib.parse import unquote

from recordkit.errors import InputError, OptionError, RecordkitError, StoreError
from recordkit.storage.url import Url

Location: TypeAlias = Path | Url
PathLike: TypeAlias = str | os.PathLike[str] | Url
Paths: TypeAlias = PathLike | Iterable[PathLike]

# Any other error is an outage. Libraries raise an OSError with no number for bad content.
_FAULTS_OF_THE_FILE = {
    *(None, errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL),
}


def is_url(text: str) -> bool:
    return "://" in text


def names_a_file(text: str, start: str) -> bool:
    """Say whether text such as `a=b` is one path: it exists or matches, or its `start` begins a URL."""
    return is_url(start) or os.path.exists(text) or any(glob.iglob(text, recursive=True))


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike | Url)


def location(path: PathLike) -> Location:
    """Return a URL, or a local path with `~` expanded."""
    if isinstance(path, Url):
        return path
    # Other libraries' paths for object stores give their URL as text, and refuse `fspath`.
    text = str(path) if is_url(str(path)) else os.fspath(path)
    if text.startswith("file://"):
        text = text.removeprefix("file://")
        return Path(text if os.path.exists(text) else unquote(text))
    if not text:
        raise OptionError("A path is empty. Use . for the current folder.")
    return Url.parse(text) if is_url(text) else Path(os.path.expanduser(text))


def local_path(path: PathLike) -> Path:
    """Return a path with `~` expanded. A URL is refused, not taken for a folder's name."""
    if isinstance(found := location(path), Url):
        raise OptionError(f"{found}: only inputs and datasets can be URLs. Use a local path.")
    return found


def absolute(path: PathLike) -> Location:
    found = location(path)
    return found if isinstance(found, Url) else Path(os.path.abspath(found))


def locations(paths: Paths) -> list[Location]:
    """Return one path, or several, as a list."""
    given = [paths] if isinstance(paths, str | os.PathLike | Url) else paths
    return [location(path) for path in given]


def in_order(paths: Iterable[Location]) -> list[Location]:
    """Sort by name, folder by folder."""
    return sorted(paths, key=lambda path: str(path).split("/"))


def common_folder(files: Sequence[Location]) -> Location:
    """Return the innermost folder that holds all the files."""
    folder = files[0].parent
    while not all(str(file).startswith(_prefix(folder)) for file in files):
        if folder == folder.parent:
            raise OptionError(f"{files[0]} and the other files must lie in one store.")
        folder = folder.parent
    return folder


def _prefix(folder: Location) -> str:
    return str(folder / "\0").partition("\0")[0]


def name_within(folder: Location, file: Location) -> str:
    """Return what leads from a folder to a file below it."""
    text = file.protocol + file.path if isinstance(file, Url) else str(file)
    return text.removeprefix(_prefix(folder))


def walk_files(root: Location, skip: Callable[[str], bool]) -> Iterator[tuple[str, str | Url]]:
    """Yield each file below a folder: its name from there, and its path. Links are followed.

    A local folder whose name is to `skip` is yielded as if it were a file.
    """
    if isinstance(root, Url):
        yield from ((name_within(root, file), file) for file in root.files_below())
        return
    folders = [(str(root), "", frozenset[str]())]
    while folders:
        folder, prefix, above = folders.pop()
        if (real := os.path.realpath(folder)) in above:
            continue  # A link back up the tree.
        with reading(folder), os.scandir(folder) as entries:
            for entry in entries:
                if not skip(entry.name) and entry.is_dir():
                    folders.append((entry.path, f"{prefix}{entry.name}/", above | {real}))
                else:
                    yield prefix + entry.name, entry.path


def joined(folder: Location, name: str) -> Location:
    """Return where a name from a user's list leads. A store does not know `..` by itself."""
    if isinstance(folder, Url):
        return Url(folder.protocol, posixpath.normpath(f"{folder.path}/{name}"), folder.tail)
    return folder / name


def remove_tree(folder: Location) -> None:
    """Remove a folder of temporary files, if it is there."""
    if isinstance(folder, Url):
        folder.remove_tree()
    else:
        shutil.rmtree(folder, ignore_errors=True)


def unreadable(path: object, error: OSError) -> RecordkitError:
    """Return the error for the system's complaint about an input file."""
    message = f"{path}: cannot read it: {error.strerror or error}."
    if error.errno in _FAULTS_OF_THE_FILE:
        return InputError(message)
    return StoreError(f"{message} Check the disk or the mount, and try again.")


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn the system's complaint about an input file into one of our errors."""
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None
