"""Pack the examples of each split, and say what became of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recordkit.account import left_out
from recordkit.columns import Ints
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.sources.traits import Traits, split_ranges
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location
from recordkit.text import plural, some
from recordkit.write.mapping.inputs import Inputs
from recordkit.write.packing.packed_fields import Lengths, packed_schema
from recordkit.write.packing.packed_records import Packed
from recordkit.write.packing.window_task import Packing, Window, WindowTask
from recordkit.write.stage import AllSkippedError, account_of_rows

_WINDOW_BYTES, _FEWEST_ROWS = 64_000_000, 4096


@dataclass(frozen=True)
class Packer:
    """Packing is quick and gives the same records each time, so a resumed run does it again."""

    inputs: Inputs
    lengths: Lengths
    is_mapped: bool
    folder: Location

    def packed(self, runner: Runner) -> tuple[Packed, float]:
        """Return the records, and the share of them that is padding."""
        work = self._work()
        tasks = (WindowTask(work, *window) for window in self._windows())
        with shared_with_workers(runner, self.folder, work):
            return self._source(work, runner.run("packing", tasks, len(self.inputs), waits=False))

    def trial(self) -> tuple[Packed, float]:
        """Pack the first examples of each split, in this process."""
        work, first = self._work(), dict[str, WindowTask]()
        for split, rows in self._windows():
            first.setdefault(split, WindowTask(work, split, rows[:_FEWEST_ROWS]))
        return self._source(work, [task(lambda _: None) for task in first.values()])

    def _windows(self) -> Iterator[tuple[str, Ints]]:
        return self.inputs.chunks(max(_FEWEST_ROWS, _WINDOW_BYTES // self.inputs.record_bytes))

    def _work(self) -> Packing:
        inputs, skip = self.inputs, self.inputs.options.on_error == "skip"
        schema = packed_schema(inputs.source.schema, self.lengths)
        self.folder.mkdir(parents=True, exist_ok=True)
        rows_of = "the results of map" if self.is_mapped else "the source"
        return Packing(inputs.source, schema, inputs.record_bytes, skip, self.folder, rows_of)

    def _source(self, work: Packing, done: Sequence[Window]) -> tuple[Packed, float]:
        given, size = work.source._traits, max(self.lengths.values())
        splits = [*dict.fromkeys(window.split for window in done)]
        files = [
            (w.split, f) for w in sorted(done, key=lambda w: splits.index(w.split)) for f in w.files
        ]
        counts = Counter[str]()
        for split, file in files:
            counts[split] += file.records
        failed, empty = [told for w in done for told in w.skipped], sum(w.empty for w in done)
        if not counts:
            why = f"{some([*self.lengths])} is empty in {plural(empty, 'example')}.\n" * bool(empty)
            raise AllSkippedError(
                f"There is nothing to pack. {why}{some(failed, 5, chr(10))}".strip()
            )
        padding = 1 - sum(w.values for w in done) / (counts.total() * size)
        notes = [
            f"Packed {plural(sum(w.examples for w in done), 'example')} into "
            f"{plural(counts.total(), 'record')} of {size:,}, with {padding:.1%} padding."
        ]
        if too_long := sum(w.too_long for w in done):
            notes.append(
                f"Continued {plural(too_long, 'example')} of over {size:,} in further records."
            )
        count = len(self.inputs)
        account = (
            given.account
            if self.is_mapped
            else account_of_rows(work.source, count, count - len(failed))
        )
        others = [name for name in work.source.schema if name not in self.lengths]
        traits = Traits(
            inputs=given.inputs,
            splits=split_ranges(counts),
            infers_types=given.infers_types,
            slow_to_seek=medium_of(self.folder).has_latency,
            is_spooled=True,
            account=account
            + left_out("example", "with nothing to pack", empty)
            + left_out("field", "by --pack", others),
            faults=[*given.faults, *failed],
            notes=[*given.notes, *notes],
            warnings=[
                *given.warnings,
                *(
                    f"{s!r} has nothing to pack, so there is no such split."
                    for s in splits
                    if s not in counts
                ),
            ],
        )
        return Packed(work.schema, self.folder, [file for _, file in files], traits), padding
