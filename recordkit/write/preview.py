"""What a conversion would make, found with nothing written."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from recordkit.columns import Batch
from recordkit.dataset.dataset import Dataset, open_folder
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
from recordkit.write.mapping.function import Function
from recordkit.write.mapping.inputs import Inputs, divided, new_rows
from recordkit.write.packing.packed_fields import Lengths, lengths_to_pack
from recordkit.write.plan import Plan
from recordkit.write.remake import Remaker
from recordkit.write.stage import AllSkippedError, account_of, notes_of_plan

_NAMES, _RECORDS = 20, 2  # For each kind of thing that is left out, and for each split.
_MAPPED, _MAPPED_AT_MOST = 8, 500  # For each split.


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
        lengths = lengths_to_pack(call.options.pack, dataset, source.schema)
        rows, said = new_rows(call, source, dataset)
        if rows is not None and not len(rows):
            call.warn(said)
            return None
        if call.map is not None or lengths:
            inputs = divided(source, call.options, runner, dataset, rows)
            function = None if call.map is None else Function.of(call.map)
            return _remade_preview(inputs, function, lengths, dataset, said)
        return _preview_of(planned(source, call.options, runner, dataset, rows), dataset, said)


def _remade_preview(
    inputs: Inputs,
    function: Function | None,
    lengths: Lengths,
    dataset: Dataset | None,
    said: list[str],
) -> Preview:
    """Map or pack the first records of each split. A function that drops them all gets more."""

    def tried(count: int) -> Preview:
        with TemporaryDirectory() as folder:
            plan = Remaker(inputs, function, lengths, dataset, Path(folder)).trial(count)
            return _preview_of(plan, dataset, said)

    try:
        found = tried(_MAPPED_AT_MOST if lengths else _MAPPED)
    except AllSkippedError:
        try:
            found = tried(_MAPPED_AT_MOST)
        except AllSkippedError as error:
            raise InputError(
                f"A dry run tries only the first records of each split. {error}"
            ) from None
    sizes = Counter[str]()
    for pool in inputs.division.pools:
        sizes.update(pool.sizes)
    whole = ", ".join(f"{size:,} of {split}" for split, size in sizes.items())
    step = "map" if function else "--pack"
    note = f"The schema and the counts are of those few results. In all, {step} would get {whole}."
    return replace(found, notes=[*found.notes, note])


def _preview_of(plan: Plan, dataset: Dataset | None, said: list[str]) -> Preview:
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
