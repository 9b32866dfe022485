"""The README's chart: each row that has a goal, as a ratio to its peer."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Row


def draw(rows: Sequence[Row], path: Path) -> None:
    shown = [row for row in rows if row.target]
    labels, work = [], ""
    for row in shown:
        work = work if row.work.startswith("the same") else row.work
        labels.append(f"{row.work.replace('the same', work)}  |  {row.peer}".replace("`", ""))
    ratios = [row.ratio for row in shown]
    figure = Figure((11, 0.9 + 0.24 * len(shown)), 100, layout="constrained")
    axes = figure.subplots()
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    bars = axes.barh(range(len(shown)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(
        bars, [f"{ratio:.{2 if ratio < 2 else 1}f}x" for ratio in ratios], padding=3, size=8
    )
    axes.set_yticks(range(len(shown)), labels, size=8)
    axes.set(xscale="log", xlim=(0.2, 3 * max(ratios)), ylim=(len(shown) - 0.4, -0.6))
    axes.set_xlabel("recordkit's rate, as a multiple of the peer's")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path)
