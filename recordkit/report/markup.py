"""Pieces of HTML. Text is escaped unless it is marked as markup, so that data stays text."""

import base64
import html
from collections.abc import Iterable, Sequence

import numpy as np

from recordkit.columns import Array
from recordkit.text import printable

MOST_CLASSES = 60  # In a table.

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430 }
body { max-width: 1080px; margin: 28px auto; padding: 0 20px }
h1 { font-size: 26px; margin: 0 } h2 { font-size: 19px; margin: 28px 0 8px }
h3 { font-size: 15px; margin: 14px 0 4px }
h1, h3, li, figcaption, .card { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 12px; text-align: right; border-bottom: 1px solid #e3e7ec }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
small, figcaption { color: #5b6675; font-size: 12.5px }
svg { vertical-align: middle } rect { fill: #3572b0 }
.flags { background: #fff4e0; border-left: 4px solid #d9822b; padding: 8px 12px 8px 30px }
.fine { background: #eaf6ec; border-left: 4px solid #3a9150; padding: 8px 12px }
.cards { display: flex; flex-wrap: wrap; gap: 10px }
.card { border: 1px solid #e3e7ec; border-radius: 6px; padding: 8px 10px }
.field { width: 234px } .field h3 { margin-top: 0 } .wide { overflow-x: auto }
.wide th, .wide td { white-space: nowrap }
figure { display: inline-block; margin: 0 4px 0 0; vertical-align: top }
figure img { image-rendering: pixelated; display: block; outline: 1px solid #e3e7ec }
.swatch { display: inline-block; width: 11px; height: 11px; margin-right: 6px }
img { max-width: 100% }
"""


class Markup(str):
    """HTML that is safe as it is."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """Return an element. A child is markup, text, or an iterable of those."""
    given = "".join(
        f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    rest = "" if name in ("img", "meta") else f"{_inner(children)}</{name}>"
    return Markup(f"<{name}{given}>{rest}")


def _inner(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_inner, child))
    return html.escape(printable(str(child)))


def table(head: Sequence[object], rows: Iterable[Iterable[object]]) -> Markup:
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag(
        "div", tag("table", tag("tr", (tag("th", cell) for cell in head)), body), class_="wide"
    )


def picture(png: bytes, description: str, **attributes: object) -> Markup:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return tag("img", src=source, alt=description, **attributes)


def bars(heights: Array, width: int, height: int) -> Markup:
    """Return a bar chart. A count above zero always shows."""
    step = min(width / len(heights), 40)
    sizes = np.where(heights > 0, np.maximum(1, heights / max(1, heights.max()) * height), 0)
    shapes = (
        tag(
            "rect",
            x=f"{i * step:.1f}",
            y=f"{height - size:.1f}",
            width=f"{step * 0.85:.1f}",
            height=f"{size:.1f}",
        )
        for i, size in enumerate(sizes)
    )
    return tag("svg", shapes, width=f"{step * len(heights):.0f}", height=height, role="img")


def meter(share: float) -> Markup:
    return tag("svg", tag("rect", width=f"{80 * share:.1f}", height=10), width=80, height=10)
