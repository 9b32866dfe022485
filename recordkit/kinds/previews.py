"""A record as pictures, for the report, the grid and the terminal."""

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.images.display import difference
from recordkit.kinds import kind_of
from recordkit.schema import Schema


def previews(schema: Schema, record: Batch) -> list[tuple[str, Array]]:
    """Return a caption and uint8 RGB pixels for each value that can be drawn."""
    found = []
    for name, field in schema.items():
        value = record[name]
        own = [] if value is None else kind_of(field).previews(name, value)
        found += own
        if own and name.startswith("stego") and np.shape(record.get("cover", 0)) == value.shape:
            found.append((f"{name} - cover", difference(record["cover"], value)))
    return found
