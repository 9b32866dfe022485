"""One pass over a dataset for the figures in its report."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from recordkit.columns import Array, Batch, Ragged, presence
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split import BLOCK_BYTES, Split, view_of
from recordkit.errors import BadRecordError
from recordkit.format import framing, spans
from recordkit.format.encode import encode
from recordkit.format.layout import Layout
from recordkit.kinds import kind_of
from recordkit.parallel.runner import Runner
from recordkit.report.annotations import Counts, counted, missing_classes
from recordkit.schema import Field, Schema, label_classes, uncompressed
from recordkit.text import plural, some

_SAMPLE_VALUES = 200_000
_SAMPLE_IMAGES = 32


@dataclass
class Figures:
    """Of one field in one split. All are exact, but `sample` is an even sample of the values."""

    what: str = "values"
    nan: int = 0
    infinite: int = 0
    missing: int = 0
    extremes: list[Any] = field(default_factory=list)  # Of each block.
    sample: list[Array] = field(default_factory=list)
    classes: Array | None = None
    annotated: Counts = field(default_factory=Counts)  # Of boxes or a mask.
    first: bytes | None = None
    constant: bool = True


@dataclass(frozen=True)
class SplitProfile:
    fields: dict[str, Figures]
    hashes: Array  # One for each record.


def profile(dataset: Dataset) -> dict[str, SplitProfile]:
    tasks = [_Pass(split) for split in dataset.values()]
    profiles = Runner(None, None, None).run("reading", tasks, sum(map(len, tasks)))
    return dict(zip(dataset, profiles, strict=True))


def _identifying(schema: Schema) -> list[str]:
    """Return the fields that make two records the same: a copy of an image has another name."""
    images = [name for name, each in schema.items() if kind_of(each).is_image and not each.role]
    return images[:1] if images and "name" in schema else list(schema)


@dataclass(frozen=True)
class _Pass:
    split: Split

    def __len__(self) -> int:
        return len(self.split)

    def __call__(self, tick: Callable[[int], None]) -> SplitProfile:
        schema, shards, count = self.split.schema, view_of(self.split).store, len(self.split)
        figures, hashes = {name: Figures() for name in schema}, []
        # Encoding anew gives one spelling, whatever order a writer put the features in.
        canonical = Layout(
            uncompressed({name: schema[name] for name in _identifying(schema)}), False
        )
        step = max(1, BLOCK_BYTES // shards.mean_read_bytes)
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            batch = shards.columns(rows, list(schema))
            hashes.append(_hashes(encode(canonical, batch)))
            for name, each in schema.items():
                _add(figures[name], name, each, batch, -(-_SAMPLE_VALUES * len(rows) // count))
                if each.role:
                    figures[name].annotated.update(self._counted(name, batch, start))
            tick(len(rows))
        for name in (name for name, each in schema.items() if kind_of(each).holds_files):
            images = (record[name] for record in self.split[:: -(-count // _SAMPLE_IMAGES)])
            most = _SAMPLE_VALUES // _SAMPLE_IMAGES
            figures[name].sample = [
                _thinned(image.reshape(-1), most) for image in images if image is not None
            ]
            figures[name].what, figures[name].extremes = "pixels of a sample of the images", []
        return SplitProfile(figures, np.concatenate(hashes))

    def _counted(self, name: str, batch: Batch, start: int) -> Counts:
        try:
            return counted(self.split.schema, name, batch)
        except BadRecordError as error:
            raise view_of(self.split).store.damage(start + error.index, error.reason) from None


def annotations(
    schema: Schema, profiles: dict[str, SplitProfile]
) -> Iterator[tuple[str, dict[str, Counts]]]:
    """Yield each field of boxes and each mask, with its counts in each split."""
    for name in (name for name, each in schema.items() if each.role):
        yield name, {split: found.fields[name].annotated for split, found in profiles.items()}


def _hashes(frames: Ragged) -> Array:
    """Return 64 bits for each frame, from two CRCs of different polynomials."""
    first = framing.numbers_at(frames.values, "<u4")[frames.offsets[1:] - framing.FOOTER]
    second = np.fromiter(map(zlib.crc32, spans.to_objects(frames)), np.uint64, len(frames))
    hashes: Array = second << 32 | first
    return hashes


def _thinned(values: Array, most: int) -> Array:
    if len(values) <= most:
        return values.copy()
    # At random, since a stride could keep meeting the same element of an array.
    return values[np.random.default_rng(0).integers(len(values), size=most)]


def _add(figures: Figures, name: str, field: Field, batch: Batch, most: int) -> None:
    column = batch[name]
    if figures.constant:
        frames = encode(Layout(uncompressed({name: field}), False), batch)
        figures.first = figures.first or frames[0].tobytes()
        figures.constant = frames.values.tobytes() == figures.first * len(frames)
    if field.optional:
        figures.missing += int((~batch[presence(name)]).sum())
        column = column[np.flatnonzero(batch[presence(name)])]
    values = column.values if isinstance(column, Ragged) else column
    figures.what, values = kind_of(field).measured(values)
    values = values.reshape(-1)
    if classes := label_classes(field):
        counts = np.bincount(values.astype(np.int64), minlength=len(classes))
        figures.classes = counts if figures.classes is None else figures.classes + counts
    if values.dtype.kind == "f":
        figures.nan += int(np.isnan(values).sum())
        figures.infinite += int(np.isinf(values).sum())
        values = values[np.isfinite(values)]
    if len(values):
        figures.extremes += values.min(), values.max()
        figures.sample.append(_thinned(values, most))


def findings(schema: Schema, profiles: dict[str, SplitProfile]) -> list[str]:
    """Return what would spoil training."""
    found, key = [], _identifying(schema)
    for (a, first), (b, second) in combinations(profiles.items(), 2):
        if len(shared := np.flatnonzero(np.isin(second.hashes, first.hashes))):
            twin = int((first.hashes == second.hashes[shared[0]]).argmax())
            what = "also in" if key == list(schema) else f"with the same {key[0]} as one in"
            found.append(
                f"{plural(len(shared), 'record')} of {b} {what} {a}, "
                f"such as {b}[{shared[0]}] and {a}[{twin}]."
            )
    several = sum(len(found_in.hashes) for found_in in profiles.values()) > 1
    for name, each in schema.items():
        parts = {split: found_in.fields[name] for split, found_in in profiles.items()}
        same = (
            all(f.constant for f in parts.values()) and len({f.first for f in parts.values()}) == 1
        )
        if several and same:
            found.append(f"{name} is constant: it is the same in every record.")
        for kind in "nan", "infinite":
            if count := sum(getattr(figures, kind) for figures in parts.values()):
                found.append(f"{name} has {plural(count, kind.replace('nan', 'NaN') + ' value')}.")
        for split, figures in parts.items():
            if each.classes and figures.classes is not None and not figures.classes.all():
                absent = [each.classes[i] for i in np.flatnonzero(figures.classes == 0)]
                found.append(
                    f"{split} is missing {plural(len(absent), 'class')} of {name}: {some(absent)}."
                )
    for name, counts in annotations(schema, profiles):
        found += missing_classes(schema, name, counts)
    return found
