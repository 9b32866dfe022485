"""The names, sizes and times of all the files that some paths stand for. No file is opened."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from recordkit.errors import InputError, RecordkitError
from recordkit.storage.finding import find_inputs, is_hidden, why_passed_over
from recordkit.storage.marks import Mark, local_mark
from recordkit.storage.paths import Location, PathLike, absolute, location, walk_files
from recordkit.storage.url import Url

_LISTENERS: dict[object, set[str]] = {}


@dataclass(frozen=True)
class Snapshot:
    files: frozenset[str]
    digest: str
    changed_at: int  # The latest change of a local file, in nanoseconds.


def snapshot(paths: Iterable[str], output: Location) -> Snapshot | None:
    """Return None if a change might not show. An `output` inside a folder is passed over."""
    marks: dict[str, Mark] = {}
    try:
        for file in (file for path in paths for file in _files_at(location(path), output)):
            if not isinstance(file, Url):
                marks[str(file)] = local_mark(file)  # type: ignore[arg-type]
            elif (status := file.stat()).is_exact:
                marks[str(file)] = Mark.of(status)
            else:
                return None
    except (OSError, ValueError, RecordkitError):
        return None
    # The number of an inode may differ from one mount to the next.
    text = repr(sorted((name, *mark[:3]) for name, mark in marks.items()))
    digest = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
    return Snapshot(frozenset(marks), digest, max((m.changed for m in marks.values()), default=0))


def _files_at(path: Location, output: Location) -> Iterable[str | Location]:
    if path.is_dir():
        ours = (f"{output}/",) if str(output).startswith(f"{path}/") else ()
        below = walk_files(path, is_hidden)
        return (f for name, f in below if not (why_passed_over(name) or str(f).startswith(ours)))
    try:
        return find_inputs(path).files
    except InputError as error:
        if isinstance(path, Path) and f"{path}: no such file" in str(error):
            return []
        raise


def pattern_for(file: PathLike) -> str:
    """Return the pattern for a file and those of its kind beside it. Tables may name millions."""
    path = absolute(file)
    return str(path.parent / f"*{posixpath.splitext(path.name)[1]}")


def note_followed(file: str | os.PathLike[str]) -> None:
    """Say that a file is read because a cell of a table names it."""
    for patterns in [*_LISTENERS.values()]:
        patterns.add(pattern_for(file))


@contextmanager
def followed_files() -> Iterator[set[str]]:
    """Collect patterns for the files that tables lead to meanwhile, on any thread."""
    _LISTENERS[key := object()] = patterns = set[str]()
    try:
        yield patterns
    finally:
        del _LISTENERS[key]
