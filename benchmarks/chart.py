"""The README's chart, from a table of rows: python -m benchmarks.chart docs/benchmarks.md docs/speed.png"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

_ROW = re.compile(r"(?m)^\| (.*?) \| (.*?) \|.*\*\*([\d.]+)x\*\*.*\| *([\d.]*)x? *\|$")


def draw(table: str, path: Path) -> None:
    """Draw each row that has a goal, and a peer other than the machine's limit."""
    labels, ratios, work = [], [], ""
    for name, peer, ratio, goal in _ROW.findall(table):
        work = work if name.startswith("the same") else name
        if goal and "memset" not in peer:
            labels.append(f"{name.replace('the same', work)}  |  {peer}".replace("`", ""))
            ratios.append(float(ratio))
    figure = Figure((11, 0.9 + 0.24 * len(ratios)), 100, layout="constrained")
    axes = figure.subplots()
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    bars = axes.barh(range(len(ratios)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(
        bars, [f"{ratio:.{2 if ratio < 2 else 1}f}x" for ratio in ratios], padding=3, size=8
    )
    axes.set_yticks(range(len(ratios)), labels, size=8)
    axes.set(xscale="log", xlim=(0.2, 3 * max(ratios)), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xlabel("recordkit's rate, as a multiple of the peer's")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text(), Path(sys.argv[2]))
