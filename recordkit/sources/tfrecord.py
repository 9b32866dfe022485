"""TFRecords, ours or anyone's, to be sharded, split or merged anew."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from recordkit.account import of_columns, total, used
from recordkit.columns import Batch, Ints, Ragged
from recordkit.dataset.agreement.as_stored import Mismatch, common_schema
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.foreign.discover import Collection, find_files
from recordkit.dataset.foreign.files import open_foreign
from recordkit.dataset.frame_reader import FrameReader
from recordkit.dataset.opening import absolute_paths, open_dataset, own_folder
from recordkit.dataset.shard import Shard
from recordkit.dataset.split import view_of
from recordkit.errors import InputError, OptionError
from recordkit.format.decode import decode
from recordkit.format.encode import encode
from recordkit.format.layout import Layout
from recordkit.format.manifest import check_split_name
from recordkit.schema import picked
from recordkit.sources.files import SplitPaths
from recordkit.sources.frames import Frames, FrameSource, FrameSpool, index_table
from recordkit.sources.path_source import Arguments, PathSource
from recordkit.sources.selection import Names, Selection, renamed
from recordkit.sources.source import digest
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.finding import check_distinct, without
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location
from recordkit.text import some

_COMPRESS_ALIKE = " First convert one of them with the other's --compress."


class TFRecord(FrameSource, PathSource):
    """The records of whatever `recordkit.open` opens, or of several datasets with one schema.

    Payloads are copied byte for byte, so a parser that read them before still does. Splits of the
    same name are merged. With `fields`, `drop` or `rename`, the records are written anew.
    """

    def __init__(
        self,
        files: SplitPaths,
        *,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "files"))

    def _open(self, files: SplitPaths, **chosen: Any) -> None:
        given = files if isinstance(files, Mapping) else {"": files}
        paths = {s and check_split_name(s): absolute_paths(each) for s, each in given.items()}
        datasets, shards, said = _opened(paths)
        first = datasets[0]
        try:
            self.schema = common_schema([dataset.schema for dataset in datasets])
        except Mismatch as error:
            pair = f"{datasets[error.one].path} and {datasets[error.other].path}"
            raise InputError(
                f"{pair} cannot be merged: {error.told('one', 'the other')}."
                + _COMPRESS_ALIKE * (len({"compressed" in kind for kind in error.kinds}) > 1)
            ) from None
        layouts = [contents_of(dataset).manifest.layout for dataset in datasets]
        # Equal schemas may list their fields in different orders, which moves them in the record.
        same = all(each == layouts[0] and [*each.schema] == [*self.schema] for each in layouts)
        layout = replace(layouts[0], schema=self.schema) if same else Layout(self.schema, False)
        every = [shard for group in shards.values() for shard in group]
        self._stored = Frames(layout, [*_frame_files(every)])
        self._fingerprint = digest(self.schema, [(s.info.bytes, s.info.crc32c) for s in every])
        counts = {name: sum(s.info.records for s in group) for name, group in shards.items()}
        foreign = "" in paths and all(contents_of(dataset).is_foreign for dataset in datasets)
        unnamed = foreign and len(counts) == 1
        origins = {s: some([str(shard.path) for shard in group], 2) for s, group in shards.items()}
        opaque = contents_of(first).why_opaque
        traits = replace(
            said,
            account=used("file", len(every)) + said.account,
            inputs=[str(shard.path) for shard in every],
            splits={} if unnamed else split_ranges(counts),
            origins={} if unnamed else origins,
            is_settled=not any(contents_of(dataset).is_foreign for dataset in datasets),
            grouped_by=contents_of(first).manifest.group_by,
            notes=[f"The records are opaque: {opaque}."] if opaque else [],
        )
        self._names, self._traits = {}, self._stored.traits(traits)
        if selection := Selection(**chosen):
            self._names = selection.apply(list(self.schema))
            self.schema = picked(self.schema, self._names)
            self._traits = replace(
                self._traits,
                layout=None,
                account=traits.account + of_columns(first.schema, self._names),
                grouped_by=self._names.get(traits.grouped_by or ""),
            )

    def fingerprint(self) -> str:
        return digest(self._fingerprint, self._traits.splits, *self._names.items())

    def take(self, rows: Ints) -> Batch:
        if not self._names:
            return super().take(rows)
        batch = decode(self._stored.layout, self._stored.take(rows), list(self._names))
        return renamed(batch, self._names)

    def _values(self, name: str, rows: Ints) -> Batch:
        return self.take(rows) if self._names else super()._values(name, rows)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        return (
            (encode(layout, self.take(rows)), {}) if self._names else super()._frames(layout, rows)
        )


def _opened(
    given: Mapping[str, list[Location]],
) -> tuple[list[Dataset], dict[str, list[Shard]], Traits]:
    """Return the datasets, the shards of each split, and what to say of them. "" names no split."""
    every = [path for paths in given.values() for path in paths]
    if len({path.resolve() for path in every}) < len(every) or not every:
        raise OptionError("Give each input once: naming one twice would double its records.")
    datasets: list[Dataset] = []
    shards: dict[str, list[Shard]] = defaultdict(list)
    foreign, doubt = dict[str, Collection](), ""
    warnings: list[str] = []
    for split, paths in given.items():
        theirs = [path for path in paths if not own_folder(path)]
        for dataset in (open_dataset(path) for path in paths if path not in theirs):
            datasets.append(dataset)
            for name, part in dataset.items():
                shards[split or name] += view_of(part).store.shards
            if split and len(dataset) > 1:
                warnings.append(f"{split} gets all of {dataset.path}: {', '.join(dataset)}.")
        foreign |= {split: find_files(theirs)} if theirs else {}
    if foreign:
        # Opened together, they get one schema, in which a field that test lacks is optional.
        named = Collection({split: each.files for split, each in foreign.items()})
        check_distinct(named.files)
        datasets.append(dataset := open_foreign(collection := foreign.get("", named)))
        doubt = collection.doubt
        warnings += [
            *(w for each in foreign.values() for w in each.warnings),
            *contents_of(dataset).warnings,
        ]
        for name, part in dataset.items():
            shards[name] += view_of(part).store.shards
    taken = {str(file) for each in foreign.values() for file in each.files}
    account = without(total(each.account for each in foreign.values()), taken)
    return datasets, shards, Traits(doubt=doubt, account=account, warnings=warnings)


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
