"""Packed records in temporary files, and those as a source whose splits are settled.

A file holds rows of one size: the values of each field, and a mark where each segment begins.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ints, offsets_of, run_numbers
from recordkit.errors import HOW_TO_RESUME, RecordkitError
from recordkit.schema import Schema, array_dtype
from recordkit.sources.source import Source, digest
from recordkit.sources.traits import Traits
from recordkit.storage.output import Output
from recordkit.storage.paths import Location
from recordkit.storage.tables import CHUNK_BYTES
from recordkit.write.packing.fill import assign
from recordkit.write.packing.packed_fields import companions, packed_lengths
from recordkit.write.splits import stable_order

_MARKS, _SEGMENT, _PADDING = "__marks__", 1, 2


@dataclass(frozen=True)
class Spooled:
    name: str
    crc: int
    records: int


def _row_type(schema: Schema) -> np.dtype[Any]:
    lengths = packed_lengths(schema)
    values: list[Any] = [
        (f"{n}", array_dtype(schema[name]), schema[name].shape) for n, name in enumerate(lengths)
    ]
    return np.dtype([*values, (_MARKS, np.uint8, (max(lengths.values()),))], align=True)


def spool(schema: Schema, values: Mapping[str, Array], segments: Ints, folder: Location) -> Spooled:
    """Pack segments of these lengths, whose values lie end to end, into a new file."""
    row_type = _row_type(schema)
    size = row_type[_MARKS].shape[0]
    owners = assign(segments, size)
    order = stable_order(owners)
    starts, lengths, owners = offsets_of(segments)[order], segments[order], owners[order]
    before, firsts = offsets_of(lengths), offsets_of(np.bincount(owners))
    places, filled = before[:-1] - before[firsts[owners]], np.diff(before[firsts])
    step = max(1, CHUNK_BYTES // 4 // row_type.itemsize)
    # A name of its own, so that a task that runs twice cannot mix its two results.
    with Output(folder / os.urandom(8).hex(), lasting=False) as output:
        for first in range(0, len(filled), step):
            ends = filled[first : first + step]
            part, rows = (
                slice(firsts[first], firsts[first + len(ends)]),
                np.zeros(len(ends), row_type),
            )
            taken, is_used = (
                run_numbers(starts[part], lengths[part]),
                np.arange(size) < ends[:, None],
            )
            for number, name in enumerate(packed_lengths(schema)):
                rows[f"{number}"][is_used] = values[name].take(taken, axis=0)
            rows[_MARKS][owners[part] - first, places[part]] = _SEGMENT
            rows[_MARKS][ends < size, ends[ends < size]] = _PADDING
            output.write(rows.view(np.uint8))
        output.publish()
    return Spooled(output.path.name, output.crc, len(filled))


def _segments(marks: Array) -> tuple[Array, Array]:
    """Return the segment ids and the positions."""
    size, flat = marks.shape[1], marks.reshape(-1)
    starts = np.flatnonzero(flat != 0)
    lengths, is_real = np.diff(starts, append=len(flat)), flat[starts] == _SEGMENT
    numbers = np.arange(len(starts)) - starts.searchsorted(starts - starts % size) + 1
    ids = (numbers * is_real).astype(np.int32).repeat(lengths).reshape(marks.shape)
    positions = (starts % size).astype(np.int32).repeat(lengths).reshape(marks.shape)
    np.subtract(np.arange(size, dtype=np.int32), positions, out=positions)
    positions *= ids != 0
    return ids, positions


class Packed(Source):
    def __init__(
        self, schema: Schema, folder: Location, files: Sequence[Spooled], traits: Traits
    ) -> None:
        self.schema, self._folder, self._files, self._traits = schema, folder, files, traits
        self._starts = offsets_of(np.array([file.records for file in files]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fingerprint(self) -> str:
        return digest(self.schema, [file.crc for file in self._files])

    def take(self, rows: Ints) -> Batch:
        found, batch = self._read(rows), dict[str, Any]()
        marks = _segments(found[_MARKS])
        for number, name in enumerate(packed_lengths(self.schema)):
            batch |= {name: found[f"{number}"], **dict(zip(companions(name), marks, strict=True))}
        return batch

    def _read(self, rows: Ints) -> Array:
        """Neighbours are read together."""
        found = np.empty(len(rows), _row_type(self.schema))
        content, size = found.view(np.uint8).data, found.itemsize
        owners = self._starts.searchsorted(rows, "right") - 1
        is_apart = (np.diff(rows, prepend=-2) != 1) | (np.diff(owners, prepend=-1) != 0)
        runs: dict[int, list[tuple[int, int]]] = {}
        for a, b in pairwise([*np.flatnonzero(is_apart).tolist(), len(rows)]):
            runs.setdefault(int(owners[a]), []).append((a, b))
        for number, each in runs.items():
            with (path := self._folder / self._files[number].name).open("rb", buffering=0) as file:
                for a, b in each:
                    file.seek(int(rows[a] - self._starts[number]) * size)
                    if len(data := file.read((b - a) * size)) != (b - a) * size:
                        raise RecordkitError(f"{path} was cut short. {HOW_TO_RESUME}")
                    content[a * size : b * size] = data
        return found
