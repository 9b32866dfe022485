"""`recordkit.convert`: from a source to a finished dataset."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from recordkit.dataset.dataset import Dataset, open_folder
from recordkit.dataset.opening import own_folder
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import MANIFEST, read_manifest
from recordkit.parallel.runner import open_runner
from recordkit.sources.as_source import as_source
from recordkit.sources.source import Request, Source
from recordkit.storage.paths import PathLike, absolute, location
from recordkit.text import some
from recordkit.write.conversion import Conversion, Mode
from recordkit.write.holding import check_can_overwrite, holding
from recordkit.write.options import check_options
from recordkit.write.splits import SplitSpec


def convert(
    source: Source | Mapping[str, Any],
    output: PathLike,
    *,
    split: SplitSpec | None = None,
    seed: int = 0,
    stratify: str | None = None,
    group_by: str | None = None,
    shuffle: bool = True,
    shards: int | None = None,
    shard_size: str | int | None = None,
    compression: str | None = None,
    text_index: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_error: str = "fail",
    limit: int | None = None,
    progress: bool | None = None,
    append: bool = False,
    update: bool = False,
) -> Dataset:
    """Write a source to the folder or URL `output` as sharded TFRecords.

    That is one of `recordkit.sources`, a dict of arrays, a Split, a pandas or Polars DataFrame, an
    Arrow table, or a Hugging Face dataset.
    A dict of sources, such as `{"train": a, "test": b}`, gives each its own split.
    The bytes depend only on the source's content and the options, not on where tasks run:
    on `workers` threads, on `executor`, or on the Dask cluster at the address `scheduler`.
    The folder does not open as a dataset until every shard is on disk. The options are those of
    `recordkit convert`; `progress=None` shows a bar only on a terminal. Warnings go to the logger
    "recordkit".

    `append` adds the records to the dataset in `output`, as a new version. `update` adds only the
    image files that it does not have yet, and converts as usual if there is no dataset.
    """
    options = check_options(
        split=split,
        seed=seed,
        stratify=stratify,
        group_by=group_by,
        shuffle=shuffle,
        shards=shards,
        shard_size=shard_size,
        compression=compression,
        text_index=bool(text_index),
        on_error=on_error,
        limit=limit,
    )
    if resume and overwrite:
        raise OptionError("Give --resume or --overwrite, not both.")
    if overwrite and (append or update):
        raise OptionError(
            "--overwrite replaces a dataset, and --append and --update add to one. Choose."
        )
    folder, append = location(output), append and not update
    check_can_overwrite(folder, overwrite)
    if append and not own_folder(absolute(folder)):
        raise OptionError(f"{folder} is no dataset to append to. Convert without --append first.")
    adds = append or (update and (folder / MANIFEST).exists())
    target = read_manifest(folder / MANIFEST).layout.schema if adds else None
    with open_runner(workers, executor, scheduler, progress) as runner:
        source = as_source(source, Request(on_error == "skip", options.limit, target, update))
        traits = source._traits
        if traits.faults and on_error == "fail":
            raise InputError(some(traits.faults, 40, "\n") + f"\n{traits.remedy}")
        runner.expect(traits.inputs)
        with holding(folder) as workspace:
            mode: Mode = "overwrite" if overwrite else "append" if append else "new"
            mode = "update" if update and workspace.finished else mode
            Conversion(source, options, workspace, runner, mode, resume).run()
            return open_folder(workspace.folder)
