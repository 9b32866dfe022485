"""Write a planned conversion's shards, commit them, and tell what was done."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from recordkit.errors import HOW_TO_RESUME, InputError, StoreError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST, ShardInfo
from recordkit.text import format_size, plural, some
from recordkit.write.advice import advice_on
from recordkit.write.commit import publish
from recordkit.write.plan import Plan
from recordkit.write.run_tasks import Job
from recordkit.write.shard_file import shard_ending
from recordkit.write.shard_task import Receipt

log = logging.getLogger("recordkit")


class AllSkippedError(InputError):
    """No record is left to write."""


def recipe_of(plan: Plan) -> dict[str, Any]:
    """Return what must be the same for staged shards to be used."""
    return plan.options.to_json() | {"source": plan.source.fingerprint()}


def warn_of(plan: Plan) -> None:
    for warning in (*plan.source._traits.warnings, *plan.warnings, *advice_on(plan.source)):
        log.warning(warning)


def run(job: Job, recipe: dict[str, Any], is_begun: bool) -> None:
    plan, workspace = job.plan, job.workspace
    names = [stem + shard_ending(plan.options.compression) for stem in job.planned_names.values()]
    names += [] if plan.options.compression else tfds.describe(plan.source.schema, {})
    workspace.check_replaceable([MANIFEST, *names], plan.source._traits.inputs)
    if not is_begun:
        workspace.start(recipe)
    workspace.remove_leftovers()

    receipts = job.finished() if is_begun else {}
    missing = [spec for spec in plan.shards if spec not in receipts]
    try:
        _check_room(job, sum(len(spec.places) for spec in missing))
        receipts |= dict(zip(missing, job.write(missing), strict=True))
        _finish(job, [receipts[spec] for spec in plan.shards])
    except InputError:
        # The cure is another source or other options, with which no staged shard could be reused.
        if not is_begun:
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
        raise AllSkippedError("Every record was skipped:\n" + some(skipped, 5, "\n"))
    publish(job.workspace, job.plan, staged, skipped, job.earlier)
    notes, warnings = job.plan.source._review(
        {
            split: {
                name: np.concatenate([part[name] for part in parts])
                for name in set.intersection(*map(set, parts))
            }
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
    if job.plan.options.limit and job.plan.source._names_files and traits.notes:
        log.info("Any counts of images above are of the whole source, before --limit.")
    for warning in warnings:
        log.warning(warning)
