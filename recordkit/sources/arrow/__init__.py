"""Sources that come as Arrow tables: Parquet, JSON Lines, tar archives and DataFrames.

Arrow takes a while to import, so the readers are imported when a source is first used.
"""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from recordkit.columns import Batch
from recordkit.dataset.split_names import words_in
from recordkit.format.layout import Layout
from recordkit.images.background import Colour
from recordkit.images.resize import Size
from recordkit.sources.arrow.parts import Part, Wanted, with_columns
from recordkit.sources.arrow.saved_dataset import check_not_saved, find_saved, saved_part
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.sources.images.treatment import Treatment
from recordkit.sources.path_source import Arguments, PathSource, inheriting, recorded
from recordkit.sources.selection import Names, Selection, listed_names
from recordkit.sources.source import Request, Source
from recordkit.sources.stream import Faults, StreamSource
from recordkit.sources.traits import Traits, split_ranges

_PARQUET = re.compile(r"(?i).*\.(parquet|parq|pq)$")
_JSON_LINES = re.compile(r"(?i)(?!dataset_infos?\.).*\.(jsonl|ndjson|json)(\.\w{2,4})?$")
_TAR = re.compile(r"(?i).*\.(tar(\.\w{2,4})?|tgz)$")


class _ArrowSource(StreamSource, PathSource):
    _file_names: re.Pattern[str]
    _infers_types = False
    _inherited_label: str | None = None
    _inherited_masks: tuple[str, ...] = ()

    def _open(self, files: Any, /, **options: Any) -> None:
        self._choose(options)
        self._files = SplitFiles(files, self._file_names)

    def _choose(self, options: Mapping[str, Any]) -> None:
        self._loaded, self._label = None, options.get("label")
        self._selection = Selection(*map(options.get, ("fields", "drop", "rename")))
        self._masks = listed_names(options.get("mask"))
        pixels = "crop", "resize", "channels", "store", "shorter_side", "jpeg_quality"
        self._treatment = Treatment(*map(options.get, (*pixels, "upright", "background")))

    def _prepared(self, request: Request) -> Source:
        arguments = inheriting(self._arguments, request.target)
        # A typed column needs no --label to join a class field, unless --fields would leave it out.
        label = not self._label and self._selection.fields and [*recorded(request.target, "label")]
        masks = tuple(n for n, field in (request.target or {}).items() if field.role == "mask")
        if arguments is self._arguments and not label and not masks:
            return super()._prepared(request)
        other = self._reopened(arguments)
        other._inherited_label = label[0] if label else None
        other._inherited_masks = masks
        return StreamSource._prepared(other, request)

    def _doubt(self) -> str:
        return self._files.doubt

    @abstractmethod
    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        """Return the files or tables, split by split."""

    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        from recordkit.sources.arrow.passes import Passes

        masks = dict.fromkeys(self._inherited_masks, False) | dict.fromkeys(self._masks, True)
        wanted = Wanted(self._selection, self._label, self._inherited_label, masks)
        self._passes = Passes(self._parts(wanted, faults), wanted, self._treatment, faults, limit)
        self._stopped_early = self._passes.stopped_early
        return self._passes.layout, self._passes.batches()

    def _describe(self) -> Traits:
        return self._files.describe(self._found(), self._passes.counts)

    def _found(self) -> Traits:
        passes = self._passes
        return Traits(infers_types=self._infers_types, notes=passes.notes, warnings=passes.warnings)


class _FilesWithImages(_ArrowSource):
    """Files that may hold images, and so take the options of `Images`."""

    def __init__(
        self,
        files: SplitPaths,
        *,
        label: str | None = None,
        mask: Names = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "files"))


