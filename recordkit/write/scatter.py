"""The scatter stage: shuffle a source that is slow to seek in, while reading it in order.

A task reads one stretch of the source and writes a run: its frames, sorted by the place where
each belongs. A shard then takes one slice of every run. The bytes are those of the direct route.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recordkit import memory
from recordkit.columns import Ints, Ragged, offsets_of
from recordkit.errors import RecordkitError
from recordkit.format import framing, spans
from recordkit.order import Stretch, inverse
from recordkit.storage import map_file, read_into, write_atomically
from recordkit.write.fetch import CHUNK_BYTES, Fetch, Log, Tick
from recordkit.write.plan import Pool

RUN_BYTES = 32_000_000
_BOOKKEEPING = 64  # Bytes of memory for each record, beside its frame.


def records_in_a_run(record_bytes: int) -> int:
    """Return how many records a task holds in memory at once."""
    return max(1, RUN_BYTES // (record_bytes + _BOOKKEEPING))


def run_places(pool: Pool, record_bytes: int) -> Iterator[tuple[range, Stretch | Ints]]:
    """Yield the members of each run, and the place of each of them."""
    step = records_in_a_run(record_bytes)
    listed = None if pool.listed is None else inverse(pool.listed)
    for start in range(0, len(pool), step):
        part = range(len(pool))[start : start + step]
        keyed = Stretch(len(pool), pool.key, part, inverse=True)
        yield part, keyed if listed is None else listed[start : start + step]


def _reordered(frames: Ragged, order: Ints, record_bytes: int) -> Iterator[Ragged]:
    size, step = spans.one_length(frames), max(1, CHUNK_BYTES // record_bytes)
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        if size:
            yield spans.from_matrix(memory.take(frames.values.reshape(-1, size), rows))
        else:
            yield spans.take(frames, rows)


@dataclass(frozen=True)
class ScatterTask:
    """Writes a run: the count, the places and the offsets as int64, then the frames."""

    fetch: Fetch
    places: Stretch | Ints
    path: Path

    def __len__(self) -> int:
        return len(self.places)

    def __call__(self, tick: Tick) -> None:
        log = Log()
        kept, lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        # One buffer of the usual size, which the next task reuses: joining parts would take twice that.
        values, size = memory.empty((RUN_BYTES,)), 0
        for members, frames in self.fetch.chunks(log, tick):
            kept.append(np.arange(members.start, members.stop))
            lengths.append(frames.lengths)
            end = size + len(frames.values)
            values = values if end <= len(values) else np.pad(values[:size], (0, 2 * end - size))
            values[size:end], size = frames.values, end
        places = self.places[:][np.concatenate(kept)]
        frames = Ragged(values[:size], offsets_of(np.concatenate(lengths)))
        order = np.argsort(places)
        aside = self.path.with_suffix(f".{os.urandom(4).hex()}.tmp")
        with open(aside, "wb") as file:
            ends = np.cumsum(frames.lengths[order])
            file.write(np.concatenate([[len(order)], places[order], [0], ends]).astype("<i8").data)
            for part in _reordered(frames, order, self.fetch.record_bytes):
                file.write(part.values.data)
        aside.replace(self.path)
        if log.skipped:
            gone = np.delete(self.places[:], np.concatenate(kept)).tolist()
            content = json.dumps(list(zip(gone, log.skipped, strict=True))).encode()
            write_atomically(self.path.with_suffix(".skipped"), content, sync=False)


@dataclass(frozen=True)
class Merge:
    """Some places of a pool, to be read from its runs."""

    folder: Path
    pool: int
    runs: int
    places: range
    record_bytes: int

    def chunks(self, log: Log, tick: Tick) -> Iterator[tuple[range, Ragged]]:
        """Yield the frames in order."""
        paths = [run_path(self.folder, self.pool, number) for number in range(self.runs)]
        step = records_in_a_run(self.record_bytes)
        for start in range(0, len(self.places), step):
            wanted = self.places[start : start + step]
            places, frames = _read_slices(paths, wanted)
            if not framing.all_intact(frames, spans.one_length(frames)):
                raise RecordkitError(f"A temporary file in {self.folder} is damaged. Try --resume.")
            for part in _reordered(frames, np.argsort(places), self.record_bytes):
                yield wanted, part
            tick(len(wanted))
        lists = self.folder.glob(f"{self.pool}-*.skipped")
        skipped = sorted(item for path in lists for item in json.loads(path.read_bytes()))
        log.skipped += [message for place, message in skipped if place in self.places]


def run_path(folder: Path, pool: int, number: int) -> Path:
    """Return where a run is kept."""
    return folder / f"{pool}-{number}.run"


def _read_slices(paths: list[Path], wanted: range) -> tuple[Ints, Ragged]:
    places, lengths, reads = [], [], []
    for path in paths:
        data = map_file(path)
        count = int(data[:8].view("<i8")[0])
        index = data[8 : 16 * count + 16].view("<i8")
        a, b = np.searchsorted(index[:count], [wanted.start, wanted.stop]).tolist()
        offsets = index[count + a : count + b + 1]
        places.append(index[a:b].copy())
        lengths.append(np.diff(offsets))
        reads.append((16 * count + 16 + int(offsets[0]), int(offsets[-1] - offsets[0])))
    total = sum(size for _, size in reads)
    values, at = memory.empty((max(total, RUN_BYTES),))[:total], 0
    for path, (offset, size) in zip(paths, reads, strict=True):
        with open(path, "rb", buffering=0) as file:
            at += read_into(file.fileno(), values[at : at + size], offset)
    return np.concatenate(places), Ragged(values, offsets_of(np.concatenate(lengths)))
