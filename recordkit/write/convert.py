"""`recordkit.convert`: from a source to a finished dataset."""

import errno
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from recordkit.dataset.dataset import Dataset, open_folder
from recordkit.dataset.opening import own_folder
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError, RecordkitError
from recordkit.format.manifest import MANIFEST, read_manifest
from recordkit.parallel.runner import open_runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.sources.as_source import as_source
from recordkit.sources.source import Source
from recordkit.storage.local import exclusive
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike, absolute, location
from recordkit.text import some
from recordkit.write.append import Append
from recordkit.write.bucket import Bucket
from recordkit.write.conversion import recipe_of, run, warn_of
from recordkit.write.mend import check_same, mend
from recordkit.write.options import check_options
from recordkit.write.plan import make_plan
from recordkit.write.run_tasks import Job
from recordkit.write.splits import SplitSpec
from recordkit.write.workspace import APPENDS_TO, LocalFolder, Workspace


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
    if overwrite and not medium_of(folder).can_rename:
        raise OptionError(
            f"--overwrite cannot replace {folder} safely, since an object store has no rename. "
            + Bucket.afresh
        )
    source = as_source(source)
    if update and not source._names_files:
        raise OptionError(
            "--update is for folders of images, whose records are named for their files. "
            "For other sources, give just the new files, with --append."
        )
    if append:
        if not own_folder(absolute(folder)):
            raise OptionError(
                f"{folder} is no dataset to append to. Convert without --append first."
            )
        source = source._expecting(read_manifest(folder / MANIFEST).layout.schema)
    with open_runner(workers, executor, scheduler, progress) as runner:
        if not (doubt := source._doubt()):
            source._prepare(on_error == "skip", options.limit)
        if doubt := doubt or source._traits.doubt:
            raise InputError(
                f"{doubt} Say which split each belongs to, as in train=PATH test=PATH. "
                'In Python, pass {"train": source, "test": source}. If none of them is a split, '
                "give all as train=PATH, and divide that with --split."
            )
        traits = source._traits
        if traits.faults and on_error == "fail":
            raise InputError(some(traits.faults, 40, "\n") + f"\n{traits.remedy}")
        runner.expect(traits.inputs)
        with _holding(folder) as workspace:
            if append or (update and workspace.finished):
                Append(source, options, workspace, runner).run(update, resume)
            else:
                with shared_with_workers(runner, workspace.work, source):
                    plan = make_plan(source, options, runner)
                warn_of(plan)
                _run(Job(plan, workspace, runner), resume, overwrite)
            return open_folder(workspace.folder)


@contextmanager
def _holding(folder: Any) -> Iterator[Workspace[Any]]:
    try:
        if medium_of(folder).can_rename:
            with exclusive(folder.absolute(), "conversion"):
                yield LocalFolder(folder.absolute())
        else:
            yield Bucket(folder)
    except OSError as error:
        cure = (
            "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        )
        raise RecordkitError(
            f"Cannot write {error.filename or folder}: {error.strerror or error}. "
            f"{cure}. {HOW_TO_RESUME}"
        ) from None


def _run(job: Job, resume: bool, overwrite: bool) -> None:
    plan, workspace = job.plan, job.workspace
    recipe, saved = recipe_of(plan), workspace.recipe()
    if saved and APPENDS_TO in saved and not overwrite:
        raise OptionError(f"{workspace.folder} holds an unfinished append. Run that with --resume.")
    saved = saved if resume else None
    # A commit that was begun is always carried through, whatever has become of its source.
    committed = (resume or overwrite) and workspace.finish_commit()
    if saved is not None:
        check_same(saved, recipe, workspace.folder)
        if committed:
            return
    if resume and saved is None and workspace.finished:
        mend(job)
        return
    if saved is None and not overwrite:
        workspace.check_empty()
    run(job, recipe, saved is not None)
