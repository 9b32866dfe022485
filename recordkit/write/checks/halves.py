"""Noticing fields that never occur together, as when each record was read as two halves."""

from collections.abc import Iterator

import numpy as np

from recordkit.columns import Array
from recordkit.native.crc import crc32c
from recordkit.schema import Field, Schema
from recordkit.text import some
from recordkit.write.checks.roles import is_id, marks_gaps_with_nan
from recordkit.write.checks.sampled import ABSENT, Sample

_FEWEST = 4  # Records with a field, before its absence from the others means anything.
_MOST = 0.9  # The share of the records that the halves must make up.
_EVEN = 0.6  # The least ratio between the counts of two halves.


def _present(field: Field, hashes: Array) -> Array:
    gap = crc32c(np.array(np.nan, field.dtype).tobytes()) if marks_gaps_with_nan(field) else ABSENT
    present: Array = (hashes != ABSENT) & (hashes != gap)
    return present


def halves(schema: Schema, sample: Sample) -> Iterator[str]:
    has = {name: _present(schema[name], hashes) for name, hashes in sample.hashes.items()}
    counts = {name: int(column.sum()) for name, column in has.items()}
    partial = [name for name in has if _FEWEST <= counts[name] < _MOST * len(sample)]
    apart, covered = list[str](), np.zeros(len(sample), bool)
    for name in sorted(partial, key=counts.__getitem__, reverse=True):
        is_even = not apart or counts[name] >= _EVEN * counts[apart[0]]
        if is_even and not (has[name] & covered).any():
            apart.append(name)
            covered |= has[name]
    # Rows that share most of their fields are whole, and of several kinds.
    unseen = [n for n, field in schema.items() if n not in has and not field.optional]
    usual = [*unseen, *(name for name in has if counts[name] >= _MOST * len(sample))]
    shared = [name for name in usual if not is_id(schema, name)]
    if len(apart) > 1 and covered.mean() >= _MOST and len(shared) < len(partial):
        yield (
            f"The fields {some([*map(repr, apart)], 4)} never occur together in a sample of "
            f"{len(sample):,} records, so the records look like halves. If they belong together, "
            "join them by their key first. If they are one field, give it one name; or keep one "
            "with --fields or --drop."
        )
