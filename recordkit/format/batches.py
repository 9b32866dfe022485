"""A batch of stored columns, in the forms that users get: as records, or with bits unpacked."""

import numpy as np

from recordkit.columns import Batch, presence
from recordkit.kinds import kind_of
from recordkit.schema import Schema


def records_of(schema: Schema, batch: Batch) -> list[Batch]:
    """Return a dict of values for each row, with None for a missing one."""
    names = [name for name in batch if name in schema]
    records = [
        dict(zip(names, row, strict=True)) for row in zip(*(batch[n] for n in names), strict=True)
    ]
    for name in (name for name in names if schema[name].optional):
        for row in np.flatnonzero(~batch[presence(name)]):
            records[row][name] = None
    return records


def unpacked(schema: Schema, batch: Batch) -> Batch:
    """Return the batch with its `bits` columns as float32."""
    kinds = ((name, kind_of(field)) for name, field in schema.items() if name in batch)
    return batch | {name: kind.unpacked(batch[name]) for name, kind in kinds}
