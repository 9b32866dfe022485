"""TFRecords, ours or anyone's, to be sharded, split or merged anew."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.frame_reader import FrameReader
from recordkit.dataset.opening import absolute_paths, open_dataset, own_folder
from recordkit.dataset.shard import Shard
from recordkit.dataset.split import view_of
from recordkit.errors import InputError, OptionError
from recordkit.format.layout import Layout
from recordkit.sources.frames import Frames, FrameSource, FrameSpool, index_table
from recordkit.sources.source import Traits, digest, split_ranges
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Paths


class TFRecord(FrameSource):
    """The records of whatever `recordkit.open` opens, or of several datasets with one schema.

    Payloads are copied byte for byte, so a parser that read them before still does. Splits of the
    same name are merged.
    """

    def __init__(self, files: Paths) -> None:
        paths = absolute_paths(files)
        if len({path.resolve() for path in paths}) < len(paths) or not paths:
            raise OptionError("Give each input once: naming one twice would double its records.")
        foreign = [path for path in paths if not own_folder(path)]
        datasets = [open_dataset(path) for path in paths if path not in foreign]
        datasets += [open_dataset(foreign)] if foreign else []
        first = datasets[0]
        self.schema = first.schema
        shards: dict[str, list[Shard]] = defaultdict(list)
        for dataset in datasets:
            _check_mergeable(first, dataset)
            for name, split in dataset.items():
                shards[name] += view_of(split).store.shards
        layouts = [contents_of(dataset).manifest.layout for dataset in datasets]
        # Equal schemas may list their fields in different orders, which moves them in the record.
        same = all(each == layouts[0] and [*each.schema] == [*self.schema] for each in layouts)
        every = [shard for group in shards.values() for shard in group]
        self._stored = Frames(
            layouts[0] if same else Layout(self.schema, False), [*_frame_files(every)]
        )
        self._fingerprint = digest(self.schema, [(s.info.bytes, s.info.crc32c) for s in every])
        counts = {name: sum(s.info.records for s in group) for name, group in shards.items()}
        unnamed = len(counts) == 1 and all(contents_of(dataset).is_foreign for dataset in datasets)
        opaque = contents_of(first).why_opaque
        self._traits = Traits(
            inputs=[str(shard.path) for shard in every],
            splits={} if unnamed else split_ranges(counts),
            slow_to_seek=self._stored.slow_to_seek,
            record_bytes=self._stored.record_bytes,
            notes=[f"The records are opaque: {opaque}."] if opaque else [],
        )

    def fingerprint(self) -> str:
        return digest(self._fingerprint, self._traits.splits)


def _check_mergeable(first: Dataset, other: Dataset) -> None:
    for name in {**first.schema, **other.schema}:
        ours, theirs = first.schema.get(name), other.schema.get(name)
        if ours != theirs:
            raise InputError(
                f"{first.path} and {other.path} cannot be merged: {name!r} is "
                f"{ours or 'missing'!r:.200} in one and {theirs or 'missing'!r:.200} in the other."
            )


def _frame_files(shards: list[Shard]) -> Iterator[FrameReader]:
    for compressed, group in groupby(shards, lambda shard: bool(shard.info.compression)):
        if compressed:
            spool = FrameSpool()
            for frames in (frames for shard in group for frames in shard.stream()):
                spool.append(frames)
            yield spool.finish()
            continue
        for shard in group:
            file = InputFile.of(shard.path)
            index = index_table(InputFile.of(shard.index)) if shard.index else None
            shard.check()
            yield FrameReader(file, shard.info.records, shard.info.record_bytes, index)
