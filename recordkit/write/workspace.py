"""The output folder during a conversion: the staged files, and the commit."""

import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from recordkit.dataset.recipe import RECIPE_FILE, Entry, is_our_recipe
from recordkit.errors import InputError, OptionError, RecordkitError
from recordkit.format.manifest import (
    MANIFEST,
    OUR_FILE,
    WORK_FOLDER,
    Manifest,
    looks_like_ours,
    read_manifest,
)
from recordkit.storage.local import LOCK_FILE, sync_folder, write_atomically
from recordkit.storage.url import Url
from recordkit.text import some

Where = TypeVar("Where", Path, Url)

RECIPE, _JOURNAL = "recipe.json", "journal.json"
APPENDS_TO = (
    "appends_to"  # In the recipe of an append, the checksum of the manifest that it began on.
)
_HARMLESS = (".DS_Store", "Thumbs.db", "lost+found", LOCK_FILE)


class Workspace(ABC, Generic[Where]):
    afresh: str  # What to do in place of resuming.

    def __init__(self, folder: Where) -> None:
        self.folder: Where = folder
        self.work: Where = folder / WORK_FOLDER
        self.staging: Where = self.work  # Where tasks put shards.
        self.seal: bytes | None = None  # That of the dataset which is being appended to.
        self.entry: Entry | None = None  # How the version that is being written is made.

    def free_bytes(self) -> int | None:
        """Return the room that is left, if it is known."""
        return None

    def take_over(self) -> None:
        """Drop an unfinished append, if it is certain that nobody is still working on it."""
        self.abandon()

    def remove_leftovers(self) -> None:
        """Remove the half-written files of a run that was killed."""

    @property
    def finished(self) -> bool:
        return (self.folder / MANIFEST).exists()

    def manifest(self) -> Manifest:
        return read_manifest(self.folder / MANIFEST)

    def listed_files(self) -> set[str]:
        """Return the names of the files of the dataset that is in the folder now."""
        return {MANIFEST, *(f.name for f in self.manifest().files)} if self.finished else set()

    def recipe(self) -> dict[str, Any] | None:
        """Return the source and options of the unfinished conversion, if there is one."""
        try:
            return dict(json.loads((self.work / RECIPE).read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def check_empty(self) -> None:
        """Refuse a folder that holds anything."""
        names = sorted(p.name for p in self.folder.iterdir() if p.name not in _HARMLESS)
        if self.recipe() is not None:
            raise OptionError(
                f"{self.folder} holds an unfinished conversion. Pass --resume to finish it. "
                f"Otherwise: {self.afresh}"
            )
        if names := [name for name in names if name != WORK_FOLDER]:
            raise OptionError(
                f"{self.folder} is not empty: it holds {some(names, 3)}. {self.afresh}"
            )

    @abstractmethod
    def stem(self, key: str, planned: str) -> Where:
        """Return where a shard is staged, less its ending. `planned` is its likely final name."""

    @abstractmethod
    def check_replaceable(self, new: Sequence[str], inputs: Sequence[str]) -> None:
        """Refuse to destroy an input, or a file that is not ours."""

    @abstractmethod
    def start(self, recipe: dict[str, Any] | None) -> None:
        """Drop any unfinished conversion, and begin another."""

    @abstractmethod
    def stage(self, name: str, content: bytes) -> None:
        """Stage a small file."""

    @abstractmethod
    def abandon(self) -> None:
        """Remove all that is staged."""

    @abstractmethod
    def put(self, staged: str, name: str) -> None:
        """Give one staged file its place in the dataset."""

    @abstractmethod
    def commit(self, moves: dict[str, str]) -> None:
        """Publish staged files under their final names. The staged manifest goes last."""

    @abstractmethod
    def finish_commit(self) -> bool:
        """Carry a commit through, if one was begun. Return whether there was one."""


class LocalFolder(Workspace[Path]):
    """Nothing outside the work folder changes until every new file is staged and on disk.

    The commit then follows a journal, so that after a crash it can be carried through.
    """

    afresh = (
        "Choose another folder, or pass --overwrite, which replaces a dataset and leaves other "
        "files alone."
    )

    def free_bytes(self) -> int | None:
        total, _, free = shutil.disk_usage(self.work)
        return free if total else None  # Some mounts report no size at all.

    def remove_leftovers(self) -> None:
        for leftover in self.work.glob("*.tmp"):
            leftover.unlink(missing_ok=True)

    def stem(self, key: str, planned: str) -> Path:
        return self.work / key

    def stage(self, name: str, content: bytes) -> None:
        write_atomically(self.work / name, content)

    def put(self, staged: str, name: str) -> None:
        os.replace(self.work / staged, self.folder / name)
        sync_folder(self.folder)

    def old_files(self) -> set[str]:
        return self._old_data() | (
            {RECIPE_FILE} if is_our_recipe(self.folder / RECIPE_FILE) else set()
        )

    def _old_data(self) -> set[str]:
        try:
            return self.listed_files()
        except RecordkitError:
            # Its list is lost, so go by the names, if the manifest is a damaged one of ours.
            with open(self.folder / MANIFEST, "rb") as file:
                if not looks_like_ours(file.read(200)):
                    return set()
            return {path.name for path in self.folder.iterdir() if OUR_FILE.fullmatch(path.name)}

    def check_replaceable(self, new: Sequence[str], inputs: Sequence[str]) -> None:
        old, real = self.old_files(), self.folder.resolve()
        doomed = {
            real / name
            for name in (*(() if self.seal else old), *new)
            if os.path.lexists(real / name)
        }
        for path in (
            (Path(name).resolve() for name in inputs) if doomed or self.work.exists() else ()
        ):
            if path in doomed or real / WORK_FOLDER in path.parents:
                raise OptionError(
                    f"Writing to {self.folder} would destroy the input {path}. Choose another folder."
                )
        if others := sorted(path.name for path in doomed if path.name not in old):
            raise OptionError(
                f"{self.folder} holds {some(others, 3)}, which no manifest of ours lists and which "
                "would be replaced. Move or remove that first, or choose another folder."
            )

    def start(self, recipe: dict[str, Any] | None) -> None:
        self.abandon()
        self.work.mkdir()
        if recipe is not None:
            # Without a whole recipe, staged shards are never used, so it need not be synced.
            write_atomically(self.work / RECIPE, json.dumps(recipe).encode(), sync=False)

    def abandon(self) -> None:
        """Remove the work folder. The recipe goes first, so that no half of it is resumed."""
        if self.work.exists():
            (self.work / RECIPE).unlink(missing_ok=True)
            shutil.rmtree(self.work)

    def commit(self, moves: dict[str, str]) -> None:
        gone = set() if self.seal else self.old_files() - {MANIFEST, *moves.values()}
        journal = {"moves": moves, "remove": sorted(gone), "appends": bool(self.seal)}
        write_atomically(self.work / _JOURNAL, json.dumps(journal).encode())
        sync_folder(self.work)
        self.finish_commit()

    def finish_commit(self) -> bool:
        try:
            journal = json.loads((self.work / _JOURNAL).read_bytes())
            names = [*journal["remove"], *journal["moves"], *journal["moves"].values()]
            if any(Path(name).name != name for name in names):
                raise ValueError
        except FileNotFoundError:
            return False
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.work / _JOURNAL} is damaged. Remove {self.work}, and convert again."
            ) from None
        if (self.work / MANIFEST).exists():
            if self.finished and not journal.get("appends"):
                (self.folder / MANIFEST).unlink()
                sync_folder(self.folder)
            for name in journal["remove"]:
                (self.folder / name).unlink(missing_ok=True)
            for staged, name in journal["moves"].items():
                if (self.work / staged).exists():
                    os.replace(self.work / staged, self.folder / name)
            sync_folder(self.folder)
            self.put(MANIFEST, MANIFEST)
        self.abandon()
        return True
