"""The records that are mapped or packed: divided into splits, and cut into chunks."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.errors import OptionError
from recordkit.format.layout import choose_layout
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.schema import notes_of, with_notes
from recordkit.sources.source import Source
from recordkit.storage.paths import Location
from recordkit.storage.tables import CHUNK_BYTES
from recordkit.text import plural
from recordkit.write.append import fitted, inherited
from recordkit.write.call import ConvertCall
from recordkit.write.divide import Divider, Division, source_rows
from recordkit.write.options import Options
from recordkit.write.packing.packed_fields import packed_lengths
from recordkit.write.plan import MAPPED, record_size, unchanged_fields
from recordkit.write.update import unseen_rows

_WINDOW = 1 << 16  # Rows that are listed at a time.
_MOST_ROWS = 1024  # In a chunk.


@dataclass(frozen=True)
class Inputs:
    source: Source
    options: Options
    division: Division
    record_bytes: int

    def __len__(self) -> int:
        return sum(map(len, self.division.pools))

    def chunks(self, step: int | None = None) -> Iterator[tuple[str, Ints]]:
        """Yield rows of one split at a time, in the source's order. No worker count decides them.

        By default there are enough to keep many cores busy, unless starting each would cost more than it.
        """
        share = max(len(self) // 128, min(len(self) // 16, 32))
        step = step or max(1, min(share, _MOST_ROWS, CHUNK_BYTES // self.record_bytes))
        for pool in self.division.pools:
            start = 0
            for split, size in pool.sizes.items():
                places, start = range(start, start + size), start + size
                is_member = np.zeros(len(pool), bool)
                for at in range(0, size, _WINDOW):
                    is_member[pool.members(places[at : at + _WINDOW])[:]] = True
                for at in range(0, len(pool), _WINDOW):
                    rows = source_rows(
                        pool.ranges, np.flatnonzero(is_member[at : at + _WINDOW]) + at
                    )
                    yield from ((split, rows[n : n + step]) for n in range(0, len(rows), step))


def divided(
    source: Source,
    options: Options,
    runner: Runner,
    dataset: Dataset | None,
    rows: Ints | None,
    work: Location | None = None,
) -> Inputs:
    """Decide the split of each input, or in an append of each of `rows`."""
    if dataset:
        source = _beside(source, dataset, options, rows)
        options = inherited(options, dataset, source)
    record_bytes = record_size(source, options)
    with shared_with_workers(runner, work, source) if work else nullcontext():
        division = Divider(source, options, runner, record_bytes, dataset).divide()
    return Inputs(source, options, division, record_bytes)


def _looked_up(options: Options, dataset: Dataset) -> dict[str, str]:
    """Return the input's fields whose old values an append needs, each with its option."""
    manifest = contents_of(dataset).manifest
    group = options.group_by or manifest.group_by
    rule, _, name = str(manifest.options.get("split_by")).partition(":")
    found = {group: f"--group-by {group}"} if group else {}
    return found | ({name: f"--split-by time:{name}"} if rule == "time" else {})


def _is_kept(dataset: Dataset, name: str) -> bool:
    return name in unchanged_fields(contents_of(dataset).manifest)


def _beside(source: Source, dataset: Dataset, options: Options, rows: Ints | None) -> Source:
    """Return the source with the dataset's names for splits, and its numbers for groups."""
    fields = dict(source.schema)
    for name, option in _looked_up(options, dataset).items():
        if packed_lengths(dataset.schema):
            raise OptionError(
                f"With {option}, an append must look up the old records' {name!r}, and --pack left "
                f"that out of {dataset.path}. Convert everything anew. With --split-by hash:FIELD, "
                "later appends look nothing up."
            )
        if not _is_kept(dataset, name):
            raise OptionError(
                f"With {option}, an append must look up the old records' {name!r}, and map did not "
                f"pass that on to {dataset.path} unchanged. Convert everything anew, with a function "
                "that keeps it, or with --split-by hash:FIELD, which looks nothing up."
            )
        fields[name] = dataset.schema[name]
    layout = choose_layout(with_notes(fields, notes_of(source.schema)), {})
    return fitted(source, dataset, options, rows, layout)


def new_rows(
    call: ConvertCall, source: Source, dataset: Dataset | None
) -> tuple[Ints | None, list[str]]:
    """Return the rows that an update takes, with warnings. A mapped dataset knows only names."""
    if dataset is None:
        return None, []
    if call.map is None:
        if any(MAPPED in options for options in contents_of(dataset).manifest.options_by_version):
            raise OptionError(
                f"{dataset.path} was made with --map, and a stored function is never run. Give "
                "--map again. If the new records need none, give a function that returns its record."
            )
        if not packed_lengths(dataset.schema):
            return call.new_rows(source, dataset)
    knows_files = source._traits.names_files and _is_kept(dataset, "name")
    if call.update and not knows_files:
        step = "--pack" if packed_lengths(dataset.schema) else "map"
        raise OptionError(
            f"--update knows the files of {dataset.path} by the field `name`, and {step} did not pass "
            "that on unchanged. Give just the new files, with --append."
        )
    if not knows_files:
        return None, []
    rows = unseen_rows(_beside(source, dataset, call.options, None), dataset)
    if call.update or len(rows) == len(source):
        return rows if call.update else None, []
    again = plural(len(source) - len(rows), "file")
    return None, [f"The dataset has the names of {again} already. --update adds only new ones."]
