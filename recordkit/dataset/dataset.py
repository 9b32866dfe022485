"""A dataset: its splits, by name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from recordkit.dataset.recipe import read_recipe
from recordkit.dataset.rows import Stepped
from recordkit.dataset.shard import Origin, Shard
from recordkit.dataset.shard_set import ShardSet
from recordkit.dataset.split import Split, view_of
from recordkit.dataset.view import View
from recordkit.errors import (
    DamagedDatasetError,
    InputError,
    OptionError,
    UnknownNameError,
    whole_number,
)
from recordkit.format.manifest import MANIFEST, Manifest, read_manifest
from recordkit.schema import Schema
from recordkit.storage.marks import last_bytes, listed_versions
from recordkit.storage.paths import Location


@dataclass(frozen=True)
class Contents:
    """What other layers may know of a dataset beyond its splits."""

    manifest: Manifest
    is_foreign: bool = False
    why_opaque: str | None = None
    warnings: tuple[str, ...] = ()


class Dataset(Mapping[str, Split]):
    """The splits of a dataset, by name. `recordkit.open` and `recordkit.convert` return one."""

    def __init__(self, path: Location, contents: Contents, origin: Origin) -> None:
        self.path, self._contents, self._origin = path, contents, origin
        manifest = contents.manifest
        self._splits = {}
        listed = listed_versions(path)
        for name, infos in manifest.splits.items():
            shards = [Shard(info, path, origin, listed) for info in infos]
            for shard in shards:
                status = listed.get(shard.info.name)
                shard.check_size(status.st_size if status else None)
            in_order = all(
                options.get("shuffle") is False
                for options in (manifest.options, *(v.options for v in manifest.versions))
            )
            recipe, grouped = (_store_of, (origin, name)), manifest.group_by
            store = ShardSet(manifest.layouts[name], shards, self.schema, in_order, recipe, grouped)
            self._splits[name] = Split(name, View(store, Stepped(range(len(store)))))

    @property
    def version(self) -> int:
        """1 after the conversion, and one more after each append."""
        return self._contents.manifest.version

    @property
    def schema(self) -> Schema:
        """The fields of each record."""
        return self._contents.manifest.layout.schema

    @property
    def recipe(self) -> dict[int, dict[str, Any]]:
        """How each version was made, by its number: the source, inputs, options and release.

        A version is missing if an older release, `repair` or another program wrote it.
        """
        seal = self._origin.seal if isinstance(self._origin, Folder) else None
        return read_recipe(self.path, self._contents.manifest, checksum_in(seal)) if seal else {}

    def __getitem__(self, name: str) -> Split:
        if name not in self._splits:
            raise UnknownNameError(f"{self.path} has no split {name!r}. It has: {', '.join(self)}.")
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(split):,}" for name, split in self.items())
        return f"Dataset({str(self.path)!r}, {sizes})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.open, ()


def _store_of(origin: Origin, name: str) -> ShardSet:
    return view_of(origin.open()[name]).store


@dataclass(frozen=True)
class Folder:
    """A dataset's folder, the checksum at the end of the manifest that it held, and its version."""

    path: Location
    seal: bytes | None
    version: int = 1

    def check_unchanged(self, shard: Location) -> None:
        # Overwriting removes the manifest before it touches a shard. So a shard that was opened
        # before this check passes belongs to the same dataset. An append changes no shard.
        if (seal := seal_of(self.path)) != self.seal and not (
            seal and self.seal and checksum_in(self.seal) in _earlier_checksums(self.path, seal)
        ):
            raise DamagedDatasetError(
                f"{self.path}: the dataset was replaced or moved after it was opened. Open it again."
            )

    def open(self) -> Dataset:
        self.check_unchanged(self.path)
        return self._opened(read_manifest(self.path / MANIFEST))

    def _opened(self, manifest: Manifest) -> Dataset:
        self.check_unchanged(self.path)
        return Dataset(self.path, Contents(manifest.as_of(self.version)), self)


def seal_of(folder: Location) -> bytes | None:
    return last_bytes(folder / MANIFEST, 16)


def checksum_in(seal: bytes) -> str:
    return seal[-12:-4].decode(errors="replace")


@lru_cache(maxsize=64)
def _earlier_checksums(folder: Location, seal: bytes) -> set[str | None]:
    try:
        return {version.crc32c for version in read_manifest(folder / MANIFEST).versions}
    except (DamagedDatasetError, InputError):
        return set()


def open_folder(folder: Location, version: int | None = None) -> Dataset:
    """Open the dataset whose manifest is in a folder, given by its absolute path."""
    seal, manifest = seal_of(folder), read_manifest(folder / MANIFEST)
    if version is not None and whole_number("version", version, 1) > manifest.version:
        raise OptionError(f"{folder} has no version {version}. Its latest is {manifest.version}.")
    return Folder(folder, seal, version or manifest.version)._opened(manifest)


def contents_of(dataset: Dataset) -> Contents:
    return dataset._contents


def main_split(dataset: Dataset, name: str | None = None) -> Split:
    """Return the split that is named; or else train, or else the first."""
    return dataset[name or ("train" if "train" in dataset else next(iter(dataset)))]
