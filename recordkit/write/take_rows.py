"""Fetch rows from a source as frames, applying the policy for bad records."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from recordkit.columns import Batch, Ints, Ragged
from recordkit.errors import BadRecordError, InputError, SourceChangedError
from recordkit.format.layout import Layout
from recordkit.parallel.runner import Tick
from recordkit.permutation import Stretch
from recordkit.sources.source import Source
from recordkit.write.check_roles import check_roles
from recordkit.write.divide import source_rows

CHUNK_BYTES = 4_000_000  # Encoded at a time, so that it is still in the cache when it is written.
_ROWS_AT_ONCE = 1 << 16


@dataclass
class Log:
    """What a task met on its way."""

    skipped: list[str] = field(default_factory=list)
    observed: list[Batch] = field(default_factory=list)


@dataclass(frozen=True)
class Fetch:
    """Some members of a pool, to be read from the source."""

    source: Source
    layout: Layout
    ranges: tuple[range, ...]
    members: Stretch | Ints
    record_bytes: int
    skip: bool
    chunk_bytes: int

    def chunks(self, log: Log, tick: Tick) -> Iterator[tuple[range, Ragged]]:
        """Yield the frames in order, each run with its place among the members."""
        step = max(1, min(self.chunk_bytes // self.record_bytes, self.source._traits.rows_at_once))
        for first in range(0, len(self.members), _ROWS_AT_ONCE):
            rows = source_rows(self.ranges, self.members[first : first + _ROWS_AT_ONCE])
            for start in range(0, len(rows), step):
                chunk = rows[start : start + step]
                yield from self._encode(chunk, first + start, log)
                tick(len(chunk))

    def _encode(self, rows: Ints, place: int, log: Log) -> Iterator[tuple[range, Ragged]]:
        try:
            frames, observed = self.source._frames(self.layout, rows)
            check_roles(self.layout, frames)
        except SourceChangedError:
            raise
        except InputError as error:
            message = str(error)
            if isinstance(error, BadRecordError):
                message = f"Record {rows[error.index]} of the source: {error}."
            if not self.skip:
                raise InputError(f"{message}\nFix it, or pass --on-error skip.") from None
        else:
            if len(frames) != len(rows):
                raise InputError(f"Asked for {len(rows):,} rows, the source gave {len(frames):,}.")
            log.observed += [observed] if observed else []
            yield range(place, place + len(rows)), frames
            return
        if len(rows) == 1:
            log.skipped.append(message)
            return
        half = len(rows) // 2
        yield from self._encode(rows[:half], place, log)
        yield from self._encode(rows[half:], place + half, log)
