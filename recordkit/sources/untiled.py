"""Counting the files that `--store tiled` could not tile, for the summary."""

from collections.abc import Iterable, Mapping

import numpy as np

from recordkit.columns import Array, Batch
from recordkit.images.tiles import is_tiled
from recordkit.schema import Schema, notes_of
from recordkit.sources.traits import Review
from recordkit.text import plural

_UNTILED = "untiled"


def untiled_among(files: Iterable[bytes]) -> Array:
    """Return for each file whether it is an untiled JPEG, and whether it is of another kind."""
    found = [
        (not is_tiled(file), False) if file.startswith(b"\xff\xd8") else (False, bool(file))
        for file in files
    ]
    return np.array(found, np.int64).reshape(-1, 2)


def untiled_notes(counts: Array) -> list[str]:
    """`counts` is the sum of the rows of `untiled_among`."""
    kept, others = counts.tolist()
    told = (
        f"{plural(kept, 'JPEG file')} could not be tiled, and kept the same bytes.",
        f"{plural(others, 'image')} not tiled: only JPEG can be. To store every image as JPEG, "
        "which changes pixels, pass --jpeg-quality.",
    )
    return [note for note, count in zip(told, (kept, others), strict=True) if count]


def _tiled_fields(schema: Schema) -> list[str]:
    return [name for name, note in notes_of(schema).items() if note.get("store") == "tiled"]


def observe_untiled(schema: Schema, batch: Batch) -> Batch:
    """Return the counts of each record, if any field is tiled."""
    counts = [untiled_among(batch[name]) for name in _tiled_fields(schema)]
    return {_UNTILED: np.sum(counts, axis=0)} if counts else {}


def review_untiled(observed: Mapping[str, Batch]) -> tuple[list[str], list[str]]:
    counts = [each[_UNTILED].sum(axis=0) for each in observed.values() if _UNTILED in each]
    return untiled_notes(np.sum(counts, axis=0)) if counts else [], []


def tiling_review(schema: Schema) -> Review | None:
    return review_untiled if _tiled_fields(schema) else None
