"""What the results of `bench` suggest. Figures that disagree suggest nothing."""

import os
from collections.abc import Iterator, Sequence

from recordkit.bench.compare import Result, Results
from recordkit.bench.pipelines import (
    GENERATOR,
    GRAPH,
    INDEXED,
    LIMIT,
    LOADER,
    SINGLY,
    TUNED,
    Work,
    recipes,
)
from recordkit.bench.present import label
from recordkit.dataset.split import Split, view_of
from recordkit.images import tiles
from recordkit.images.jpeg_markers import Frame
from recordkit.kinds import kinds_of
from recordkit.profiling.remedies import are_untiled_photos, first_image_files
from recordkit.text import printable

NEXT = "To learn whether a real training step waits for its input, use rk.profile(batches, step)."

_INTO_TENSORFLOW = INDEXED, GRAPH, TUNED, SINGLY, GENERATOR
_NEAR = 0.6, 1.25  # As shares of the limit.
_MOST_BY_RECYCLING = 5  # The indexed engine reuses memory, and so can truly beat the limit.


def advice(works: Sequence[Work], results: Results, cold: bool) -> Iterator[str]:
    """Yield what the figures suggest, and then what is known of the datasets."""
    if any(r.pipeline in _INTO_TENSORFLOW for r in results):
        yield from _about_tensorflow(results)
    else:
        yield from _about_loaders([r for r in results if r.pipeline == LOADER])
    for unpacking in dict.fromkeys(r.unpacking for r in results if r.unpacking):
        yield f"Tuned tf.data unpacked bits with {unpacking}, the fastest in a short trial."
    for name, steps in recipes(works[0].schema).items():
        if any(r.pipeline == name for r in results):
            yield f"The {name.partition(', ')[2]} is {', '.join(type(s).__name__ for s in steps)}."
    notes: dict[str, dict[str, None]] = {}
    for work in {(work.dataset, work.fields): work for work in works}.values():
        for note in _about_data(work, cold):
            notes.setdefault(note, {})[printable(work.dataset)] = None
    everyone = len({work.dataset for work in works})
    for note, datasets in notes.items():
        yield note if len(datasets) == everyone else f"{', '.join(datasets)}: {note}"


def _too_noisy(why: str) -> str:
    return f"The machine is too noisy to tell: {why}. Close other programs, or raise --seconds."


def _disagreeing(rows: Results, among: Results) -> str:
    return _too_noisy(f"the rounds disagree for {'; '.join(label(r, among) for r in rows)}")


def _ranked(rows: Results) -> Results:
    return sorted(rows, key=lambda r: -r.records_per_second)


def _level(best: Result, rows: Results) -> Results:
    """Return the rows that were as fast as the best in some round, and the best itself."""
    return [r for r in rows if r.fastest >= best.slowest]


def _ceiling(best: Result) -> str:
    return (
        f"A model that can take more than {best.records_per_second:,.0f} records a second will "
        "wait for this input. One that needs the same cores is slowed sooner."
    )


def _about_loaders(rows: Results) -> Iterator[str]:
    best, *others = ranked = _ranked(rows)
    level, unsteady = _level(best, ranked), [r for r in ranked if not r.is_steady]
    if all(r.is_steady for r in level):
        if len(level) > 1:
            yield f"No clear winner: {' and '.join(label(r, rows) for r in level)} are level."
        elif others:
            yield f"The fastest is {label(best, rows)}."
        for other in others:
            if other.is_steady and other not in level:
                gain = best.records_per_second / other.records_per_second
                yield f"{label(best, rows)} is {gain:.2f}x as fast as {label(other, rows)}."
        yield _ceiling(best) if not others else f"With {label(best, rows)}: {_ceiling(best)}"
    if unsteady:
        yield _disagreeing(unsteady, rows)


def _about_tensorflow(results: Results) -> Iterator[str]:
    best, *_ = ranked = _ranked([r for r in results if r.pipeline in _INTO_TENSORFLOW])
    group = {r.pipeline: r for r in results if r.batch_size == best.batch_size}
    level, limit, plain = _level(best, ranked), group.get(LIMIT), group[LOADER]
    for r in ranked:
        most = _MOST_BY_RECYCLING if r.pipeline == INDEXED else _NEAR[1]
        beside = limit and r.batch_size == limit.batch_size
        if limit and beside and r.records_per_second > most * limit.records_per_second:
            yield _too_noisy(f"{r.pipeline} was timed as faster than reading nothing")
            return
    if all(r.is_steady for r in level):
        how = {INDEXED: ' (engine="indexed")', GRAPH: ' (engine="graph")'}.get(best.pipeline, "")
        ties = "".join(f", level with {label(r, ranked)}" for r in level[1:])
        yield (
            f"For TensorFlow, the fastest is {best.pipeline}{how} at batch {best.batch_size:,}"
            f"{ties}. {_ceiling(best)}"
        )
        rate = best.records_per_second
        if limit and limit.is_steady and _NEAR[0] < rate / limit.records_per_second < _NEAR[1]:
            yield "That is near what tf.data can deliver at this batch size, whatever it reads."
        if plain.is_steady and (gain := plain.records_per_second / rate) > 2:
            yield f"Outside TensorFlow, the Loader is {gain:.1f}x faster still."
    if unsteady := [r for r in results if not r.is_steady]:
        yield _disagreeing(unsteady, results)


def _about_data(work: Work, cold: bool) -> Iterator[str]:
    split, stream = work.split, work.shuffle == "stream"
    if work.image_size:
        yield f"Images of mixed size were read at {work.image_size}x{work.image_size}."
    kinds = kinds_of(work.schema).values()
    if view_of(split).store.compressed:
        yield "These shards are compressed. `convert tfrecord` gives plain ones, which read faster."
    if any(kind.stays_packed for kind in kinds):
        yield "Bits were unpacked here. With unpack=False, batches of them are 32 times smaller."
    if any(kind.holds_files for kind in kinds):
        mixed = any(kind.varies_in_size for kind in kinds)
        cure = (
            "a --shorter-side a little over your crop's side makes photos faster to read"
            if mixed
            else "--store pixels does that once"
        )
        is_small = mixed and view_of(split).store.mean_record_bytes < 50_000
        if not is_small:
            yield f"Images were decoded here. Converting with {cure}."
        yield from about_jpeg(split, list(work.schema))
    store, memory = view_of(split).store, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if store.cached:
        yield "Each timing began with an empty cache. Only recordkit's readers run at a URL."
    elif cold and not (stream or store.compressed):
        yield (
            "From a cold disk, an exact shuffle costs a read for each record. If the split fits in "
            "memory, only the first epoch is slow. If not, measure --shuffle stream."
        )
    elif store.mean_record_bytes * len(split) > memory / 2 and not cold:
        yield "The split may not stay in memory. Measure the disk with --cold --shuffle stream."
    elif not cold:
        yield "The files came from the page cache if they fit there. --cold measures the disk."


def about_jpeg(split: Split, fields: Sequence[str] = ()) -> Iterator[str]:
    """Yield what would make crops of its JPEG files faster."""
    files = first_image_files(view_of(split), list(fields or split.schema))
    if not tiles.can_tile() and any(map(Frame.of, files)):
        yield f"A crop of a JPEG decodes faster with {tiles.NO_EXTENSION}."
    if are_untiled_photos(files):
        yield tiles.SUGGESTION
