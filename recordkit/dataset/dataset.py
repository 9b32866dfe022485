"""A dataset: its splits, by name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from recordkit.dataset.shard import Origin, Shard
from recordkit.dataset.shard_set import ShardSet
from recordkit.dataset.split import Split
from recordkit.dataset.view import View
from recordkit.errors import DamagedDatasetError, UnknownNameError
from recordkit.format.manifest import MANIFEST, Manifest, read_manifest
from recordkit.schema import Schema
from recordkit.storage.paths import Location
from recordkit.storage.versions import last_bytes, listed_versions


@dataclass(frozen=True)
class Contents:
    """What other layers may know of a dataset beyond its splits."""

    manifest: Manifest
    is_foreign: bool = False
    why_opaque: str | None = None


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
            store = ShardSet(
                manifest.layout, shards, origin, manifest.options.get("shuffle") is False
            )
            self._splits[name] = Split(name, View(store, range(len(store))))

    @property
    def schema(self) -> Schema:
        """The fields of each record."""
        return self._contents.manifest.layout.schema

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


@dataclass(frozen=True)
class Folder:
    """A dataset's folder, and the checksum at the end of the manifest that it held."""

    path: Location
    seal: bytes | None

    def check_unchanged(self, shard: Location) -> None:
        # Overwriting removes the manifest before it touches a shard. So a shard that was opened
        # before this check passes belongs to the same dataset.
        if _seal(self.path) != self.seal:
            raise DamagedDatasetError(
                f"{self.path}: the dataset was replaced or moved after it was opened. Open it again."
            )

    def open(self) -> Dataset:
        self.check_unchanged(self.path)
        manifest = read_manifest(self.path / MANIFEST)
        self.check_unchanged(self.path)
        return Dataset(self.path, Contents(manifest), self)


def _seal(folder: Location) -> bytes | None:
    return last_bytes(folder / MANIFEST, 16)


def open_folder(folder: Location) -> Dataset:
    """Open the dataset whose manifest is in a folder, given by its absolute path."""
    return Folder(folder, _seal(folder)).open()


def contents_of(dataset: Dataset) -> Contents:
    return dataset._contents


def main_split(dataset: Dataset, name: str | None = None) -> Split:
    """Return the split that is named; or else train, or else the first."""
    return dataset[name or ("train" if "train" in dataset else next(iter(dataset)))]
