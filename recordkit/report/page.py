"""The report: one HTML page that needs no network and runs no script."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.dataset.split import Split
from recordkit.errors import InputError
from recordkit.images import png
from recordkit.images.display import shrunk
from recordkit.kinds.previews import previews
from recordkit.report.annotations import class_table
from recordkit.report.markup import MOST_CLASSES, STYLE, Markup, bars, meter, picture, table, tag
from recordkit.report.profile import SplitProfile, annotations, findings, profile
from recordkit.report.values import describe_value
from recordkit.schema import Field, label_classes, role_of
from recordkit.text import format_size, plural

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_BINS = 32


def make_report(dataset: Dataset, run: Path | None) -> tuple[str, list[str]]:
    """Return the page, and the findings that it flags."""
    training = [] if run is None else _training(run)  # First, so that a wrong path fails at once.
    profiles = profile(dataset)
    flags, name = findings(dataset.schema, profiles), dataset.path.name
    fine = "No record stands in two splits, no field is constant or has NaN, and no split lacks a class."
    body = [
        tag("h1", name),
        tag(
            "small",
            f"{plural(sum(map(len, dataset.values())), 'record')}, {plural(len(dataset.schema), 'field')}",
        ),
        tag("ul", (tag("li", flag) for flag in flags), class_="flags")
        if flags
        else tag("p", fine, class_="fine"),
        tag("h2", "Splits"),
        _splits(dataset),
        tag("h2", "Samples"),
        (_samples(split) for split in dataset.values()),
        (
            _balance(key, field, profiles)
            for key, field in dataset.schema.items()
            if label_classes(field)
        ),
        (class_table(dataset.schema, *each) for each in annotations(dataset.schema, profiles)),
        tag("h2", "Fields"),
        tag("div", (_field(key, f, profiles) for key, f in dataset.schema.items()), class_="cards"),
        training,
    ]
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("title", f"{name}: dataset report"),
        tag("style", Markup(STYLE)),
    ]
    return "<!doctype html>" + tag("html", tag("head", head), tag("body", body), lang="en"), flags


def _splits(dataset: Dataset) -> Markup:
    rows = []
    for name, shards in contents_of(dataset).manifest.splits.items():
        sizes = np.array([shard.bytes for shard in shards])
        chart = bars(sizes[:: -(-len(sizes) // 100)], min(200, 12 * len(sizes)), 18)
        totals = map(format_size, (sizes.sum(), sizes.min(), sizes.max()))
        rows.append([name, f"{len(dataset[name]):,}", f"{len(sizes):,}", *totals, chart])
    return table(["split", "records", "shards", "size", "smallest", "largest", "shard sizes"], rows)


def _balance(name: str, field: Field, profiles: dict[str, SplitProfile]) -> list[Markup]:
    classes = field.classes or ()
    counts = np.array([p.fields[name].classes for p in profiles.values()])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:MOST_CLASSES])
    rows = []
    for i in shown:
        cells = zip(counts[:, i], shares[:, i], strict=True)
        meters = ([f"{n:,} ({s:.1%}) ", meter(s / (shares.max() or 1))] for n, s in cells)
        rows.append([classes[i], *meters])
    parts = [tag("h2", f"Classes of {name}"), table(["class", *profiles], rows)]
    if len(shown) < len(classes):
        parts.append(tag("small", f"The {len(shown)} commonest of {len(classes):,}."))
    return parts


def _field(name: str, field: Field, profiles: dict[str, SplitProfile]) -> Markup:
    parts = [p.fields[name] for p in profiles.values()]
    lines: list[object] = [
        tag("small", ", ".join(filter(None, [str(field), role_of(field), parts[0].what])))
    ]
    if samples := [values for part in parts for values in part.sample]:
        values = np.concatenate(samples)
        extremes = [value for part in parts for value in part.extremes]
        low, high = (min(extremes), max(extremes)) if extremes else (values.min(), values.max())
        whole = values.dtype.kind in "iu" and int(high) - int(low) < _BINS
        bins = int(high) - int(low) + 1 if whole else _BINS
        # In halves, so that the widest range of floats does not overflow.
        places = (values.astype(np.float64) / 2 - float(low) / 2) / (
            float(high) / 2 - float(low) / 2 or 1
        )
        counts = np.bincount(np.minimum(places * bins, bins - 1).astype(np.int64), minlength=bins)
        shown = (
            f"{value:,}" if values.dtype.kind in "iu" else f"{value:.6g}" for value in (low, high)
        )
        lines += [bars(counts, 234, 56), tag("small", "from {} to {}".format(*shown))]
    nan, missing = (sum(getattr(part, key) for part in parts) for key in ("nan", "missing"))
    lines.append(
        tag("small", f"NaN: {nan:,}" + (f"; missing: {missing:,}" if field.optional else ""))
    )
    return tag("div", tag("h3", name), (tag("div", line) for line in lines), class_="card field")


def _samples(split: Split) -> list[Markup]:
    schema, drawn = split.schema, len(previews(split.schema, split[0], 1))
    count, side = (7, 104) if drawn == 1 else (2 if drawn else 5, 164)
    if drawn and any(field.role for field in schema.values()):  # Names of classes need room.
        count, side = (6, 320) if drawn == 1 else (4, 248)
    numbers = np.linspace(0, len(split) - 1, min(len(split), count)).astype(int).tolist()
    records = dict(zip(numbers, split.__getitems__(numbers), strict=True))
    if not drawn:
        rows = (
            [n, *(describe_value(schema[key], r[key]) for key in schema)]
            for n, r in records.items()
        )
        return [tag("h3", split.name), table(["record", *schema], rows)]
    cards = []
    for number, record in records.items():
        figures = []
        for caption, pixels in previews(schema, record, side):
            # Shrinking would blur single changed pixels away, so show the corner of a difference.
            is_pair = "cover" in schema and max(pixels.shape) > 2 * side
            small = pixels[:side, :side] if is_pair else shrunk(pixels, 2 * side)
            width = round(side * small.shape[1] / max(small.shape[:2]))
            image = picture(png.encode(np.ascontiguousarray(small)), caption, width=max(1, width))
            figures.append(tag("figure", image, tag("figcaption", caption + " (corner)" * is_pair)))
        scalars = (key for key, field in schema.items() if not field.shape)
        text = [
            f"record {number:,}",
            *(f"{k}: {describe_value(schema[k], record[k])}" for k in scalars),
        ]
        lines = (tag("div", tag("small", line)) for line in text[:6])
        cards.append(
            tag("div", figures, lines, class_="card", style=f"max-width: {drawn * (side + 4)}px")
        )
    return [tag("h3", split.name), tag("div", cards, class_="cards")]


def _training(run: Path) -> list[Markup]:
    try:
        summary = json.loads((run / "summary.json").read_bytes())
        parts = [
            tag("h2", f"Training: {run.name}"),
            tag(
                "p",
                f"{Path(summary['model']).name} stopped at step {summary['steps']:,}: "
                f"{summary['stopped']}.",
            ),
            picture((run / "curves.png").read_bytes(), "Learning curves"),
        ]
        for scores in summary["scores"].values():
            parts += _scores(summary["metric"], scores)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{run} is not a finished run. Give a folder that `recordkit train` wrote."
        ) from None
    return parts


def _scores(metric: str, scores: dict[str, Any]) -> list[Markup]:
    title = (
        f"{scores['split']}: {metric} {scores[metric]:.4f}, constant guess {scores['baseline']:.4f}"
    )
    if not 0 < len(scores.get("classes", ())) <= MOST_CLASSES:
        return [tag("h3", title)]
    rows = []
    for i, (name, row) in enumerate(zip(scores["classes"], scores["confusion"], strict=True)):
        cells = [
            tag("b" if i == j else "span" if n else "small", f"{n:,}") for j, n in enumerate(row)
        ]
        rows.append([name, *cells])
    return [tag("h3", title), table(["true \\ predicted", *scores["classes"]], rows)]
