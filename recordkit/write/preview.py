"""What a conversion would make, found with nothing written."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit.columns import Batch
from recordkit.dataset.dataset import open_folder
from recordkit.errors import InputError
from recordkit.format.batches import records_of, unpacked
from recordkit.format.decode import decode
from recordkit.schema import Schema
from recordkit.storage.paths import absolute
from recordkit.transforms.whole_images import WholeImages
from recordkit.write.advice import warnings_of
from recordkit.write.call import ConvertCall
from recordkit.write.compress import suggestion
from recordkit.write.conversion import planned
from recordkit.write.divide import source_rows
from recordkit.write.plan import Plan
from recordkit.write.stage import account_of, notes_of_plan

_NAMES, _RECORDS = 20, 2  # For each kind of thing that is left out, and for each split.


@dataclass(frozen=True)
class Preview:
    schema: Schema
    records: dict[str, int]  # By split.
    shards: dict[str, int]
    first: dict[str, list[Batch]]
    notes: list[str]
    warnings: list[str]


def preview(given: Any, call: ConvertCall) -> Preview | None:
    """Return None if an update would add nothing."""
    with call.prepared(given) as (source, runner):
        dataset = open_folder(absolute(call.folder)) if call.adds else None
        rows, said = call.new_rows(source, dataset)
        if rows is not None and not len(rows):
            call.warn(said)
            return None
        plan = planned(source, call.options, runner, dataset, rows)
    records = Counter[str]()
    for spec in plan.shards:
        records[spec.split] += len(spec.places)
    faults = [f"It would skip this: {fault}" for fault in plan.source._traits.faults[:_NAMES]]
    return Preview(
        plan.source.schema,
        dict(records),
        Counter(spec.split for spec in plan.shards),
        {split: _first_records(plan, split) for split in records},
        [
            *account_of(plan).notes(_NAMES),
            *notes_of_plan(plan),
            *([] if dataset else suggestion(plan)),
        ],
        [*said, *warnings_of(plan, dataset, _NAMES), *faults],
    )


def _first_records(plan: Plan, split: str) -> list[Batch]:
    spec, schema = next(spec for spec in plan.shards if spec.split == split), plan.source.schema
    pool, found = plan.pools[spec.pool], []
    for row in source_rows(pool.ranges, pool.members(spec.places[:_RECORDS])[:]):
        try:
            frames, _ = plan.source._frames(plan.layout, np.array([row]))
        except InputError as error:
            if plan.options.on_error == "skip":
                continue
            raise InputError(f"{error}\nFix it, or pass --on-error skip.") from None
        batch = WholeImages.decoding(schema).apply(decode(plan.layout, frames, [*schema]), None)
        found += records_of(schema, unpacked(schema, batch))
    return found
