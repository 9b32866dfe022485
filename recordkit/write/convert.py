"""`recordkit.convert`: from a source to a finished dataset."""

import errno
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import numpy as np

from recordkit.dataset.dataset import Dataset, open_folder
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError, RecordkitError, StoreError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST, ShardInfo
from recordkit.parallel.runner import open_runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.sources.given import as_source
from recordkit.sources.source import Source
from recordkit.storage.local import exclusive
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import PathLike, location
from recordkit.text import format_size, plural, some
from recordkit.write.advice import advice_on
from recordkit.write.bucket import Bucket
from recordkit.write.commit import publish
from recordkit.write.execute import Job
from recordkit.write.options import check_options
from recordkit.write.plan import make_plan
from recordkit.write.resume import check_same, mend
from recordkit.write.shard_file import shard_ending
from recordkit.write.shard_task import Receipt
from recordkit.write.splits import SplitSpec
from recordkit.write.workspace import LocalFolder, Workspace

log = logging.getLogger("recordkit")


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
    folder = location(output)
    if overwrite and not medium_of(folder).can_rename:
        raise OptionError(
            f"--overwrite cannot replace {folder} safely, since an object store has no rename. "
            + Bucket.afresh
        )
    source = as_source(source)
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
            with shared_with_workers(runner, workspace.work, source):
                plan = make_plan(source, options, runner)
            for warning in (*traits.warnings, *plan.warnings, *advice_on(source)):
                log.warning(warning)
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
    recipe = plan.options.to_json() | {"source": plan.source.fingerprint()}
    saved = workspace.recipe() if resume else None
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
    names = [stem + shard_ending(plan.options.compression) for stem in job.planned_names.values()]
    names += [] if plan.options.compression else tfds.describe(plan.source.schema, {})
    workspace.check_replaceable([MANIFEST, *names], plan.source._traits.inputs)
    if saved is None:
        workspace.start(recipe)
    workspace.remove_leftovers()

    receipts = {} if saved is None else job.finished()
    missing = [spec for spec in plan.shards if spec not in receipts]
    try:
        _check_room(job, sum(len(spec.places) for spec in missing))
        receipts |= dict(zip(missing, job.write(missing), strict=True))
        _finish(job, [receipts[spec] for spec in plan.shards])
    except InputError:
        # The cure is another source or other options, with which no staged shard could be reused.
        if saved is None:
            workspace.abandon()
        raise
    except StoreError as error:
        raise StoreError(f"{error} {HOW_TO_RESUME}") from None


def _check_room(job: Job, records: int) -> None:
    shards = 0 if job.plan.options.compression else records * job.plan.record_bytes
    runs = len(job.plan) * (job.plan.record_bytes + 16) if job.scatters and records else 0
    # Where sizes are only sampled, refuse only what is far beyond the room.
    needed = (shards + runs) // (1 if job.plan.layout.fixed else 2)
    free = job.workspace.free_bytes()
    if free is not None and needed > free:
        staging = f", {format_size(runs)} of it only while shuffling" if runs else ""
        raise InputError(
            f"The conversion needs about {format_size(shards + runs)}{staging}, and "
            f"{job.workspace.folder} has {format_size(free)} free. Free some space, or write elsewhere."
        )


def _finish(job: Job, receipts: Sequence[Receipt]) -> None:
    traits = job.plan.source._traits
    staged: dict[str, list[ShardInfo]] = defaultdict(list)
    observed: dict[str, list[dict[str, list[int]]]] = defaultdict(list)
    for spec, receipt in zip(job.plan.shards, receipts, strict=True):
        if receipt.shard:
            staged[spec.split].append(receipt.shard)
            observed[spec.split].append(receipt.observed)
    skipped = [*traits.faults, *(message for receipt in receipts for message in receipt.skipped)]
    if not staged:
        raise InputError("Every record was skipped:\n" + some(skipped, 5, "\n"))
    publish(job.workspace, job.plan, staged, skipped)
    notes, warnings = job.plan.source._review(
        {
            split: {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for split, parts in observed.items()
        }
    )
    for split in sorted({spec.split for spec in job.plan.shards} - staged.keys()):
        warnings.append(f"Every record of {split!r} was skipped, so there is no such split.")
    # Faults with no remedy are the losses of a repair, which reports them itself.
    if skipped and (traits.remedy or len(skipped) > len(traits.faults)):
        listed = some(skipped, 5, "\n")
        warnings.append(
            f"Skipped {plural(len(skipped), 'bad input')}, listed in {MANIFEST}:\n{listed}"
        )
    for note in (*job.plan.notes, *traits.notes, *notes):
        log.info(note)
    for warning in warnings:
        log.warning(warning)
