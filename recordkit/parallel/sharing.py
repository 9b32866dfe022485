"""Getting a source to workers in other processes, so that each task can be small.

The source is pickled once into the work folder, which every worker sees. So are the temporary
files that it reads from, which only the driver has.
"""

import hashlib
import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from recordkit.errors import RecordkitError, StoreError
from recordkit.parallel.runner import Runner
from recordkit.parallel.workers import dumps, unseen
from recordkit.storage.input_file import InputFile
from recordkit.storage.local import cache_folder
from recordkit.storage.output import copy_file
from recordkit.storage.paths import Location, location, remove_tree
from recordkit.storage.spool import Spool, borrowed, is_spool


@contextmanager
def shared_with_workers(runner: Runner, work: Location, *shared: object) -> Iterator[None]:
    """Let the runner's tasks refer to these objects in place of holding them."""
    objects = _SharedObjects(work / f"shared-{os.urandom(4).hex()}", shared)
    had_work = work.exists()
    try:
        with runner.sharing(shared, objects.refer):
            yield
    finally:
        if objects.begun:
            with suppress(StoreError, OSError):  # The work folder goes in the end, with all in it.
                remove_tree(objects.folder)
                if not had_work:
                    work.rmdir()


class _SharedObjects:
    def __init__(self, folder: Location, shared: Sequence[object]) -> None:
        self.folder, self.begun = folder, False
        self._shared, self._lock = shared, threading.Lock()
        self._copies: dict[str, InputFile] = {}
        self._digest = ""

    def refer(self, item: Any) -> Any:
        """Pickle a shared object as the place where it is stored. The first call stores them."""
        for number, shared in enumerate(self._shared):
            if item is shared:
                with self._lock:
                    self._digest = self._digest or self._store()
                return _shared, (str(self.folder / "source"), self._digest, number)
        return NotImplemented

    def _store(self) -> str:
        self.begun = True
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            content = dumps(tuple(self._shared), self._with_copies)
        except (pickle.PicklingError, TypeError) as error:
            raise RecordkitError(
                f"The source cannot be sent to other processes: {error}. Define its __getstate__."
            ) from None
        (self.folder / "source").write_bytes(content)
        return hashlib.sha256(content).hexdigest()

    def _with_copies(self, item: Any) -> Any:
        if isinstance(item, Spool):
            return borrowed, (self._copy(item.path).path, item.size)
        if isinstance(item, InputFile) and item.medium.can_map:
            an_index = item.path.endswith(".index") and Path(item.path).parent == cache_folder()
            if an_index or is_spool(item.path):
                return InputFile, tuple(self._copy(item.path))
        return NotImplemented

    def _copy(self, path: str) -> InputFile:
        if path not in self._copies:
            copy = self.folder / str(len(self._copies))
            copy_file(Path(path), copy)
            self._copies[path] = InputFile.of(copy)
        return self._copies[path]


_LOADING = threading.Lock()


def _shared(path: str, digest: str, number: int) -> object:
    with _LOADING:
        return _load(path, digest)[number]


@lru_cache(maxsize=2)
def _load(path: str, digest: str) -> Sequence[object]:
    try:
        content = location(path).read_bytes()
    except (OSError, StoreError) as error:
        raise unseen(path, error) from None
    # The digest came with the task. So whoever can write to the folder cannot run code here.
    if hashlib.sha256(content).hexdigest() != digest:
        raise RecordkitError(f"The temporary file {path} was altered. Try --resume.")
    loaded: Sequence[object] = pickle.loads(content)
    return loaded
