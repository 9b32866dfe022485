"""TFRecords that recordkit did not write, opened where they lie."""

from dataclasses import dataclass, replace

from recordkit.dataset.dataset import Contents, Dataset
from recordkit.dataset.foreign.discover import Collection
from recordkit.dataset.foreign.index import IndexTask
from recordkit.dataset.foreign.infer_schema import FeatureCounts
from recordkit.errors import DamagedDatasetError, InputError
from recordkit.format.layout import Layout
from recordkit.format.manifest import Manifest, ShardInfo
from recordkit.parallel.runner import Runner
from recordkit.storage.local import cache_folder
from recordkit.storage.marks import Mark, mark_of
from recordkit.storage.paths import Location, name_within
from recordkit.text import some


def open_foreign(collection: Collection) -> Dataset:
    """Open files through their cached indexes, building those that are missing."""
    for path in collection.promised:
        if not path.exists():
            raise DamagedDatasetError(
                f"{path}: the shard is missing, though dataset_info.json lists it."
            )
    return _Files(collection, {path: mark_of(path) for path in collection.files}).open(True)


@dataclass(frozen=True)
class _Files:
    collection: Collection
    marks: dict[Location, Mark]

    def check_unchanged(self, shard: Location) -> None:
        if shard.exists() and not mark_of(shard).matches(self.marks[shard]):
            raise DamagedDatasetError(f"{shard} changed after it was opened. Open it again.")

    def open(self, first: bool = False) -> Dataset:
        for path in self.marks:
            self.check_unchanged(path)
        cache, root = cache_folder(), self.collection.root
        tasks = [IndexTask(path, mark_of(path), cache, first) for path in self.marks]
        indexed = Runner(None, None, None).run("indexing", tasks, sum(map(len, tasks)), "B")
        features_seen = FeatureCounts()
        shards: dict[Location, ShardInfo] = {}
        for path, (info, seen) in zip(self.marks, indexed, strict=True):
            promised = self.collection.promised.get(path, info.records)
            if info.records != promised:
                raise DamagedDatasetError(
                    f"{path} has {info.records:,} records, and dataset_info.json says {promised:,}. "
                    "Copy or download it again."
                )
            features_seen.merge(seen)
            if info.records:
                shards[path] = replace(info, name=name_within(root, path))
        empty = [str(path) for path in self.marks if path not in shards]
        if not shards:
            raise InputError(f"There are no records in {some(empty, 3)}.")
        splits = {
            name: infos
            for name, paths in self.collection.splits.items()
            if (infos := tuple(shards[path] for path in paths if path in shards))
        }
        manifest = Manifest(Layout(features_seen.schema(), False), splits)
        warnings = (f"There are no records in {some(empty, 3)}.",) if empty else ()
        contents = Contents(manifest, True, features_seen.why_opaque(), warnings)
        return Dataset(root, contents, self)
