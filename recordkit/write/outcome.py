"""One call of `convert` from end to end: skipped or run, recorded, and accounted for."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recordkit.account import Account
from recordkit.dataset.dataset import Dataset, contents_of, open_folder
from recordkit.storage.snapshot import followed_files
from recordkit.write.call import check_call
from recordkit.write.conversion import Conversion
from recordkit.write.holding import holding
from recordkit.write.if_changed import (
    check_may_replace,
    drop_stopped_work,
    replacing,
    whole_dataset,
)
from recordkit.write.recipe import Recording
from recordkit.write.stage import account_of

log = logging.getLogger("recordkit")


@dataclass(frozen=True)
class Outcome:
    dataset: Dataset
    account: Account | None = None  # None if no version was written.
    padding: float | None = None  # Its share of the records, if they were packed.


def outcome_of(source: Any, options: Mapping[str, Any]) -> Outcome:
    call = check_call(**options)
    recording = Recording(source, options)
    present = whole_dataset(call.folder) if call.if_changed else None
    earlier = present.recipe.get(1, {}) if present else {}
    if present and recording.has_same_files(earlier):
        return _unchanged(present)
    if call.if_changed and recording.entry["source"]:  # Refuse before anything is read.
        check_may_replace(call.folder)
    with followed_files() as followed, call.prepared(recording.opened()) as (prepared, runner):
        recording.finish(prepared, followed)
        if present and recording.has_same_records(earlier):
            return _unchanged(present)
        with holding(call.folder) as workspace:
            workspace.entry = recording.entry
            call = replacing(call, workspace) if call.if_changed else call
            replaced = (
                present.schema if present and recording.asks_for_same_fields(earlier) else None
            )
            conversion = Conversion(prepared, call, workspace, runner, replaced)
            conversion.run()
            dataset = open_folder(workspace.folder)
    if not conversion.written:
        return Outcome(dataset)
    added = contents_of(dataset).manifest.added_by(dataset.version).values()
    count = sum(shard.records for shards in added for shard in shards)
    plan = conversion.written[-1]
    return Outcome(dataset, account_of(plan, count), plan.padding)


def _unchanged(dataset: Dataset) -> Outcome:
    drop_stopped_work(dataset.path)
    log.info("The inputs and options are as before, so nothing was changed.")
    return Outcome(dataset)
