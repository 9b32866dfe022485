"""An output URL during a conversion. With no rename, shards go straight to their final names.

No shard there is ever replaced, so the manifest alone commits, and no journal is needed.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recordkit.dataset.dataset import checksum_in, seal_of
from recordkit.dataset.recipe import RECIPE_FILE
from recordkit.errors import OptionError
from recordkit.format.manifest import MANIFEST, OUR_FILE
from recordkit.format.scan import read_chunks
from recordkit.storage.spool import Spool
from recordkit.storage.url import Url
from recordkit.write.workspace import APPENDS_TO, RECIPE, Workspace


class Bucket(Workspace[Url]):
    afresh = "Choose another URL, or remove what is there."

    def __init__(self, folder: Url) -> None:
        # Some stores give a folder as an empty file.
        if folder.is_file() and folder.stat().st_size:
            raise OptionError(f"{folder} is a file. The output must be a folder.")
        super().__init__(folder)
        self.staging = folder
        self._held: dict[str, bytes] = {}
        self._owner: str | None = None

    def stem(self, key: str, planned: str) -> Url:
        return self.folder / planned

    def check_replaceable(self, new: Sequence[str], inputs: Sequence[str]) -> None:
        """There is nothing to replace: the conversion began in an empty folder."""

    def start(self, recipe: dict[str, Any] | None) -> None:
        """Claim the URL by creating the recipe. Of two that try at once, the store lets one."""
        if recipe is None:
            self.work.remove_tree()
            return
        self._owner = os.urandom(8).hex()
        (self.work / RECIPE).create(json.dumps(recipe | {"owner": self._owner}).encode())
        self._check_owner()
        if self._is_overtaken():  # Another began and ended since the folder was looked at.
            self.work.remove_all([self.work / RECIPE])
            raise self._taken()
        self.work.remove_all(file for file in self.work.files_below() if file.name != RECIPE)

    def _is_overtaken(self) -> bool:
        return seal_of(self.folder) != self.seal if self.seal else self.finished

    def take_over(self) -> None:
        raise OptionError(
            f"Another append is writing to {self.folder}, or was stopped. Run that one with --resume. "
            f"If it is certainly not running, you can instead remove {self.work}."
        )

    def _is_owner(self) -> bool:
        return not self._owner or (self.recipe() or {}).get("owner") == self._owner

    def _check_owner(self) -> None:
        if not self._is_owner():
            raise self._taken()

    def _taken(self) -> OptionError:
        return OptionError(f"Another conversion is writing to {self.folder}. {self.afresh}")

    def stage(self, name: str, content: bytes) -> None:
        self._held[name] = content

    def abandon(self) -> None:
        """Remove the work folder, and the shards that no manifest lists."""
        if not self._is_owner():
            return
        if self.recipe() is not None:
            listed = self.listed_files()
            unbacked = () if listed else (RECIPE_FILE,)  # It is written just before the manifest.
            ours = (
                f for f in self.folder.iterdir() if OUR_FILE.fullmatch(f.name) or f.name in unbacked
            )
            self.folder.remove_all(file for file in ours if file.name not in listed)
        self.work.remove_tree()

    def put(self, staged: str, name: str) -> None:
        if staged in self._held:
            (self.folder / name).write_bytes(self._held[staged])
        elif staged != name:  # Every record of some shard was skipped, which renumbers the others.
            with (self.folder / staged).open() as file:
                copy = Spool(read_chunks(file))
            (self.folder / name).upload(Path(copy.path))

    def commit(self, moves: dict[str, str]) -> None:
        if self._is_overtaken():
            raise OptionError(f"Another conversion has finished {self.folder}. {self.afresh}")
        self._check_owner()  # A store with no conditional write lets a later claim replace ours.
        for staged, name in (moves | {MANIFEST: MANIFEST}).items():
            self.put(staged, name)
        self.abandon()

    def finish_commit(self) -> bool:
        recipe, seal = self.recipe(), seal_of(self.folder)
        if begun := bool(
            seal and recipe is not None and recipe.get(APPENDS_TO) != checksum_in(seal)
        ):
            self.abandon()
        return begun
