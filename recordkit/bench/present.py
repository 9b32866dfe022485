"""The results of `bench` as tables and a chart."""

import io
from collections.abc import Sequence

from recordkit.bench.compare import Result, Results
from recordkit.bench.pipelines import EVALUATION, LOADER, TRAINING, TUNED
from recordkit.text import format_size, plural, printable, table

_COLUMNS = "records/s", "spread", "ratio", "MB/s", "first", "p99", "memory", "slowest stage"


def by_size(results: Results) -> dict[int, Results]:
    sizes = dict.fromkeys(r.batch_size for r in results)
    return {size: [r for r in results if r.batch_size == size] for size in sizes}


def label(result: Result, among: Sequence[Result]) -> str:
    """Name a row by what tells it from the others."""
    parts = {
        "pipeline": result.pipeline,
        "dataset": printable(result.dataset),
        "fields": printable(f"fields {','.join(result.fields or ())}"),
        "threads": plural(result.threads or 0, "thread"),
        "batch_size": f"batch {result.batch_size:,}",
    }
    telling = [text for key, text in parts.items() if len({getattr(r, key) for r in among}) > 1]
    return ", ".join(telling) or result.pipeline


def _ratio(result: Result, group: Results) -> str:
    """To tuned tf.data, for the rows that do its work; or among Loaders alone, to the first."""
    base = next((r for r in group if r.pipeline == TUNED), None)
    if len(group) > 1 and all(r.pipeline == LOADER for r in group):
        base = group[0]
    if not base or result.pipeline in (TRAINING, EVALUATION):
        return ""
    return f"{result.records_per_second / base.records_per_second:.2f}x"


def _stage(result: Result) -> str:
    if not (result.stages and result.slowest_stage and (total := sum(result.stages.values()))):
        return ""
    return f"{result.slowest_stage} {result.stages[result.slowest_stage] / total:.0%}"


def result_tables(results: Results) -> str:
    tables = []
    for size, group in by_size(results).items():
        rows = [
            [
                label(r, group),
                f"{r.records_per_second:,.0f}",
                f"\u00b1{(r.fastest - r.slowest) / 2 / r.records_per_second:.0%}",
                _ratio(r, group),
                f"{r.megabytes_per_second:,.1f}",
                f"{r.first_batch_seconds * 1000:,.0f} ms",
                f"{r.p99_batch_seconds * 1000:,.1f} ms",
                "" if r.peak_memory_bytes is None else format_size(r.peak_memory_bytes),
                _stage(r),
            ]
            for r in group
        ]
        tables.append(table([[f"batches of {size:,}", *_COLUMNS], *rows]))
    return "\n\n".join(tables)


def chart(results: Results, kind: str) -> bytes:
    """Return a bar chart, in a file format that Matplotlib knows."""
    from matplotlib.figure import Figure

    groups = by_size(results)
    figure = Figure((8, 0.6 + 0.8 * len(groups) + 0.26 * len(results)), 120, layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, sharex=True)[:, 0]
    for axes, (size, group) in zip(panels, groups.items(), strict=True):
        rates = [r.records_per_second for r in group]
        spread = [
            [r.records_per_second - r.slowest, r.fastest - r.records_per_second] for r in group
        ]
        colours = ["C0" if r.pipeline.startswith(("recordkit", "Loader")) else "0.7" for r in group]
        places = range(len(group))
        bars = axes.barh(places, rates, xerr=list(zip(*spread, strict=True)), color=colours)
        axes.set_yticks(places, [label(r, group) for r in group], parse_math=False)
        axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=4)
        axes.set(title=f"Batches of {size:,}", xlabel="records a second")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.margins(x=0.15)
        axes.invert_yaxis()
    stream = io.BytesIO()
    figure.savefig(stream, format=kind)
    return stream.getvalue()
