"""Noticing that an append brings records which an earlier version brought already."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from recordkit.errors import InputError
from recordkit.format.layout import Layout
from recordkit.format.manifest import DIGEST, Manifest
from recordkit.sources.source import Source
from recordkit.write.digest import Digest
from recordkit.write.divide import source_rows
from recordkit.write.plan import Plan
from recordkit.write.take_rows import CHUNK_BYTES


def repeats(plan: Plan, given: Source, written: Digest, earlier: Manifest) -> Iterator[str]:
    """`given` is the plan's source before it was fitted to the dataset."""
    others: dict[object, Digest | None] = {}
    for number, options in enumerate(earlier.options_by_version, 1):
        if not (theirs := Digest.from_json(options.get(DIGEST))):
            continue
        ours: Digest | None = written
        if theirs.records == written.records and not theirs.equals(written):
            layout = earlier.shard_layouts[number - 1]
            if (key := (layout.geometry, layout.slots.size)) not in others:
                others[key] = _as_written_then(plan, given, layout)
            ours = others[key]
        is_whole = bool(ours and theirs.equals(ours))
        if is_whole or theirs.overlaps(written):
            what = "are those" if is_whole else "include many"
            yield (
                f"The new records {what} that version {number} added, so the dataset now has them "
                "twice, perhaps in two splits. If that was not meant, "
                f"recordkit.open(path, version={earlier.version}) gives it as it was."
            )
            return


def _as_written_then(plan: Plan, given: Source, layout: Layout) -> Digest | None:
    """Return the digest that the records would have had in another version, if that differs.

    Longer text or more classes change a record's bytes, and other programs' frames were copied.
    """
    is_alike = (layout.geometry, layout.slots.size) == (
        plan.layout.geometry,
        plan.layout.slots.size,
    )
    was_copied = (
        not layout.fixed and given._traits.layout == layout and len(given) == len(plan.source)
    )
    if is_alike and not was_copied:
        return None
    source, digest = given if was_copied else plan.source, Digest()
    step = max(1, min(CHUNK_BYTES // plan.record_bytes, source._traits.rows_at_once))
    with suppress(InputError):  # They do not fit that layout, so they are other records.
        for pool in plan.pools:
            for start in range(0, len(pool), step):
                rows = source_rows(pool.ranges, np.arange(start, min(start + step, len(pool))))
                digest = digest.with_frames(source._frames(layout, rows)[0])
        return digest
    return None
