"""Images with classes: in a folder for each class, or in lists of paths and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recordkit.account import used
from recordkit.columns import Batch, Ints, presence
from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError, OptionError
from recordkit.images.background import Colour
from recordkit.images.resize import Size
from recordkit.schema import Field, Schema, with_notes
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.described import describe
from recordkit.sources.images.entries import Entry, Faults, roots_of
from recordkit.sources.images.label_table import TableChoices
from recordkit.sources.images.mask_folder import MaskFolder
from recordkit.sources.images.masks import MaskColumn, read_masks
from recordkit.sources.images.spoiling import left_behind
from recordkit.sources.images.table_kinds import table_source
from recordkit.sources.images.treatment import Found, Treatment
from recordkit.sources.labels import find_labels
from recordkit.sources.path_source import Arguments, PathSource, inheriting
from recordkit.sources.source import CHANGED_AT, Request, Source, digest
from recordkit.sources.traits import Traits, split_ranges
from recordkit.sources.untiled import tiling_review
from recordkit.storage.paths import PathLike, is_path, location
from recordkit.storage.tables import MemoryTable
from recordkit.text import plural, some


class Images(PathSource):
    """The fields `name`, `image` and `label`, with one sorted class map for all splits.

    `path` is a folder with a folder for each class, perhaps under folders such as `train` and
    `test`; or a text file of `path label` lines. `lists` maps splits to such files, with `path`
    as the folder that they refer to. Images with no classes at all get no `label`.

    `labels` is a table that names each image: files, a DataFrame, or any source, such as a `Csv` with
    options of its own. Hugging Face's `metadata.jsonl` or `.csv` is found by itself. In a table or a
    list, `key` is the column that names the images, and `label` that of the classes. The other columns
    become fields. `label="folder"` takes each image's class from its folder. With `captions`, a
    `.txt` file beside each image is its field `caption`.

    `masks` is a folder with a file of class numbers for each image, named as the image is. It gives
    the field `mask`. VOC's `SegmentationClass` is found by itself.

    `shorter_side` shrinks larger photos and stores them as JPEG, at `jpeg_quality` or 90. `upright`
    applies the EXIF turn. `background` blends alpha onto a colour: a name, `#rrggbb` or numbers.
    `store` is "pixels", "encoded" or "tiled", which rewrites JPEG files without loss so that crops of
    them decode faster.
    """

    def __init__(
        self,
        path: SplitPaths,
        *,
        lists: Mapping[str, PathLike] | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        shorter_side: int | None = None,
        jpeg_quality: int | None = None,
        upright: bool | None = None,
        background: Colour | None = None,
        labels: Any = None,
        label: str | None = None,
        key: str | None = None,
        captions: bool = False,
        masks: PathLike | None = None,
    ) -> None:
        if not (labels is None or is_path(labels) or isinstance(labels, list | tuple)):
            labels = table_source(labels)  # Arguments are compared, and a DataFrame cannot be.
        self._begin(Arguments.of(locals(), "path"))

    def _open(
        self,
        path: SplitPaths,
        lists: Any,
        labels: Any,
        label: str | None,
        key: str | None,
        captions: bool,
        masks: PathLike | None = None,
        target: Schema | None = None,
        **pixels: Any,
    ) -> None:
        treatment, faults = Treatment(**pixels), defaultdict[str, list[str]](list)
        asked = TableChoices(key, label, target, labels is not None)
        roots = [root for _, root in roots_of(path)]
        folder = MaskFolder(masks, roots, _has_masks(target))
        found = describe(path, lists or {}, labels, asked, faults, folder)
        if _has_masks(target) and not folder.files:
            raise OptionError(
                "The dataset has a mask for each image. Pass --masks DIR for the new."
            )
        pairs = folder.paired(found.entries, faults) if folder.files else None
        self._table = table = found.table
        entries, files = _readable(found.entries if pairs is None else [*pairs], treatment, faults)
        own = list[Found]()
        if pairs:
            entries, files, own = _masked(entries, files, pairs, treatment, faults)
        if not entries:
            problems = some(every_kind_first(faults), 20, "\n")
            raise InputError(f"{problems}\n{path} gives no images. Check the path.".lstrip())
        field, notes, warnings = treatment.settle(kinds := Counter(file.header for file in files))
        self._masks = MaskColumn(own, treatment) if own else None
        self._names = Names([entry.name for entry in entries])
        self._images = ImageColumn(files, treatment, field)
        numbered = bool(found.lists) and found.label != "folder"
        classes, codes = _labels([entry.label for entry in entries], numbered)
        self._labels, self._has_classes = MemoryTable(codes), bool(classes)
        described = table.keep(entries) if table else Traits()
        self._texts = found.text_columns(entries, captions, target, described.inputs)
        others = classes | (table.fields if table else {}) | self._texts.fields
        warnings += [*folder.warnings, *left_behind(treatment, kinds, others)]
        if self._masks:
            if "mask" in others:
                raise OptionError(
                    "The field 'mask' is taken. Use --rename or --drop on that column."
                )
            others = {"mask": self._masks.field} | others
        self.schema = with_notes(
            {"name": Field("string"), "image": field} | others,
            (table.notes if table else {})
            | {"image": treatment.note(), "label": {"label": found.label} if found.label else {}},
        )
        # Only then can a dataset's schema change how the images are described.
        self._has_choices = bool(
            table or found.has_caption_files or self._texts.fields or found.lists or not classes
        )
        if classes or not others:
            notes += _about_classes(entries, bool(found.lists))
        elif found.lists and "label" not in others:
            notes.append("The lists give no classes. To take them from a column, pass --label.")
        roots += [] if masks is None else [location(masks)]
        self._traits = Traits(
            inputs=[*map(str, roots), *found.lists, *described.inputs],
            names_files=True,
            review=tiling_review(self.schema),
            infers_types=True,
            origins=found.splits.origins or described.origins,
            doubt=found.splits.doubt or described.doubt * (not found.splits.of),
            named_for=_named_for(found.lists) * (not entries[0].split),
            splits=split_ranges(Counter(entry.split for entry in entries)),
            longest={"name": self._names.longest, **described.longest, **self._texts.longest},
            rows_at_once=ROWS_AT_ONCE,
            account=used("file", len(entries)) + found.account + described.account + folder.account,
            faults=[*described.faults, *every_kind_first(faults)],
            remedy="Put these right, or pass --on-error skip to leave them out.",
            notes=[*described.notes, *found.notes, *notes],
            warnings=[*found.warnings, *described.warnings, *warnings],
        )

    def _prepared(self, request: Request) -> Source:
        arguments = inheriting(self._arguments, request.target)
        if request.target and (self._has_choices or _has_masks(request.target)):
            arguments = arguments.with_options(target=request.target)
        return self if arguments is self._arguments else self._reopened(arguments)

    def __len__(self) -> int:
        return len(self._labels)

    def take(self, rows: Ints) -> Batch:
        batch = self._values("name", rows) | {"image": self._images.load(rows)[0]}
        return batch | ({"mask": self._masks.load(rows)[0]} if self._masks else {})

    def fingerprint(self) -> str:
        columns: list[Any] = [self._names.table, self._table or self._labels, self._images]
        columns += [self._labels] * bool(self._table and self._has_classes)
        columns += [self._texts] * bool(self._texts.fields)
        columns += [self._masks] if self._masks else []
        return digest(self.schema, self._traits.splits, [each.fingerprint() for each in columns])

    def _values(self, name: str, rows: Ints) -> Batch:
        if name == CHANGED_AT:
            columns = filter(None, (self._images, self._masks))
            return {name: np.max([column.changed_at(rows) for column in columns], axis=0)}
        if name == "image" or (name == "mask" and self._masks):
            return self.take(rows)
        batch, codes = {"name": self._names.take(rows)}, self._labels.take(rows)
        batch |= self._texts.take(rows) | (self._table.take(rows) if self._table else {})
        if self._has_classes:
            batch["label"] = np.maximum(codes, 0)
            batch |= {presence("label"): codes >= 0} if self.schema["label"].optional else {}
        return batch


def _readable(
    entries: Sequence[Entry], treatment: Treatment, faults: Faults
) -> tuple[list[Entry], list[Found]]:
    """Return the entries whose headers can be read, and their files."""
    headers = treatment.read_headers([entry.path for entry in entries])
    faults["unreadable"] += [header for header in headers if isinstance(header, str)]
    kept = [e for e, header in zip(entries, headers, strict=True) if isinstance(header, Found)]
    return kept, [header for header in headers if isinstance(header, Found)]


def _masked(
    entries: Sequence[Entry],
    files: Sequence[Found],
    pairs: Mapping[Entry, PathLike],
    treatment: Treatment,
    faults: Faults,
) -> tuple[list[Entry], list[Found], list[Found]]:
    """Return the entries whose masks fit them, their files, and those of the masks."""
    masks = read_masks([pairs[entry] for entry in entries], files, treatment)
    faults["masks"] += [mask for mask in masks if isinstance(mask, str)]
    kept = {row: mask for row, mask in enumerate(masks) if isinstance(mask, Found)}
    return [entries[row] for row in kept], [files[row] for row in kept], [*kept.values()]


def _has_masks(target: Schema | None) -> bool:
    return bool(target and "mask" in target and target["mask"].role == "mask")


def _named_for(lists: Sequence[str]) -> str:
    """Return the split that a lone list is named for, as `test.txt` is."""
    return next(iter(words_in(location(lists[0]).name)), "") if len(lists) == 1 else ""


def _about_classes(entries: Sequence[Entry], is_listed: bool) -> list[str]:
    count = sum(entry.label is None for entry in entries)
    if count < len(entries):
        return [f"{plural(count, 'image')} without a class: label is optional."] * bool(count)
    if is_listed and len({location(entry.path).parent for entry in entries}) > 1:
        return ["The lists give no classes. To take each image's folder, pass --label folder."]
    return ["The images have no classes. To take them from a table, pass --labels FILE."]


def _labels(labels: list[str | None], numbered: bool) -> tuple[dict[str, Field], Ints]:
    """Return the label field, if any image has a class, and each image's class or -1."""
    has = np.array([label is not None for label in labels])
    codes, given = np.full(len(labels), -1), [label for label in labels if label is not None]
    if not given:
        return {}, codes
    numbers = numbered and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in given)
    values = np.array([*map(int, given)]) if numbers else np.array(given, object)
    classes = find_labels("label", [values])
    codes[has] = classes.encode(values)
    return {"label": Field("int64", classes=classes.field.classes, optional=not has.all())}, codes
