"""The README's table and chart, from the page's rows: python -m benchmarks.headline docs/benchmarks.md"""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.harness import heading, line
from benchmarks.page import replace_part

_ROW = re.compile(r"(?m)^\| (.*?) \| (.*?) \|.*\| (\*\*([\d.]+)x\*\*.*) \|$")
_WRITING, _TENSORFLOW, _OTHERS = "Writing", "Reading in TensorFlow", "Reading in PyTorch and NumPy"
_TUNED, _BEST = "tuned tf.data", "tf.data at its best"
_MNIST, _BITMAPS = "MNIST as uint8, batch 64, indexed engine", "bitmaps as float32, indexed engine"


class Headline(NamedTuple):
    """A row of the page, by its first two cells. With a `panel`, it is also a bar of the chart."""

    work: str
    peer: str
    panel: str = ""
    bar: str = ""


HEADLINES = [
    Headline("write MNIST from arrays", "an `Example` loop", _WRITING, "MNIST"),
    Headline("write 6.4 GB of bitmaps", "`cp` and `sync`", _WRITING, "6.4 GB of bitmaps"),
    Headline(_MNIST, _TUNED, _TENSORFLOW, "MNIST, as in the README"),
    Headline(
        f"{_BITMAPS}, default malloc on both sides", _BEST, _TENSORFLOW, "Bitmaps, default malloc"
    ),
    Headline(
        f"{_BITMAPS}, tuned malloc on both sides", _BEST, _TENSORFLOW, "Bitmaps, tuned malloc"
    ),
    Headline("bitmaps as float32, graph engine, tuned malloc on both sides", _BEST),
    Headline("compressed shapes as float32, indexed engine", f"{_BEST}, on gzip shards"),
    Headline('19 GB of small records from a cold disk, `shuffle="stream"`', _TUNED),
    Headline(
        "MNIST in PyTorch, batch 256",
        "a DataLoader with `TensorDataset`",
        _OTHERS,
        "MNIST in PyTorch",
    ),
    Headline("MNIST in NumPy, batch 256", "LitData", _OTHERS, "MNIST in NumPy"),
    Headline(
        "photos as published, cropped to 224",
        "tf.data with `decode_and_crop_jpeg`",
        _OTHERS,
        "Random crops of photos in NumPy",
    ),
]


def draw(ratios: dict[Headline, float], path: Path) -> None:
    panels: dict[str, dict[str, float]] = {}
    for each, ratio in ratios.items():
        label = f"{each.bar}\nbeside {each.peer}".replace("`", "")
        panels.setdefault(each.panel, {})[label] = ratio
    figure = Figure((8.5, 0.7 + 0.35 * len(panels) + 0.5 * len(ratios)), 100, layout="constrained")
    heights = [len(bars) for bars in panels.values()]
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, bars) in zip(column, panels.items(), strict=True):
        colours = ["C0" if ratio >= 1 else "C1" for ratio in bars.values()]
        drawn = axes.barh([*bars], [ratio - 1 for ratio in bars.values()], 0.6, 1, color=colours)
        axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in bars.values()], padding=4)
        axes.set(xscale="log", ylim=(len(bars) - 0.5, -0.5))
        axes.set_title(title, loc="left", weight="bold", size=11)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(which="both", length=0)
    column[-1].set_xticks(
        [1, 2, 5, 10, 20, 50, 100], ["1x", "2x", "5x", "10x", "20x", "50x", "100x"]
    )
    column[-1].set_xlim(0.6 * min(1, *ratios.values()), 1.8 * max(ratios.values()))
    column[-1].set_xlabel("recordkit's rate, as a multiple of the peer's (log scale)")
    column[-1].minorticks_off()
    figure.savefig(path)


def write(page: Path) -> list[Headline]:
    """Write the chart beside the page, and the table in the README above it. Return what is missing."""
    rows = {(work, peer): rest for work, peer, *rest in _ROW.findall(page.read_text())}
    found = {each: rows[each[:2]] for each in HEADLINES if each[:2] in rows}
    lines = [line(each.work, each.peer, cell) for each, (cell, _) in found.items()]
    top = heading("Work", "Beside", "Times as fast (range)", words=2)
    replace_part(page.resolve().parents[1] / "README.md", "headline", "\n".join([top, *lines]))
    if ratios := {each: float(ratio) for each, (_, ratio) in found.items() if each.panel}:
        draw(ratios, page.with_name("speed.png"))
    return [each for each in HEADLINES if each not in found]


if __name__ == "__main__":
    missing = [f"{each.work} | {each.peer}" for each in write(Path(sys.argv[1]))]
    sys.exit("\n".join(["The page lacks these rows:", *missing]) if missing else 0)