class Parquet(_FilesWithImages):
    """A field for each column of Parquet files. The members of a struct get dotted names.

    Hugging Face's images and class names are kept, and a folder from its `save_to_disk` is read too.
    `label` makes a class field. `mask` names columns of image files that hold class numbers. `fields`
    and `drop` pick columns by name or pattern, and `rename` maps old names to new ones. The other
    options are those of `Images`. The files are read when the source is first used.
    """

    _file_names = _PARQUET

    def _open(self, files: Any, /, **options: Any) -> None:
        self._saved = find_saved(files)
        super()._open(self._saved.paths, **options)

    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        from recordkit.sources.arrow.parquet import ParquetFiles

        files, saved = self._files, self._saved.files
        faults.account += self._saved.account
        found = list(zip(files.files, files.paths, files.splits, strict=True))
        parquet = ParquetFiles(
            [f for f, path, _ in found if str(path) not in saved], wanted, faults
        )
        parts = [
            saved_part(file, path.parent, split)
            if str(path) in saved
            else parquet.part(file, split)
            for file, path, split in found
        ]
        return with_columns(parts, files.partitions)


class Jsonl(_ArrowSource):
    """A field for each key of JSON Lines files, plain or compressed, with types from all the rows.

    The members of an object get dotted names. `label` makes a class field. `fields` and `drop` pick
    keys by name or pattern, and `rename` maps old names to new ones.
    """

    _file_names, _infers_types = _JSON_LINES, True

    def __init__(
        self,
        files: SplitPaths,
        *,
        label: str | None = None,
        fields: Names = None,
        drop: Names = None,
        rename: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "files"))

    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        from recordkit.sources.arrow.json_lines import json_parts

        check_not_saved(self._files)
        parts = json_parts(self._files, self._arguments.options["encoding"], wanted, faults)
        return with_columns(parts, self._files.partitions)


class Tar(_FilesWithImages):
    """WebDataset shards: members with one stem are a record, and their endings are the fields.

    The stem is the field `name`. Images become image fields, `cls` a class number, `txt` and `json`
    text, and `npy` an array. Anything else stays bytes. Members may lie in any order. Folders
    give splits, and a `label` where a record is one file. The options are those of `Parquet`.
    """

    _file_names = _TAR

    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        from recordkit.sources.arrow.tar import Archives

        self._archives = Archives(self._files, wanted, faults, self._limit)
        return self._archives.parts

    def _read(self, faults: Faults, limit: int | None) -> tuple[Layout, Iterable[Batch]]:
        self._limit = limit
        found = super()._read(faults, limit)
        self._stopped_early |= self._archives.stopped_early
        return found

    def _describe(self) -> Traits:
        return self._archives.describe(self._found(), self._passes.counts)


class DataFrames(_ArrowSource):
    """A table in memory, or one for each split."""

    _infers_types = True  # pandas does.

    def __init__(self, frames: Any) -> None:
        self._begin(Arguments((frames,), {}))

    def _open(self, frames: Any, /, **options: Any) -> None:
        self._choose(options)
        self._frames_given = frames if isinstance(frames, Mapping) else {"": frames}

    def _doubt(self) -> str:
        return ""

    def _parts(self, wanted: Wanted, faults: Faults) -> list[Part]:
        from recordkit.sources.arrow.dataframes import frame_part

        return [frame_part(split, frame, faults) for split, frame in self._frames_given.items()]

    def _describe(self) -> Traits:
        counts = dict(zip(self._frames_given, self._passes.counts, strict=True))
        # A Hugging Face dataset knows which split it was loaded as.
        whole = self._frames_given.get("")
        named = words_in(str(getattr(whole, "split", ""))) if hasattr(type(whole), "split") else []
        return replace(
            self._found(),
            named_for=named[0] if len({*named}) == 1 else "",
            splits=split_ranges(counts),
            origins={split: f"the table given for {split}" for split in counts if split},
        )


def is_table(value: Any) -> bool:
    """Say whether this is a DataFrame, an Arrow table or a Hugging Face dataset."""
    marks = "__arrow_c_stream__", "itertuples", "collect_schema", "with_format"
    is_column = isinstance(value, Mapping) or type(value).__name__ in ("Series", "ChunkedArray")
    return not is_column and any(hasattr(type(value), mark) for mark in marks)
