"""The results of `bench` as a table, a chart and advice."""

import io
import math
import os
from collections.abc import Iterator

import numpy as np

from recordkit.bench.compare import Results
from recordkit.bench.pipelines import GRAPH, INDEXED, LIMIT, LOADER, PIPELINES, TUNED, recipes
from recordkit.dataset.split import Split, view_of
from recordkit.images import tiles
from recordkit.images.jpeg_markers import Frame
from recordkit.kinds import kinds_of
from recordkit.text import format_size, table

_COLUMNS = "records/s", "spread", "ratio", "MB/s", "first", "p99", "memory"
_SAMPLE = 16  # The first records, which at a URL are in one shard.


def result_tables(results: Results) -> str:
    tables = []
    for size, group in results.items():
        peer = group.get(TUNED)
        rows = [
            [
                name,
                f"{r.records_per_second:,.0f}",
                f"\u00b1{(r.fastest - r.slowest) / 2 / r.records_per_second:.0%}",
                f"{r.records_per_second / peer.records_per_second:.2f}x"
                if peer and name in PIPELINES
                else "",
                f"{r.megabytes_per_second:,.1f}",
                f"{r.first_batch_seconds * 1000:,.0f} ms",
                f"{r.p99_batch_seconds * 1000:,.1f} ms",
                "" if r.peak_memory_bytes is None else format_size(r.peak_memory_bytes),
            ]
            for name, r in group.items()
        ]
        tables.append(table([[f"batches of {size:,}", *_COLUMNS], *rows]))
    return "\n\n".join(tables)


def advice(split: Split, results: Results, cold: bool, stream: bool) -> Iterator[str]:
    """Yield what the figures suggest."""
    size, group = max(results.items(), key=lambda item: item[1][INDEXED].records_per_second)
    rates = {name: result.records_per_second for name, result in group.items()}
    best = max(
        (name for name in rates if name in PIPELINES.keys() - {LOADER, LIMIT}),
        key=rates.__getitem__,
    )
    how = {INDEXED: ' (engine="indexed")', GRAPH: ' (engine="graph")'}.get(best, "")
    yield (
        f"For TensorFlow, the fastest is {best}{how} at batch {size:,}. Input holds training back "
        f"only if the model can take more than {rates[best]:,.0f} records a second."
    )
    if rates[best] > rates.get(LIMIT, math.inf) * 0.6:
        yield "That is near what tf.data can deliver at this batch size, whatever it reads."
    if rates[LOADER] > 2 * rates[best]:
        yield f"Outside TensorFlow, the Loader is {rates[LOADER] / rates[best]:.1f}x faster still."
    kinds = kinds_of(split.schema).values()
    if view_of(split).store.compressed:
        yield "These shards are compressed. `convert tfrecord` gives plain ones, which read faster."
    if any(kind.stays_packed for kind in kinds):
        yield "Bits were unpacked here. With unpack=False, batches of them are 32 times smaller."
    if TUNED in group and (unpacking := group[TUNED].unpacking):
        yield f"Tuned tf.data unpacked them with {unpacking}, which was its fastest way."
    if any(kind.holds_files for kind in kinds):
        mixed = any(kind.varies_in_size for kind in kinds)
        cure = (
            "--shorter-side 256 makes photos faster to read"
            if mixed
            else "--store pixels does that once"
        )
        is_small = mixed and view_of(split).store.mean_record_bytes < 50_000
        yield "Images were decoded here." + f" Converting with {cure}." * (not is_small)
        yield from about_jpeg(split)
    for name, steps in recipes(split.schema).items():
        yield f"The {name.partition(', ')[2]} is {', '.join(type(step).__name__ for step in steps)}."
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
    if any(r.fastest > 1.5 * r.slowest for r in group.values()):
        yield "The spread is wide. Close other programs, or raise --seconds."


def about_jpeg(split: Split) -> Iterator[str]:
    """Yield what would make crops of its JPEG files faster."""
    names = [name for name, kind in kinds_of(split.schema).items() if kind.holds_files]
    columns = view_of(split).columns(np.arange(min(len(split), _SAMPLE)), names)
    files = [file for name in names for file in columns[name] if file]
    frames = {n: frame for n, file in enumerate(files) if (frame := Frame.of(file))}
    if frames and not tiles.can_tile():
        yield f"A crop of a JPEG decodes faster with {tiles.NO_EXTENSION}."
    untiled = sum(
        tiles.is_worth_tiling((frame.height, frame.width)) and not tiles.is_tiled(files[n])
        for n, frame in frames.items()
    )
    if 2 * untiled > len(files):
        yield tiles.SUGGESTION


def chart(results: Results, kind: str) -> bytes:
    """Return a bar chart, in a file format that Matplotlib knows."""
    from matplotlib.figure import Figure

    figure = Figure((8, 0.6 + 2.6 * len(results)), 120, layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, sharex=True)[:, 0]
    for axes, (size, group) in zip(panels, results.items(), strict=True):
        rates = [r.records_per_second for r in group.values()]
        spread = [
            [r.records_per_second - r.slowest, r.fastest - r.records_per_second]
            for r in group.values()
        ]
        colours = ["C0" if name.startswith(("recordkit", "Loader")) else "0.7" for name in group]
        bars = axes.barh(list(group), rates, xerr=list(zip(*spread, strict=True)), color=colours)
        axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=4)
        axes.set(title=f"Batches of {size:,}", xlabel="records a second")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.margins(x=0.15)
        axes.invert_yaxis()
    stream = io.BytesIO()
    figure.savefig(stream, format=kind)
    return stream.getvalue()
