"""What the three layouts share: from their annotations to records."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recordkit.columns import Batch, Ints, Ragged, offsets_of, presence, run_numbers
from recordkit.dataset.split_names import in_usual_order
from recordkit.errors import InputError
from recordkit.format.manifest import check_split_name
from recordkit.schema import Field, picked, with_notes
from recordkit.sources.detection.annotations import Annotations, Item, Loss
from recordkit.sources.detection.placing import misfit, placed
from recordkit.sources.detection.survey import key_of
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.annotated import treated_boxes
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.masks import MaskColumn, read_masks
from recordkit.sources.images.treatment import Found, Treatment
from recordkit.sources.labels import check_class_count
from recordkit.sources.path_source import PathSource, inheriting
from recordkit.sources.selection import Selection, renamed
from recordkit.sources.source import Request, Source, digest
from recordkit.sources.traits import Traits, split_ranges
from recordkit.sources.untiled import tiling_review
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some

_CUT_AWAY = Loss("box", "that cropping or resizing left with a side under a pixel")


class _Record(NamedTuple):
    item: Item
    image: Found
    mask: Found | None = None


class Detected(PathSource):
    @staticmethod
    @abstractmethod
    def _read(*paths: Any) -> Annotations:
        """Find the files of the layout, and read all but the images."""

    def _open(self, path: SplitPaths, **options: Any) -> None:
        folders = [options.pop("images")] if "images" in options else []
        selection = Selection(*(options.pop(key, None) for key in ("fields", "drop", "rename")))
        treatment, found = Treatment(**options), self._read(path, *folders)
        if not (records := _usable(found, treatment)):
            told = [*every_kind_first(found.faults), *found.warnings, *found.account().warnings()]
            problems = some(told, 20, "\n")
            raise InputError(f"{problems}\n{path} gives no images. Check the path.".lstrip())
        images = [record.image for record in records]
        field, notes, warnings = treatment.settle(Counter(image.header for image in images))
        self._names = Names([record.item.name for record in records])
        self._images = ImageColumn(images, treatment, field)
        fields = {"name": Field("string"), "image": field}
        fields |= self._keep_boxes(found, records, treatment)
        fields |= self._keep_masks(found, records, treatment)
        self._fields, self._kept = fields, selection.apply([*fields])
        self.schema = picked(with_notes(fields, {"image": treatment.note()}), self._kept)
        splits = split_ranges(Counter(record.item.split for record in records))
        warnings += _about_splits(found, splits, records)
        self._traits = Traits(
            inputs=found.files.inputs(),
            shares_inputs=True,
            review=tiling_review(self.schema),
            infers_types=True,
            splits=splits,
            origins={s: where for s, where in found.splits.origins.items() if s in splits},
            doubt=found.splits.doubt,
            named_for=found.named_for,
            longest={self._kept["name"]: self._names.longest} if "name" in self._kept else {},
            rows_at_once=ROWS_AT_ONCE,
            account=found.account(),
            faults=every_kind_first(found.faults),
            remedy="Put these right, or pass --on-error skip to leave those images out.",
            notes=[*found.notes, *found.files.hints(), *notes],
            warnings=[*dict.fromkeys(found.warnings), *warnings],
        )

    def _keep_boxes(
        self, found: Annotations, records: Sequence[_Record], treatment: Treatment
    ) -> dict[str, Field]:
        self._lists: dict[str, MemoryTable] = {}
        self._offsets = MemoryTable(np.zeros(len(records) + 1, np.int64))
        if not found.has_boxes:
            return {}
        check_class_count("labels", len(found.classes))
        headers = [record.image.header for record in records]
        following = placed(found, [record.item for record in records], headers)
        before = following.pop("boxes")
        columns = treated_boxes(treatment, headers, before, following)
        lost = np.repeat(np.arange(len(records)), before.lengths - columns["boxes"].lengths)
        found.losses[_CUT_AWAY] += [records[row].item.name for row in lost.tolist()]
        self._offsets = MemoryTable(columns["boxes"].offsets)
        self._lists = {name: MemoryTable(column.values) for name, column in columns.items()}
        return {
            "boxes": Field("float32", (None, 4), role="boxes"),
            "labels": Field("int64", (None,), classes=[*found.classes] or None, follows="boxes"),
        } | ({found.flag: Field("bool", (None,), follows="boxes")} if found.flag else {})

    def _keep_masks(
        self, found: Annotations, records: Sequence[_Record], treatment: Treatment
    ) -> dict[str, Field]:
        masks = [record.mask for record in records if record.mask]
        has = np.array([bool(record.mask) for record in records])
        self._masks = MaskColumn(masks, treatment) if masks else None
        self._mask_rows = MemoryTable(np.where(has, has.cumsum() - 1, -1))
        if not self._masks:
            return {}
        if lacking := len(records) - len(masks):
            found.notes.append(f"{plural(lacking, 'image')} without a mask: mask is optional.")
        return {"mask": replace(self._masks.field, optional=bool(lacking))}

    def _prepared(self, request: Request) -> Source:
        arguments = inheriting(self._arguments, request.target)
        return self if arguments is self._arguments else self._reopened(arguments)

    def __len__(self) -> int:
        return len(self._mask_rows)

    def take(self, rows: Ints) -> Batch:
        batch = self._annotations(rows)
        if "image" in self._kept:
            batch["image"] = self._images.load(rows)[0]
        if self._masks and "mask" in self._kept:
            own = self._mask_rows.take(rows)
            batch["mask"] = np.full(len(rows), b"", object)
            batch["mask"][own >= 0] = self._masks.load(own[own >= 0])[0]
            batch |= {presence("mask"): own >= 0} if self._fields["mask"].optional else {}
        return renamed(batch, self._kept)

    def _values(self, name: str, rows: Ints) -> Batch:
        light = {old: new for old, new in self._kept.items() if old not in ("image", "mask")}
        return (
            renamed(self._annotations(rows), light) if name in light.values() else self.take(rows)
        )

    def _annotations(self, rows: Ints) -> Batch:
        starts = self._offsets.take(rows)
        lengths = self._offsets.take(rows + 1) - starts
        places, offsets = run_numbers(starts, lengths), offsets_of(lengths)
        lists = {name: Ragged(table.take(places), offsets) for name, table in self._lists.items()}
        return {"name": self._names.take(rows), **lists}

    def fingerprint(self) -> str:
        columns: list[Any] = [self._names.table, self._images, self._offsets, self._mask_rows]
        columns += [*self._lists.values(), *([self._masks] if self._masks else [])]
        classes = self._fields["labels"].classes if self._lists else None
        prints = [column.fingerprint() for column in columns]
        return digest(self.schema, classes, self._traits.splits, prints)


def _about_splits(
    found: Annotations, splits: Mapping[str, range], records: Sequence[_Record]
) -> list[str]:
    """Warn of a split with no images, and of one with no boxes, whose labels may be misplaced."""
    empty = [
        f"{where} gives no images, so there is no {split}."
        for split, where in found.splits.origins.items()
        if split not in splits
    ]
    return empty + [
        f"No image of {split or 'the source'} has a box, so all are stored as background."
        for split, rows in (splits or {"": range(len(records))}).items()
        if found.has_boxes and not any(records[row].item.boxes for row in rows)
    ]


def _distinct(found: Annotations) -> list[Item]:
    """Return the images that come once, split by split."""
    by_file: dict[str, list[Item]] = defaultdict(list)
    for item in found.items:
        by_file[key_of(item.path)].append(item)
        for path in filter(None, (item.path, item.mask)):
            found.files.mark(path)
    for first, second, *_ in (items for items in by_file.values() if items[1:]):
        found.faults["twice"].append(
            f"{first.path} is named twice in {first.origin or first.split}."
            if first.split == second.split
            else f"{first.path} is in two splits: {first.split} and {second.split}."
        )
    order = in_usual_order(item.split for item in found.items)
    for split in filter(None, order):
        check_split_name(split)
    items = [items[0] for items in by_file.values() if not items[1:]]
    return sorted(items, key=lambda item: order.index(item.split))


def _usable(found: Annotations, treatment: Treatment) -> list[_Record]:
    """Return the images that can be read and that fit their boxes and masks. The rest are faults."""
    items, records = _distinct(found), list[_Record]()
    for item, image in zip(items, treatment.read_headers([i.path for i in items]), strict=True):
        if isinstance(image, str):
            found.faults["unreadable"].append(image)
        elif reason := misfit(item, image.header):
            found.faults["size"].append(reason)
        else:
            records.append(_Record(item, image))
    paths = {n: record.item.mask for n, record in enumerate(records) if record.item.mask}
    read = read_masks([*paths.values()], [records[n].image for n in paths], treatment)
    masks = dict(zip(paths, read, strict=True))
    found.faults["mask"] += [mask for mask in read if isinstance(mask, str)]
    return [
        record._replace(mask=mask)
        for n, record in enumerate(records)
        if not isinstance(mask := masks.get(n), str)
    ]
