"""`recordkit.convert`: from a source to a finished dataset."""

import errno
import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from recordkit.errors import HOW_TO_RESUME, InputError, OptionError, RecordkitError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST, ShardInfo
from recordkit.read.dataset import Dataset, open_folder
from recordkit.sources.arrays import Arrays
from recordkit.sources.source import Source
from recordkit.storage import PathLike, exclusive, local_path
from recordkit.tasks import Runner
from recordkit.text import format_size, plural, some
from recordkit.write.execute import Job
from recordkit.write.options import check_options
from recordkit.write.plan import make_plan
from recordkit.write.publish import publish, shard_stem
from recordkit.write.resume import check_same, mend
from recordkit.write.splits import SplitSpec
from recordkit.write.task import Receipt, finished_receipt
from recordkit.write.workspace import Workspace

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
    resume: bool = False,
    overwrite: bool = False,
    on_error: str = "fail",
    limit: int | None = None,
    progress: bool | None = None,
) -> Dataset:
    """Write a source, or a dict of arrays, to the folder `output` as sharded TFRecords.

    The bytes depend only on the source's content and the options, not on `workers` or `executor`.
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
    runner, folder = Runner(workers, executor, progress), local_path(output).absolute()
    if isinstance(source, Mapping):
        source = Arrays(source)
    if not isinstance(source, Source):
        raise OptionError(
            f"Cannot convert a {type(source).__name__}. "
            "Pass one of recordkit.sources, or a dict of arrays."
        )
    source._prepare(on_error == "skip", options.limit)
    traits = source._traits
    if traits.faults and on_error == "fail":
        raise InputError(some(traits.faults, 40, "\n") + f"\n{traits.remedy}")
    plan = make_plan(source, options)
    for warning in (*traits.warnings, *plan.warnings):
        log.warning(warning)
    try:
        with exclusive(folder, "conversion"):
            workspace = Workspace(folder)
            _run(Job(source, plan, options, workspace.work, runner), workspace, resume, overwrite)
            return open_folder(folder)
    except OSError as error:
        cure = (
            "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        )
        raise RecordkitError(
            f"Cannot write {error.filename or folder}: {error.strerror or error}. "
            f"{cure}. {HOW_TO_RESUME}"
        ) from None


def _run(job: Job, workspace: Workspace, resume: bool, overwrite: bool) -> None:
    recipe = job.options.to_json() | {"source": job.source.fingerprint()}
    saved = workspace.recipe() if resume else None
    # A commit that was begun is always carried through, whatever has become of its source.
    committed = (resume or overwrite) and workspace.finish_commit()
    if saved is not None:
        check_same(saved, recipe, workspace.folder)
        if committed:
            return
    if resume and saved is None and workspace.finished:
        mend(job, workspace)
        return
    if saved is None and not overwrite:
        workspace.check_empty()
    counts = Counter(spec.split for spec in job.plan.shards)
    ending = ".tfrecord.gz" if job.options.compression else ".tfrecord"
    names = [shard_stem(s.split, s.number, counts[s.split]) + ending for s in job.plan.shards]
    names += [] if job.options.compression else tfds.describe(job.source.schema, {})
    workspace.check_replaceable([MANIFEST, *names], job.source._traits.inputs)
    if saved is None:
        workspace.start(recipe)
    for leftover in workspace.work.glob("*.tmp"):
        leftover.unlink()

    receipts = {spec: finished_receipt(workspace.work / spec.key) for spec in job.plan.shards}
    missing = [spec for spec, receipt in receipts.items() if receipt is None]
    try:
        _check_room(job, sum(len(spec.places) for spec in missing))
        receipts |= dict(zip(missing, job.write(missing), strict=True))
        _finish(job, workspace, [receipt for receipt in receipts.values() if receipt])
    except InputError:
        # The cure is another source or other options, with which no staged shard could be reused.
        if saved is None:
            workspace.abandon()
        raise


def _check_room(job: Job, records: int) -> None:
    shards = 0 if job.options.compression else records * job.plan.record_bytes
    runs = len(job.plan) * (job.plan.record_bytes + 16) if job.scatters and records else 0
    # Where sizes are only sampled, refuse only what is far beyond the room.
    needed = (shards + runs) // (1 if job.plan.layout.fixed else 2)
    free = shutil.disk_usage(job.work).free
    if needed > free:
        staging = f", {format_size(runs)} of it only while shuffling" if runs else ""
        raise InputError(
            f"The conversion needs about {format_size(shards + runs)}{staging}, and "
            f"{job.work.parent} has {format_size(free)} free. Free some space, or write elsewhere."
        )


def _finish(job: Job, workspace: Workspace, receipts: Sequence[Receipt]) -> None:
    traits = job.source._traits
    staged: dict[str, list[ShardInfo]] = defaultdict(list)
    observed: dict[str, list[dict[str, list[int]]]] = defaultdict(list)
    for spec, receipt in zip(job.plan.shards, receipts, strict=True):
        if receipt.shard:
            staged[spec.split].append(receipt.shard)
            observed[spec.split].append(receipt.observed)
    skipped = [*traits.faults, *(message for receipt in receipts for message in receipt.skipped)]
    if not staged:
        raise InputError("Every record was skipped:\n" + some(skipped, 5, "\n"))
    publish(workspace, job.plan.layout, staged, job.options.to_json(), skipped, traits.inputs)
    notes, warnings = job.source._review(
        {
            split: {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for split, parts in observed.items()
        }
    )
    for split in sorted({spec.split for spec in job.plan.shards} - staged.keys()):
        warnings.append(f"Every record of {split!r} was skipped, so there is no such split.")
    if skipped:
        listed = some(skipped, 5, "\n")
        warnings.append(
            f"Skipped {plural(len(skipped), 'bad input')}, listed in {MANIFEST}:\n{listed}"
        )
    for note in (*traits.notes, *notes):
        log.info(note)
    for warning in warnings:
        log.warning(warning)
