"""The task that calls the function for some rows of one split, and the receipt that it leaves."""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field

import numpy as np

from recordkit.columns import Batch, Ints
from recordkit.errors import BadRecordError, InputError
from recordkit.format.batches import records_of
from recordkit.format.decode import decode
from recordkit.kinds import kinds_of
from recordkit.kinds.plain import MisfitError
from recordkit.parallel.runner import Tick
from recordkit.sources.source import Source, layout_of
from recordkit.storage.output import Output
from recordkit.storage.paths import Location
from recordkit.storage.tables import CHUNK_BYTES
from recordkit.write.mapping.function import Function, users_traceback
from recordkit.write.mapping.pieces import Collector, Piece, Sighting, form_of
from recordkit.write.mapping.values import Input, Value
from recordkit.write.take_rows import Fetch, Log


class FunctionError(InputError):
    """The user's function raised an error, which it may not do the next time."""


@dataclass
class Mapped:
    """What became of a chunk."""

    split: str
    pieces: list[tuple[Piece, list[Sighting]]] = field(default_factory=list)
    dropped: int = 0
    unmoved: int = 0  # Results whose image changed its size, and whose boxes stayed.
    skipped: list[str] = field(default_factory=list)
    observed: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Work:
    """What all chunks share."""

    source: Source
    function: Function
    record_bytes: int
    skip: bool
    folder: Location


@dataclass(frozen=True)
class ChunkTask:
    work: Work
    number: int
    split: str
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def receipt(self) -> Location:
        return self.work.folder / f"{self.number}.json"

    def __call__(self, tick: Tick) -> Mapped:
        if done := self._finished():
            tick(len(self))
            return done
        mapped, log, collector = Mapped(self.split), Log(), Collector()
        for row, given, results in self._results(log, tick):
            mapped.dropped += not results
            mapped.unmoved += sum(map(given.leaves_boxes_behind, results))
            for values in results:
                collector.add(row, values)
                if collector.size > CHUNK_BYTES:
                    mapped.pieces.append(collector.write(self.work.folder, str(self.number)))
                    collector = Collector()
        if collector.inputs:
            mapped.pieces.append(collector.write(self.work.folder, str(self.number)))
        mapped.skipped = log.skipped
        for name in log.observed[0] if log.observed else ():
            mapped.observed[name] = np.concatenate([part[name] for part in log.observed]).tolist()
        pieces = [(astuple(piece), sightings) for piece, sightings in mapped.pieces]
        with Output(self.receipt, lasting=False) as output:
            output.write(json.dumps(vars(mapped) | {"pieces": pieces}).encode())
            output.publish()
        return mapped

    def _finished(self) -> Mapped | None:
        """Return the receipt of an earlier run, if it is whole and its pieces match it."""
        try:
            content = json.loads(self.receipt.read_bytes())
            pieces = [
                (
                    Piece(*piece),
                    [Sighting(name, form_of(form), *rest) for name, form, *rest in seen],
                )
                for piece, seen in content["pieces"]
            ]
            mapped = Mapped(**content | {"pieces": pieces})
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return mapped if all(piece.content(self.work.folder) for piece, _ in pieces) else None

    def _results(self, log: Log, tick: Tick) -> Iterator[tuple[int, Input, list[dict[str, Value]]]]:
        work = self.work
        function, kinds = work.function.loaded(), kinds_of(work.source.schema)
        for row, stored in self._inputs(log, tick):
            try:
                given = Input(kinds, stored)
            except MisfitError as error:
                self._fail(log, f"{described(row, stored)}: {error}.")
                continue
            try:
                made = function(given.record)
                each = made if isinstance(made, list | tuple | Iterator) else [made]
                results = [given.values_of(result) for result in each if result is not None]
            except MisfitError as error:
                self._fail(log, f"{described(row, stored)}: in the result of map, {error}.")
            except MemoryError:
                raise
            except (Exception, SystemExit) as error:
                told = f"{described(row, stored)}: map raised {type(error).__name__}: {error}"
                if not work.skip:
                    raise FunctionError(f"{told}\n{users_traceback(error)}\n{REMEDY}") from None
                log.skipped.append(told)
            else:
                yield row, given, results

    def _inputs(self, log: Log, tick: Tick) -> Iterator[tuple[int, Batch]]:
        """Rows go through their stored form, so that they are just what a reader would get."""
        work, source = self.work, self.work.source
        layout, everything = layout_of(source), (range(len(source)),)
        fetch = Fetch(
            source, layout, everything, self.rows, work.record_bytes, work.skip, CHUNK_BYTES
        )
        for places, frames in fetch.chunks(log, tick):
            rows = self.rows[places.start : places.stop].tolist()
            try:
                batch = decode(layout, frames, [*source.schema])
            except BadRecordError as error:
                raise InputError(f"Record {rows[error.index]} of the source {error}.") from None
            yield from zip(rows, records_of(source.schema, batch), strict=True)

    def _fail(self, log: Log, message: str) -> None:
        if not self.work.skip:
            raise InputError(f"{message}\n{REMEDY}")
        log.skipped.append(message)


REMEDY = "Fix it, or pass --on-error skip."


def described(row: int, record: Batch) -> str:
    name = record.get("name")
    return f"Record {row} of the source" + (f" ({name[:200]!r})" if isinstance(name, str) else "")
