"""Call the function for all inputs, and make a source of its results."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from recordkit.account import left_out
from recordkit.columns import Ints
from recordkit.errors import InputError
from recordkit.kinds.plain import MisfitError
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.schema import Schema
from recordkit.sources.source import Source
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.paths import Location
from recordkit.text import plural, some
from recordkit.write.mapping.chunk_task import REMEDY, ChunkTask, Mapped, Work
from recordkit.write.mapping.function import Function
from recordkit.write.mapping.infer import ResultSchema
from recordkit.write.mapping.inputs import Inputs
from recordkit.write.mapping.pieces import Piece, Sighting
from recordkit.write.mapping.results import Part, Results
from recordkit.write.stage import AllSkippedError, account_of_rows

Made = tuple[Source, tuple[str, ...]]  # With the fields that are as the input had them.


@dataclass(frozen=True)
class Mapper:
    """The results lie in `folder`, where those of an earlier run are used."""

    inputs: Inputs
    function: Function
    target: Schema | None  # That of the dataset which they are added to.
    folder: Location

    @property
    def _skips(self) -> bool:
        return self.inputs.options.on_error == "skip"

    def results(self, runner: Runner) -> Made:
        """Map every input, in other processes."""
        work, chunks = self._work(), enumerate(self.inputs.chunks())
        tasks = (ChunkTask(work, number, *chunk) for number, chunk in chunks)
        most = sum(1 for _ in islice(self.inputs.chunks(), 1024))
        with runner.in_processes(most) as workers, shared_with_workers(workers, self.folder, work):
            done = workers.run("mapping", tasks, len(self.inputs))
        return self._made(done, len(self.inputs))

    def trial(self, count: int) -> Made:
        """Map the first inputs of each split, in this process."""
        work, tasks, taken = self._work(), list[ChunkTask](), Counter[str]()
        for split, rows in self.inputs.chunks():
            if len(first := rows[: count - taken[split]]):
                tasks.append(ChunkTask(work, len(tasks), split, first))
                taken[split] += len(first)
        return self._made([task(lambda _: None) for task in tasks], sum(map(len, tasks)))

    def _work(self) -> Work:
        self.folder.mkdir(parents=True, exist_ok=True)
        inputs = self.inputs
        return Work(inputs.source, self.function, inputs.record_bytes, self._skips, self.folder)

    def _made(self, done: Sequence[Mapped], taken: int) -> Made:
        inferred = ResultSchema(self.inputs.source.schema, self.target)
        source = self._results(done, taken, inferred)
        return source, tuple(name for name in source.schema if inferred.origin(name) == name)

    def _results(self, done: Sequence[Mapped], taken: int, inferred: ResultSchema) -> Results:
        given = self.inputs.source._traits
        parts, counts = defaultdict[str, list[Part]](list), Counter[str]()
        failed, misfits = [told for mapped in done for told in mapped.skipped], list[str]()
        for mapped in done:
            for piece, sightings in mapped.pieces:
                try:
                    inferred.add(sightings, piece.records)
                    kept = None
                except MisfitError:
                    kept = self._fitting(piece, inferred, misfits)
                if count := piece.records if kept is None else len(kept):
                    parts[mapped.split].append((piece, kept))
                    counts[mapped.split] += count
        dropped, faults = sum(mapped.dropped for mapped in done), [*given.faults, *failed, *misfits]
        if not counts:
            why = f"It returned None or an empty list for {plural(dropped, 'record')}.\n" * bool(
                dropped
            )
            raise AllSkippedError(f"map gave no records. {why}{some(faults, 5, chr(10))}".strip())
        notes, warnings = _reviewed(given, done)
        for split in dict.fromkeys(m.split for m in done if m.split not in counts):
            warnings.append(f"map gave no records for {split!r}.")
        if unmoved := sum(mapped.unmoved for mapped in done):
            warnings.append(
                f"In {plural(unmoved, 'record')}, map changed the size of the image and returned "
                "its boxes unchanged, so they may miss their objects. Scale or shift the boxes in "
                "the function too, or use --resize, --shorter-side or --crop, which move them."
            )
        account = account_of_rows(
            self.inputs.source, len(self.inputs), len(self.inputs) - len(failed)
        )
        schema = inferred.schema()
        traits = Traits(
            inputs=given.inputs,
            splits=split_ranges(counts),
            infers_types=True,
            longest=inferred.longest(schema),
            slow_to_seek=True,
            is_spooled=True,
            account=account + left_out("record", "for which map gave nothing", dropped),
            faults=faults,
            notes=[
                *given.notes,
                *notes,
                f"Mapped {plural(taken, 'record')} to {counts.total():,}.",
            ],
            warnings=[*given.warnings, *warnings],
        )
        return Results(
            schema, self.folder, [part for each in parts.values() for part in each], traits
        )

    def _fitting(self, piece: Piece, inferred: ResultSchema, misfits: list[str]) -> Ints:
        """Go through a piece record by record, and return those that fit the ones before them."""
        inputs, groups = piece.read(self.folder)
        records: list[list[Sighting]] = [[] for _ in inputs]
        for group in groups:
            for at, row in enumerate(group.rows):
                records[row].append(group.sighting(slice(at, at + 1)))
        kept = []
        for row, sightings in enumerate(records):
            try:
                inferred.add(sightings, 1)
                kept.append(row)
            except MisfitError as error:
                told = f"Record {inputs[row]} of the source: in the result of map, {error}."
                if not self._skips:
                    raise InputError(f"{told}\n{REMEDY}") from None
                misfits.append(told)
        return np.array(kept, np.int64)


def _reviewed(traits: Traits, done: Sequence[Mapped]) -> tuple[list[str], list[str]]:
    """Return what the source has to say about the records that were read from it."""
    observed = defaultdict[str, dict[str, list[int]]](dict)
    for mapped in done:
        for name, values in mapped.observed.items():
            observed[mapped.split].setdefault(name, []).extend(values)
    if not (traits.review and observed):
        return [], []
    return traits.review(
        {split: {n: np.array(v) for n, v in each.items()} for split, each in observed.items()}
    )
