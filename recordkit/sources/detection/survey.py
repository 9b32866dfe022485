"""The files of a layout: listed once, found by name, and accounted for if they are not read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from recordkit.account import Account, total, used
from recordkit.sources.images.folders import (
    left_out_files,
    list_images,
    name_as_text,
    not_images,
    plain_path,
    without_ending,
)
from recordkit.storage.paths import Location, PathLike, joined

_IN_MASKS = re.compile(r"(?i)/masks?/([^/]+/)?[^/]+$")


def key_of(path: PathLike) -> str:
    return name_as_text(plain_path(path)).rstrip("/")


def names_an_image(name: str) -> bool:
    return without_ending(name) != name


def with_slashes(name: str) -> str:
    """Return a path from an annotation, perhaps written on Windows, as listings spell it."""
    return re.sub(r"^(\./)+", "", name_as_text(name.strip().replace("\\", "/")))


class Survey:
    def __init__(self) -> None:
        self.folders: dict[str, Location] = {}  # Those that were listed.
        self._files: dict[str, PathLike] = {}
        self._told: set[str] = set()
        self._read: dict[str, PathLike] = {}
        self._hidden = Account()

    def _covers(self, key: str) -> bool:
        return any(f"{key}/".startswith(f"{folder}/") for folder in self.folders)

    def include(self, folder: Location) -> None:
        if not self._covers(key := key_of(folder)):
            listing = list_images(folder, by_content=False)
            self._files |= {key_of(p): p for p in [*listing.images.values(), *listing.others]}
            self._hidden += listing.passed_over
            self.folders[key] = folder

    def below(self, folder: Location) -> dict[str, PathLike]:
        """Return a folder's files at any depth, by their sorted names from there."""
        self.include(folder)
        start = f"{key_of(folder)}/"
        names = sorted(key for key in self._files if key.startswith(start))
        return {key.removeprefix(start): self._files[key] for key in names}

    def get(self, path: Location) -> PathLike | None:
        if (key := key_of(path)) in self._files or self._covers(key):
            return self._files.get(key)
        return path if path.is_file() else None

    def mark(self, path: PathLike, is_read: bool = True) -> None:
        """Keep a file out of the rest: it is read, or the account has its own reason for it."""
        self._told.add(key := key_of(path))
        if is_read:
            self._read[key] = path

    def inputs(self) -> list[str]:
        """Return the folders that were listed, and what was read outside them."""
        others = (path for key, path in self._read.items() if key not in self._files)
        return [*map(str, [*self.folders.values(), *others])]

    def rest(self) -> dict[str, PathLike]:
        return {key: path for key, path in sorted(self._files.items()) if key not in self._told}

    def hints(self) -> list[str]:
        """Say how to convert the images that were not read and seem to be masks."""
        if not any(names_an_image(key) and _IN_MASKS.search(key) for key in self.rest()):
            return []
        return [
            "A folder of masks was not read. To store masks in place of boxes, use "
            "`recordkit convert images DIR --masks DIR`."
        ]

    def account(self) -> Account:
        rest = self.rest()
        images = [path for key, path in rest.items() if names_an_image(key)]
        others = [path for key, path in rest.items() if not names_an_image(key)]
        unnamed = left_out_files("of images that no annotation or split names", images)
        return total([used("file", len(self._read)), unnamed, not_images(others), self._hidden])


class ImageFinder:
    """Finds the images that a file names, also if it was written in another folder or machine."""

    def __init__(
        self, files: Survey, starts: Iterable[Location], among: Mapping[str, PathLike]
    ) -> None:
        self._files, self._starts = files, [*starts]
        self._by_name: dict[str, list[tuple[str, PathLike]]] = defaultdict(list)
        for name, path in among.items():
            self._by_name[name.rpartition("/")[2]].append((f"/{name}", path))

    def exact(self, name: str) -> PathLike | None:
        return next(filter(None, (self._files.get(joined(s, name)) for s in self._starts)), None)

    def alike(self, name: str) -> list[PathLike]:
        """Return the files whose path ends with the name, or is the longest end of it."""
        name, named = f"/{name}", self._by_name.get(name.rpartition("/")[2], [])
        ends = sorted((-len(own), own, path) for own, path in named if name.endswith(own))
        return [path for own, path in named if own.endswith(name)] or [e[2] for e in ends[:1]]
