"""Stage a job's shards, and tell the user what became of the records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit.account import Account, left_out, used
from recordkit.columns import Batch
from recordkit.errors import InputError
from recordkit.format.manifest import MANIFEST, ShardInfo
from recordkit.sources.source import Source
from recordkit.text import format_size, plural, some
from recordkit.write.checks.findings import findings
from recordkit.write.checks.sampled import joined
from recordkit.write.compress import saving
from recordkit.write.digest import Digest, merged
from recordkit.write.plan import Plan
from recordkit.write.run_tasks import Job
from recordkit.write.shard_task import Receipt


class AllSkippedError(InputError):
    """No record is left to write."""


@dataclass(frozen=True)
class Staged:
    shards: Mapping[str, Sequence[ShardInfo]]  # By split.
    skipped: Sequence[str]
    observed: Mapping[str, Batch]
    digest: Digest | None  # None if an earlier release staged some of them.
    findings: Sequence[str] = ()  # Of the checks on the records.


def stage(job: Job, is_begun: bool) -> Staged:
    """Write the shards that are not there yet."""
    specs, receipts = job.plan.shards, job.finished() if is_begun else {}
    missing = [spec for spec in specs if spec not in receipts]
    _check_room(job, sum(len(spec.places) for spec in missing))
    receipts |= dict(zip(missing, job.write(missing), strict=True))
    by_split: dict[str, list[Receipt]] = defaultdict(list)
    for spec in (spec for spec in specs if receipts[spec].shard):
        by_split[spec.split].append(receipts[spec])
    skipped = [*job.plan.source._traits.faults, *(m for s in specs for m in receipts[s].skipped)]
    if not by_split:
        raise AllSkippedError("Every record was skipped:\n" + some(skipped, 5, "\n"))
    digests = [receipt.digest for receipt in receipts.values() if receipt.digest]
    samples = {s: joined([r.sample for r in each if r.sample]) for s, each in by_split.items()}
    records = {s: sum(r.shard.records for r in each if r.shard) for s, each in by_split.items()}
    return Staged(
        {split: [r.shard for r in each if r.shard] for split, each in by_split.items()},
        skipped,
        {split: _observations(each) for split, each in by_split.items()},
        merged(digests) if len(digests) == len(receipts) else None,
        [*findings(job.plan, samples, records, bool(job.earlier))],
    )


def _observations(receipts: Sequence[Receipt]) -> Batch:
    names = set.intersection(*(set(receipt.observed) for receipt in receipts))
    return {name: np.concatenate([r.observed[name] for r in receipts]) for name in names}


def _check_room(job: Job, records: int) -> None:
    shrinks = job.plan.options.compression or job.plan.layout.inflated_bytes
    shards = 0 if shrinks else records * job.plan.record_bytes
    runs = len(job.plan) * (job.plan.record_bytes + 16) if job.scatters and records else 0
    runs -= len(job.plan) * job.plan.layout.inflated_bytes if runs else 0
    # Where sizes are only sampled, refuse only what is far beyond the room.
    needed = (shards + runs) // (1 if job.plan.layout.fixed else 2)
    free = job.workspace.free_bytes()
    if free is not None and needed > free:
        staging = f", {format_size(runs)} of it only while shuffling" if runs else ""
        raise InputError(
            f"The conversion needs about {format_size(shards + runs)}{staging}, and "
            f"{job.workspace.folder} has {format_size(free)} free. Free some space, or write elsewhere."
        )


def summary_of(plan: Plan, staged: Staged) -> tuple[list[str], list[str]]:
    """Return the notes and the warnings that only the written records can give."""
    traits = plan.source._traits
    reviewed = traits.review and all(staged.observed.values())
    notes, warnings = traits.review(staged.observed) if traits.review and reviewed else ([], [])
    written = sum(shard.records for shards in staged.shards.values() for shard in shards)
    told = [*account_of(plan, written).notes(), *notes_of_plan(plan), *notes]
    told += saving(plan, staged.shards)
    return told, [*warnings, *staged.findings, *_losses(plan, staged)]


def account_of(plan: Plan, written: int | None = None) -> Account:
    """Return the source's account, with the rows that the conversion takes of it."""
    if plan.mapped is not None or plan.padding is not None:
        return plan.source._traits.account
    return account_of_rows(plan.source, len(plan), len(plan) if written is None else written)


def account_of_rows(source: Source, taken: int, good: int) -> Account:
    unit = "record" if source._traits.names_files else "row"
    rows = Account() if unit == "record" else used(unit, good)
    return source._traits.account + rows + left_out(unit, "beyond --limit", len(source) - taken)


def notes_of_plan(plan: Plan) -> list[str]:
    traits = plan.source._traits
    counts_images = any(re.search(r"\d images?\b", note) for note in traits.notes)
    is_part = plan.options.limit and (counts_images or (traits.names_files and traits.notes))
    whole = ["Any counts of images above are of the whole source, before --limit."]
    return [plan.division.note, *traits.notes, *(whole if is_part else [])]


def _losses(plan: Plan, staged: Staged) -> Iterator[str]:
    for split in sorted({spec.split for spec in plan.shards} - staged.shards.keys()):
        yield f"Every record of {split!r} was skipped, so there is no such split."
    if staged.skipped:
        listed = some(staged.skipped, 5, "\n")
        yield f"Skipped {plural(len(staged.skipped), 'bad input')}, listed in {MANIFEST}:\n{listed}"
